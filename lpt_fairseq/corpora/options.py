"""How corpora and labelled sets are read. Each option is declared here, and nowhere else.

The experiment file's sections and the readers' sources inherit these models, and the flags are made from
them. So `lpt --help` imports this file, which must stay quick to import. Values are checked and never
converted, since they are part of a job's key as the user wrote them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictFloat,
    StrictInt,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from lpt_fairseq.errors import Problems, nearest

BAD_OPTION = "bad_option"  # the type of an error whose message is a sentence that lacks only the key

RECORD_FORMATS = ("json", "jsonl", "csv", "tsv", "xml", "parquet", "arrow", "xlsx")
PAGE_FORMATS = ("files", "html", "pdf", "docx")  # a file is one document
PLAIN_FORMATS = ("lines", "blocks", "separated", *PAGE_FORMATS)  # a record is only a text
CORPUS_FORMATS = (*PLAIN_FORMATS, "warc", *RECORD_FORMATS, "s2orc", "semantic_scholar", "twitter")
LABELLED_FORMATS = (*RECORD_FORMATS, "conll", "rct", "brat")


@dataclass(frozen=True)
class Flag:
    """An option's form on the command line. `action` is argparse's."""

    help: str
    metavar: str | None = None
    action: str = "store"
    parse: Callable[[str], Any] = str
    only_for_steps: bool = False  # it means nothing for text that is only scored


def _bad_option(problem: str) -> PydanticCustomError:
    return PydanticCustomError(BAD_OPTION, "{problem}", {"problem": problem})


def _must_be(expected: str, cure: str = "") -> WrapValidator:
    """Gives one message for all that the checks before it refuse."""

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise _bad_option(f"must be {expected}, not {value!r:.80}. {cure}".strip()) from None

    return WrapValidator(check)


def _one_of(*choices: str) -> PlainValidator:
    def check(value: Any) -> Any:
        if value not in choices:
            suggestion = nearest(str(value), choices)
            raise _bad_option(f"can't be {value!r:.80}.{suggestion} Use: {', '.join(choices)}.")
        return value

    return PlainValidator(check)


def _check_encoding(name: str) -> str:
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise _bad_option(f"{name!r:.80} is unknown. Use a name such as cp1251.") from None
    return name


def _check_holdout(amount: float) -> float:
    is_share = 0 <= amount < 1
    is_count = amount > 1 and amount % 1 == 0
    if not (is_share or is_count):
        raise ValueError
    return amount


def _check_wanted_values(wanted: Any) -> Any:
    from lpt_fairseq.corpora.fields import labels

    if not labels(wanted):
        raise ValueError
    return wanted


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


_IS_ONE_NAME = _must_be("one name", "Put a number in quotes.")

OneName = Annotated[str, _IS_ONE_NAME]
OneOrMoreNames = Annotated[str | Annotated[list[str], Field(min_length=1)], _IS_ONE_NAME]
NameOrNumber = Annotated[str, BeforeValidator(_number_as_text), _must_be("one name")]
Encoding = Annotated[OneName, AfterValidator(_check_encoding)]
TrueOrFalse = Annotated[StrictBool, _must_be("true or false")]
OneOrMore = Annotated[StrictInt, Field(ge=1), _must_be("a whole number of at least 1")]
TwoOrMore = Annotated[StrictInt, Field(ge=2), _must_be("a whole number of at least 2")]

CorpusFormat = Annotated[str, _one_of(*CORPUS_FORMATS)]
DateOrder = Annotated[str, _one_of("dmy", "mdy", "ymd", "unix")]
Cleaning = Annotated[str, _one_of("tweets")]
Packing = Annotated[str, _one_of("packed", "document")]
Period = Annotated[str | StrictInt, _must_be("a year, a quarter or a month (2020, 2020-Q1, 2020-03)")]
Holdout = Annotated[
    StrictInt | StrictFloat,
    AfterValidator(_check_holdout),
    _must_be("a share below 1 or a whole number above 1"),
]
Conditions = Annotated[
    dict[str, Annotated[Any, AfterValidator(_check_wanted_values)]],
    _must_be("a value or a list for each field, as in {lang: en}"),
]

LabelledFormat = Annotated[str, _one_of(*LABELLED_FORMATS)]
LabelField = Annotated[str, Field(min_length=1), BeforeValidator(_number_as_text), _must_be("one name")]
Separator = Annotated[str, Field(min_length=1), _must_be("text in quotes")]
Patterns = Annotated[list[str], _must_be("a list such as [nowplaying, 'tx??']")]


class OptionSet(BaseModel):
    """None leaves an option unset."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class CorpusOptions(OptionSet):
    """docs/corpora.md explains each."""

    format: Annotated[
        CorpusFormat | None,
        Flag("such as lines, blocks, files, html, json, csv, xml, parquet or xlsx (default: detected)"),
    ] = None
    encoding: Annotated[Encoding | None, Flag("such as cp1251 (default: detected)")] = None
    text_field: Annotated[
        OneOrMoreNames | None,
        Flag("the field with the text (default: the obvious one); repeat to join several", "FIELD", "append"),
    ] = None
    where: Annotated[
        Conditions | None, Flag("keep these records; repeat for more values", "FIELD=VALUE", "append")
    ] = None
    period: Annotated[Period | None, Flag("keep one year, quarter or month: 2020, 2020-Q1, 2020-03")] = None
    date_field: Annotated[
        OneName | None, Flag("the field with the date (default: the obvious one)", "FIELD")
    ] = None
    date_order: Annotated[
        DateOrder | None, Flag("how to read 01/02/2020 or 2020010212: dmy, mdy, ymd or unix", "ORDER")
    ] = None
    clean: Annotated[Cleaning | None, Flag("turn user names and links into USER and URL", "tweets")] = None
    holdout: Annotated[
        Holdout | None,
        Flag("a share or number of documents kept for hashtag sets", "X", parse=float, only_for_steps=True),
    ] = None
    examples: Annotated[
        Packing | None, Flag("packed or document (default: document for tweets, else packed)", "KIND")
    ] = None
    skip_broken: Annotated[
        TrueOrFalse | None, Flag("skip and count what can't be read", action="store_true")
    ] = None
    element: Annotated[OneName | None, Flag("of XML: the element that is a document", "NAME")] = None
    sheet: Annotated[NameOrNumber | None, Flag("of a workbook that has several", "NAME")] = None
    allow_repeats: Annotated[
        TrueOrFalse | None,
        Flag("keep documents that an earlier step trained on", action="store_true", only_for_steps=True),
    ] = None

    @model_validator(mode="before")
    @classmethod
    def _false_is_unset(cls, values: Any) -> Any:
        """As in `clean: false`."""
        if not isinstance(values, dict):
            return values
        turned_off = [key for key in CorpusOptions.model_fields if values.get(key) is False]
        return {key: value for key, value in values.items() if key not in turned_off}


