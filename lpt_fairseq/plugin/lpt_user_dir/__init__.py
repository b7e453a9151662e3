"""The --user-dir of an installed package. fairseq makes this folder's name a global module name."""

import lpt_fairseq.plugin  # noqa: F401
