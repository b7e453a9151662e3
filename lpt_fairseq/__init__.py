"""Lifelong pretraining for language models, as a fairseq plug-in.

The public interface is the `lpt` command, the experiment file, the names in `__all__`, the fairseq options
that `import lpt_fairseq.plugin` registers, `lpt_fairseq.extend`, and
`lpt_fairseq.report.records.read_records`. All else is internal and may change.
"""

from lpt_fairseq.api import Run, ask, run, score, update
from lpt_fairseq.errors import LptError

__version__ = "0.1.0"
__all__ = ["LptError", "Run", "ask", "run", "score", "update"]
