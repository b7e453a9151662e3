"""The datasets that replaced S2ORC's 2020 release: `s2orc`, `s2orc_v2` and `abstracts`, chosen by `papers`.

Their shards don't correspond, so the chosen papers' ids are gathered first.
"""

import json
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from lpt_fairseq.corpora.formats.record import Record

FORMAT = "semantic_scholar"


def looks_like_semantic_scholar(record: Record) -> bool:
    return "corpusid" in record.fields and (is_metadata(record) or _parse(record) is not None)


def is_metadata(record: Record) -> bool:
    return "s2fieldsofstudy" in record.fields and "abstract" not in record.fields and _parse(record) is None


def _parse(record: Record) -> dict[str, Any] | None:
    parse = record.fields.get("content") or record.fields.get("body")
    return parse if isinstance(parse, dict) and "annotations" in parse else None


def paragraphs(record: Record) -> Any:
    """The abstract and the body, without references and captions. A malformed record gives no text."""
    parse = _parse(record)
    if parse is None:
        return record.fields.get("abstract")
    try:
        annotations = parse["annotations"] or {}
        spans = set()
        for kind in ("abstract", "paragraph"):
            for span in json.loads(annotations.get(kind) or "[]"):
                spans.add((int(span["start"]), int(span["end"])))
        return [parse["text"][start:end] for start, end in sorted(spans)]
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return parse


class ChosenPapers:
    """The step of each chosen paper, in 10 bytes a paper."""

    def __init__(self, chosen: Iterable[tuple[Record, str]]) -> None:
        ids, steps = array("q"), array("H")
        numbers: dict[str, int] = {}
        for record, step in chosen:
            if _id(record) is not None:
                ids.append(record.fields["corpusid"])
                steps.append(numbers.setdefault(step, len(numbers)) % 2**16)
        order = np.argsort(ids)
        self._ids, self._steps, self._names = np.asarray(ids)[order], np.asarray(steps)[order], list(numbers)

    def step_of(self, record: Record) -> str | None:
        paper = _id(record)
        place = np.searchsorted(self._ids, paper or 0)
        if place < len(self._ids) and self._ids[place] == paper:
            return self._names[self._steps[place]]
        return None


def _id(record: Record) -> int | None:
    paper = record.fields.get("corpusid")
    return paper if isinstance(paper, int) and 0 <= paper < 2**63 else None
