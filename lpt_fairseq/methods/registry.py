"""The terms, adaptations and memory policies by name, ours and the user's alike."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.files import file_digest
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import Component
from lpt_fairseq.methods.memory_policy import MemoryPolicy
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.term import Term

C = TypeVar("C", bound=Component)


class Registry(dict[str, type[C]]):
    """The components of one kind."""

    def __init__(self, base: type[C], kind: str, prefix: str, reserved: Collection[str] = ()) -> None:
        self.base = base
        self.kind = kind  # in words
        self.prefix = prefix  # keeps the kinds apart in checkpoints and job keys
        self.reserved = reserved

    def __missing__(self, name: str) -> type[C]:
        raise LptError(f"There is no {self.kind} {name!r}.{nearest(name, self)} Known: {', '.join(self)}.")

    def require(self, name: str) -> None:
        if name not in self:
            self.__missing__(name)

    def built_in(self) -> list[type[C]]:
        return [component for component in self.values() if component.is_built_in()]

    def register(self, name: str) -> Callable[[type[C]], type[C]]:
        """A decorator that offers a class under a name."""
        ours = [other for other, component in self.items() if component.is_built_in()]
        check_new_name(name, taken={*ours, *self.reserved})

        def decorate(component: type[C]) -> type[C]:
            if not issubclass(component, self.base):
                raise LptError(f"The {self.kind} {name} must be a subclass of {self.base.__name__}.")
            self.pop(name, None)  # its file was edited and loaded again
            _check_options(component)
            registered = component
            if vars(component).get("registered_as", self.prefix + name) != self.prefix + name:
                # One class under a second name. Each name has its own state and its own place in a key.
                registered = type(component.__name__, (component,), {"__module__": component.__module__})
            registered.registered_as = self.prefix + name
            if not component.is_built_in():
                with suppress(OSError, TypeError):  # a notebook's class has no file
                    registered.source_digest = file_digest(Path(inspect.getfile(component)))
            self[name] = registered
            return component

        return decorate


TERMS = Registry(Term, "loss term", prefix="", reserved=("loss", "mlm"))  # the log has those names
ADAPTATIONS = Registry(Adaptation, "adaptation", prefix="adaptation ")
MEMORY_POLICIES = Registry(MemoryPolicy, "memory policy", prefix="memory policy ")

register_term = TERMS.register
register_adaptation = ADAPTATIONS.register
register_memory_policy = MEMORY_POLICIES.register


def all_components() -> list[type[Component]]:
    return [*TERMS.values(), *ADAPTATIONS.values(), *MEMORY_POLICIES.values()]


def options_of(components: Iterable[type[Component]]) -> dict[str, Option]:
    options: dict[str, Option] = {}
    for component in components:
        options |= component.declared_options()
    return options


def users_options() -> dict[str, Option]:
    """The options that only plug-ins declare."""
    ours = options_of(component for component in all_components() if component.is_built_in())
    return {name: option for name, option in options_of(all_components()).items() if name not in ours}


def check_new_name(name: str, taken: Collection[str]) -> None:
    if name in taken or not re.fullmatch(r"\w+", name):
        raise LptError(f"A plug-in can't register {name!r}. Choose a new name, of letters, digits and _.")


def _check_options(component: type[Component]) -> None:
    """Components may share an option only if they declare it alike."""
    known = options_of(all_components())
    for name, option in component.declared_options().items():
        if known.get(name, option) != option:
            raise LptError(f"{component.__name__} declares the option {name}, which is taken. Rename it.")
