"""What the models of the experiment file share: lenient types, and errors that name the key."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from lpt_fairseq.corpora.options import BAD_OPTION
from lpt_fairseq.errors import Problems, nearest
from lpt_fairseq.jobs.fairseq_options import whole_if_possible

T = TypeVar("T")

HERE = "<this key>"  # in a validator's ValueError, it stands for the dotted key of what was validated
MAX_NAME = 100


def _year_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME:
        raise ValueError(f"{name!r:.80} is no name. Use 1 to {MAX_NAME} printable characters.")
    return name


Whole = Annotated[int, Strict(), BeforeValidator(whole_if_possible)]
Count = Annotated[int, Strict(), Field(ge=1), BeforeValidator(whole_if_possible)]
CountOrZero = Annotated[int, Strict(), Field(ge=0), BeforeValidator(whole_if_possible)]
Number = Annotated[float, Strict(), Field(allow_inf_nan=False)]
Amount = Annotated[float, Strict(), Field(ge=0, allow_inf_nan=False)]
Switch = Annotated[bool, Strict()]
Text = Annotated[str, Strict(), BeforeValidator(_year_as_text)]
Name = Annotated[Text, AfterValidator(_check_name)]
ListOf = Annotated[list[T], BeforeValidator(_as_list)]  # one item passes for a list of one


@dataclass(frozen=True)
class _Unknown:
    """Takes the place of an unknown key's value, so that its error can offer the known keys."""

    known: list[str]


class Section(BaseModel):
    """A mapping of the file. An unknown key is an error, and `null` leaves a key unset."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        kept = {}
        for key, value in values.items():
            if key not in cls.model_fields:
                kept[key] = _Unknown(list(cls.model_fields))
            elif value is not None:
                kept[key] = value
        return kept

    def given(self, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """The keys that the user set, or those of them that are among `keys`."""
        keys = type(self).model_fields if keys is None else keys
        return {key: getattr(self, key) for key in keys if key in self.model_fields_set}


def validated(hint: Any, value: Any, where: str = "", context: Any = None) -> Any:
    """The value in a type, or an error that lists all that is wrong with it."""
    try:
        return TypeAdapter(hint).validate_python(value, context=context)
    except ValidationError as error:
        problems = Problems()
        for each in error.errors():
            key = ".".join(filter(None, [where, *_key_parts(value, each["loc"])]))
            problems.messages += _in_words(dict(each), key or "The file").split("\n")
        problems.raise_any()


def choice_problem(value: Any, choices: Iterable[str], where: str = HERE) -> str | None:
    choices = list(choices)
    if value in choices:
        return None
    return (
        f"{where} can't be {value!r:.80}.{nearest(str(value), choices)} The choices are {', '.join(choices)}."
    )


def refuse(*problems: str | None) -> None:
    """For a validator: report those that are not None."""
    found = [problem for problem in problems if problem]
    if found:
        raise ValueError("\n".join(found))


def _key_parts(node: Any, location: tuple[str | int, ...]) -> list[str]:
    """An entry of a list goes by its name where it has one, as in an override."""
    parts = []
    for part in location:
        if isinstance(part, int):
            if not isinstance(node, list):  # one item that passed for a list
                continue
            node = node[part]
            name = (node.get("name") or node.get("method")) if isinstance(node, dict) else node
            is_named = isinstance(node, dict | str) and isinstance(name, str | int)
            parts.append(str(name if is_named else part)[:MAX_NAME])
        else:
            node = node.get(part) if isinstance(node, dict) else None
            parts.append(part)
    return parts


_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "string_type": "text",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
    "greater_than_equal": "{ge:g} or more",
    "less_than": "below {lt:g}",
}


def _in_words(error: dict[str, Any], key: str) -> str:
    kind, value = error["type"], error["input"]
    if kind == "missing":
        return f"The key {key} is missing."
    if kind == "extra_forbidden":
        cure = nearest(error["loc"][-1], value.known) or f" The keys there are {', '.join(value.known)}."
        return f"Unknown key {key}.{cure}"
    if kind == "value_error":
        message = str(error["ctx"]["error"])
        return message.replace(HERE, key)
    if kind == BAD_OPTION:
        return f"{key} {error['msg']}"
    if kind in _EXPECTED:
        return f"{key} should be {_EXPECTED[kind].format(**error.get('ctx', {}))}, not {value!r:.80}."
    return f"{key}: {error['msg']}."