class LabelledOptions(OptionSet):
    """docs/downstream.md explains each."""

    format: LabelledFormat | None = None
    text_field: OneOrMoreNames | None = None  # two for a sentence pair
    label_field: LabelField | None = None
    label_separator: Separator | None = None
    train_size: TwoOrMore | None = None
    encoding: Encoding | None = None
    element: OneName | None = None
    sheet: NameOrNumber | None = None
    keep_copies: TrueOrFalse | None = None  # of a text that is in several splits


class HashtagOptions(OptionSet):
    """An option that is unset has the paper's value."""

    labels: TwoOrMore | None = None  # this many of the most frequent hashtags
    per_label: OneOrMore | None = None  # examples of a label in a split, at most
    block: Patterns | None = None  # hashtags or shell patterns that are no labels
    test_size: OneOrMore | None = None  # of a temporal set, at most


@contextmanager
def explaining_mistakes(options: type[OptionSet]) -> Iterator[None]:
    """Turns pydantic's error into ours, for options that don't come from an experiment file."""
    try:
        yield
    except ValidationError as error:
        problems = Problems()
        for mistake in error.errors():
            key = str(mistake["loc"][0])
            if mistake["type"] == "extra_forbidden":
                problems.messages.append(f"Unknown option {key}.{nearest(key, options.model_fields)}")
            else:
                problems.messages.append(f"{key} {mistake['msg']}")
        problems.raise_any()
