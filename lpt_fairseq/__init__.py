"""Lifelong pretraining for masked language models, as a fairseq plug-in.

The public interface is the `lpt` command, the experiment file, and the fairseq options that
`import lpt_fairseq.plugin` registers. The other modules are internal and may change.
"""

__version__ = "0.1.0"
