"""Lifelong pretraining for masked language models, as a fairseq plug-in.

The public interface is the `lpt` command, the experiment file, the fairseq options that
`import lpt_fairseq.plugin` registers, `lpt_fairseq.extend`, and `lpt_fairseq.report.records.read_records`.
All else is internal and may change.
"""

__version__ = "0.1.0"
