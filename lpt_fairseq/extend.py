"""Adding your own loss terms and methods. See docs/extending.md."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path

from lpt_fairseq.criterions import registry
from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.term import Lesson, Term
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment import methods
from lpt_fairseq.experiment.methods import Method
from lpt_fairseq.files import file_digest

__all__ = ["Lesson", "Method", "Passes", "Term", "register_method", "register_term"]

_OUR_TERMS, _OUR_METHODS = frozenset({"loss", "mlm", *registry.TERMS}), frozenset(methods.METHODS)


def register_term(name: str) -> Callable[[type[Term]], type[Term]]:
    """A decorator that offers a subclass of `Term` to `loss_terms` and `--loss-terms`."""
    _check_name(name, _OUR_TERMS)

    def register(term: type[Term]) -> type[Term]:
        registry.TERMS[name] = term
        source = file_digest(Path(inspect.getfile(term)))
        methods.TERMS[name] = methods.TermTraits(term.needs_teacher, source=source)
        return term

    return register


def register_method(name: str, method: Method) -> None:
    """Add a row to the table of methods."""
    _check_name(name, _OUR_METHODS)
    methods.METHODS[name] = method


def _check_name(name: str, taken: frozenset[str]) -> None:
    if name in taken or not re.fullmatch(r"\w+", name):
        raise LptError(f"A plug-in can't register {name!r}. Choose a new name, of letters, digits and _.")
