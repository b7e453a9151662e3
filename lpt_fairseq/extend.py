"""What a plug-in uses to add parts of methods, methods and evaluators. See docs/extending.md."""

from lpt_fairseq.evaluation.evaluator import Evaluator, Shown
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.kinds import register_evaluator
from lpt_fairseq.evaluation.metrics import Metric
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.memory_policy import Candidates, MemoryPolicy
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.registry import register_adaptation, register_memory_policy, register_term
from lpt_fairseq.methods.table import Method, register_method
from lpt_fairseq.methods.term import LogitTerm, Term

__all__ = [
    "Adaptation",
    "Candidates",
    "Evaluator",
    "LogitTerm",
    "MemoryPolicy",
    "Method",
    "Metric",
    "Option",
    "Passes",
    "Shown",
    "StepContext",
    "Term",
    "Values",
    "register_adaptation",
    "register_evaluator",
    "register_memory_policy",
    "register_method",
    "register_term",
]
