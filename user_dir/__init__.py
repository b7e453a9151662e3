"""Pass this folder to fairseq as --user-dir."""

import lpt_fairseq.plugin  # noqa: F401
