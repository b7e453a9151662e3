"""Checking a labelled set once, and saving it in the form that fine-tuning jobs read."""

import json
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.labelled.columns import LABEL_NAMES
from lpt_fairseq.corpora.labelled.kinds import Example, ExampleText, Pair
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.labelled.splits import LabelledSet, read_labelled
from lpt_fairseq.files import read_json, replacing, write_json

FORMAT = 1
SUMMARY = "labelled.json"


def prepare_labelled(source: LabelledSource, out: Path) -> dict[str, Any]:
    """Writes train, dev and test as JSON lines, such as a user might, and returns their summary."""
    from lpt_fairseq.corpora.labelled.metrics import baseline  # scikit-learn takes a second to import

    data = read_labelled(source)
    name, scores = baseline(source.kind, data.labels, data.splits["train"], data.splits["test"])
    summary = {
        "format": FORMAT,
        "kind": source.kind,
        "sizes": {split: len(examples) for split, examples in data.splits.items()},
        "labels": list(data.labels),
        "notes": data.notes,
        "baseline": {"name": name, "scores": scores},
    }
    for split, examples in data.splits.items():
        with replacing(out / f"{split}.jsonl") as partial, partial.open("w", encoding="utf-8") as file:
            for example in examples:
                print(json.dumps(as_row(example, source.kind)), file=file)
    write_json(out / SUMMARY, summary)
    return summary


def text_cells(text: ExampleText) -> dict[str, Any]:
    if isinstance(text, Pair):
        return {"text": text.first, "text_pair": text.second}
    return {"text" if isinstance(text, str) else "tokens": text}


def as_row(example: Example, kind: str) -> dict[str, Any]:
    labels = example.labels if kind in ("tagging", "multilabel") else example.labels[0]
    return text_cells(example.text) | {LABEL_NAMES[kind][0]: labels}


def open_labelled(source: LabelledSource) -> LabelledSet:
    """Reads a set, prepared or not, and refuses one that a later release has prepared."""
    summary = source.path / SUMMARY
    if summary.is_file():  # its labels have been accepted, and all its scores must be of the same examples
        read_json(summary, FORMAT)
        source = source.model_copy(update={"label_field": LABEL_NAMES[source.kind][0], "keep_copies": True})
    return read_labelled(source)
