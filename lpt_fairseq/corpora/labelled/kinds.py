"""The kinds of downstream task, their metrics, and the one form of their examples."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from lpt_fairseq.errors import LptError, nearest

METRICS = {  # the first is the default
    "classification": ("macro_f1", "micro_f1"),
    "tagging": ("macro_f1", "micro_f1"),
    "multilabel": ("lrap",),
    "regression": ("pearson", "spearman"),
}
KINDS = tuple(METRICS)
SPLITS = ("train", "dev", "test")

# A relation's two arguments stand between these in its text, as in ChemProt and SciERC.
MARKERS = (("<< ", " >>"), ("[[ ", " ]]"))

ENTITY_TAG = re.compile(r"O|[BIESLU](-\S+)?")
SCORE = "score"  # a regression's only output


@dataclass(frozen=True)
class Pair:
    first: str
    second: str


ExampleText = str | Pair | tuple[str, ...]  # words, for tagging


class Example(NamedTuple):
    text: ExampleText
    labels: tuple[str, ...]  # one class or number, one a word for tagging, any number for multilabel
    document: str = ""  # a carved split takes a document whole


def check_metric(kind: str, metric: str | None = None) -> str:
    """The metric that chooses on dev: the one given, if this kind has it, or else the kind's default."""
    if kind not in KINDS:
        raise LptError(f"Unknown kind {kind!r}.{nearest(str(kind), KINDS)} Use: {', '.join(KINDS)}.")
    known = METRICS[kind]
    if metric is not None and metric not in known:
        raise LptError(
            f"A {kind} task has no metric {metric!r}.{nearest(str(metric), known)} Use: {', '.join(known)}."
        )
    return metric or known[0]


def check_tag(tag: str, place: str) -> str:
    if not ENTITY_TAG.fullmatch(tag):
        raise LptError(
            f"{place}: {tag[:40]!r} is not an entity tag. Every word needs one: O, or a type after B- or I- "
            "(also E-, S-, L-, U-), as in B-PER. "
            "Numbers must be replaced by the tags that they stand for. For other tags, set label_field."
        )
    return tag
