"""Building dataclasses from plain values, with errors that name the key."""

import dataclasses
import math
import types
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from lpt_fairseq.errors import LptError, nearest

T = TypeVar("T")

_IN_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    list: "a list",
    tuple: "a list",
    Sequence: "a list",
}


@cache
def keys_of(cls: type) -> dict[str, Any]:
    """A dataclass's keys, with the type of each."""
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def check_keys(values: Any, known: Iterable[str], where: str) -> dict[str, Any]:
    """Return the keys that are set. `null` leaves a key unset."""
    known = list(known)
    for key in convert(values, dict[str, Any], where):
        if key not in known:
            cure = nearest(key, known) or f" The keys there are {', '.join(known)}."
            raise LptError(f"Unknown key {_inside(where, key)}.{cure}")
    return {key: value for key, value in values.items() if value is not None}


def pick(values: dict[str, Any], cls: type) -> dict[str, Any]:
    """The part of a mapping that belongs to a dataclass."""
    return {key: value for key, value in values.items() if key in keys_of(cls)}


def build(cls: type[T], values: Any, where: str) -> T:
    hints = keys_of(cast(type, cls))
    values = check_keys(values, hints, where)
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in values:
            raise LptError(f"The key {_inside(where, field.name)} is missing.")
    return cls(**{key: convert(value, hints[key], _inside(where, key)) for key, value in values.items()})


def convert(value: Any, hint: Any, where: str) -> Any:
    """Check a value against a type. One item passes for a list of one, and 1e5 for a whole number."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hint is Any or hint is object:
        return value
    if origin in (Union, types.UnionType):
        return _convert_to_any_of(value, arguments, where)
    if origin is Literal:
        return one_of(value, arguments, where)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, where)
    if origin in (dict, Mapping) and isinstance(value, dict):
        return {str(key): convert(item, arguments[1], _inside(where, key)) for key, item in value.items()}
    if origin in (list, tuple, Sequence):
        items = value if isinstance(value, list | tuple) else [value]
        converted = [convert(item, arguments[0], f"{where}.{place}") for place, item in enumerate(items)]
        return converted if origin is list else tuple(converted)
    if type(value) in (int, float) and math.isfinite(value):
        if hint is float or (hint is int and value == int(value)):
            return hint(value)
        if hint is str and type(value) is int:  # a year is a fine name
            return str(value)
    elif (type(value) is hint and hint is not float) or (hint is Path and isinstance(value, str)):
        return hint(value)
    expected = _IN_WORDS.get(origin, "a mapping of keys to values")
    raise LptError(f"{where or 'The file'} should be {expected}, not {value!r:.80}.")


def one_of(value: Any, choices: Iterable[str], where: str) -> str:
    choices = list(choices)
    if value not in choices:
        hint = nearest(str(value), choices)
        raise LptError(f"{where} can't be {value!r:.80}.{hint} The choices are {', '.join(choices)}.")
    return value


def at_least(minimum: int, value: float | None, where: str) -> None:
    if value is not None and value < minimum:
        raise LptError(f"{where} should be {minimum} or more, not {value}.")


def _convert_to_any_of(value: Any, hints: tuple[Any, ...], where: str) -> Any:
    if type(value) in hints:
        return value
    errors = []
    for hint in hints:
        try:
            return convert(value, hint, where)
        except LptError as error:
            errors.append(error)
    raise errors[0]


def _inside(where: str, key: object) -> str:
    return f"{where}.{key}" if where else str(key)
