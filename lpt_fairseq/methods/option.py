"""An option of a term, an adaptation or a memory policy."""

import math
import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from lpt_fairseq.errors import LptError

T = TypeVar("T", bool, int, float, str)

_TYPES_IN_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass
class Option(Generic[T]):
    """Declare it in a component's class, and read its value as an attribute of the component.

        kd_temperature = Option(1.0, "softens both distributions", above=0)

    That one line gives fairseq's flag `--kd-temperature`, the experiment's key `train.kd_temperature`,
    their check and help, and the option's part of a job's key. Its type is that of its default.
    """

    default: T
    help: str
    _: KW_ONLY
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def __post_init__(self) -> None:
        if type(self.default) not in _TYPES_IN_WORDS or self.default is True:
            raise LptError(f"An option's default is a number, text or False, not {self.default!r}.")

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, component: Any, owner: type) -> T:
        return getattr(getattr(component, "cfg", None), self.name, self.default)

    def checked(self, value: Any, where: str) -> T:
        """The value in this option's type. `where` is the flag or key by which the user gave it."""
        value = self._converted(value, where)
        bounds = [
            ("above", self.above, operator.gt),
            ("at least", self.at_least, operator.ge),
            ("below", self.below, operator.lt),
            ("at most", self.at_most, operator.le),
        ]
        limits = [(words, limit, holds) for words, limit, holds in bounds if limit is not None]
        if not all(holds(value, limit) for _, limit, holds in limits):
            wanted = " and ".join(f"{words} {limit}" for words, limit, _ in limits)
            raise LptError(f"{where} must be {wanted}, not {value}.")
        return value

    def _converted(self, value: Any, where: str) -> Any:
        wanted: type = type(self.default)
        is_number = type(value) in (int, float) and math.isfinite(value)
        if is_number and wanted is float:
            return float(value)
        if is_number and wanted is int and value == int(value):  # as in 1e5
            return int(value)
        if is_number and wanted is bool and value == 0:
            return False
        if is_number and wanted is str:
            return str(value)
        if type(value) is wanted and wanted is not float:
            return value
        raise LptError(f"{where} should be {_TYPES_IN_WORDS[wanted]}, not {value!r:.80}.")
