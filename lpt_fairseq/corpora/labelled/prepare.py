"""Checking a labelled set once, and saving it in the form that fine-tuning jobs read."""

import json
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.labelled.fields import LABEL_NAMES, text_names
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
    text_field, label_field = text_names(source.kind)[0], LABEL_NAMES[source.kind][0]
    for split, examples in data.splits.items():
        with replacing(out / f"{split}.jsonl") as partial, partial.open("w", encoding="utf-8") as file:
            for text, labels, _ in examples:
                label = labels[0] if source.kind == "classification" else labels
                print(json.dumps({text_field: text, label_field: label}), file=file)
    write_json(out / SUMMARY, summary)
    return summary


def open_labelled(source: LabelledSource) -> LabelledSet:
    """Reads a set, prepared or not, and refuses one that a later release has prepared."""
    if (summary := Path(source.path) / SUMMARY).is_file():
        read_json(summary, FORMAT)
    return read_labelled(source)
