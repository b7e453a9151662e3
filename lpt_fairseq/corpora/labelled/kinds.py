"""The three kinds of downstream task, their metrics, and the one form of their examples."""

from typing import NamedTuple

from lpt_fairseq.errors import LptError, nearest

METRICS = {  # the first is the default
    "classification": ("macro_f1", "micro_f1"),
    "tagging": ("macro_f1", "micro_f1"),
    "multilabel": ("lrap",),
}
KINDS = tuple(METRICS)
SPLITS = ("train", "dev", "test")

# A relation's two arguments stand between these in its text, as in ChemProt and SciERC.
MARKERS = (("<< ", " >>"), ("[[ ", " ]]"))

Text = str | tuple[str, ...]  # words, for tagging


class Example(NamedTuple):
    text: Text
    labels: tuple[str, ...]  # one for classification, one a word for tagging, any number for multilabel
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
