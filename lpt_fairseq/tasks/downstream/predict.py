"""A fine-tuned model's predictions, in the user's own label strings."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import torch

from lpt_fairseq.corpora.labelled.fields import LABEL_NAMES, find_field, read_text, text_names
from lpt_fairseq.corpora.labelled.kinds import Example
from lpt_fairseq.corpora.records import records_in
from lpt_fairseq.corpora.text import Reading
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import replacing, spreadsheet_cell
from lpt_fairseq.models.roberta.model import load_model
from lpt_fairseq.tasks.downstream.dataset import LabelledDataset, tokenizer_of

BATCH_SIZE = 32
CHUNK = 4096  # texts held in memory at a time
RANKED = 10  # labels listed in a multilabel ranking

Row = dict[str, Any]


class Predictor:
    def __init__(self, checkpoint: Path) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = load_model(checkpoint).to(self.device)
        if self.model.description.head is None:
            raise LptError(
                f"{checkpoint} is not fine-tuned. Name a model that was kept with finetune.keep_weights "
                "(in a run, choose it with --dataset)."
            )
        self.head = self.model.description.head
        self.tokenizer = tokenizer_of(self.model.description)

    @torch.no_grad()
    def outputs(self, examples: Sequence[Example]) -> list[list]:
        """For each example, the indices of its labels or, for multilabel, each label's logit."""
        assert self.model.head is not None
        dataset = LabelledDataset("test", examples, self.head, self.tokenizer)
        by_window: dict[int, list] = {}
        for batch in dataset.sorted_batches(BATCH_SIZE):
            numbers = batch.tolist()
            inputs = {name: tensor.to(self.device) for name, tensor in dataset.inputs(numbers).items()}
            by_window |= dataset.window_outputs(numbers, self.model.head(self.model.features(**inputs)))
        return dataset.example_outputs(by_window)

    def rows(self, examples: Sequence[Example], outputs: list[list], with_labels: bool) -> Iterator[Row]:
        kind, labels = self.head.kind, self.head.labels
        for example, output in zip(examples, outputs, strict=True):
            row: Row = {text_names(kind)[0]: example.text}
            if with_labels:
                row[LABEL_NAMES[kind][0]] = example.labels[0] if kind == "classification" else example.labels
            if kind == "classification":
                row["predicted"] = labels[output[0]]
            elif kind == "tagging":
                row["predicted"] = [labels[index] for index in output]
            else:
                ranking = sorted(range(len(labels)), key=output.__getitem__, reverse=True)
                row["predicted"] = [labels[index] for index in ranking if output[index] > 0]
                row["ranking"] = [labels[index] for index in ranking[:RANKED]]
            yield row


def predict_file(checkpoint: Path, path: Path, out: Path | None, text_field: str | None = None) -> None:
    """A row for each text in `path`: to `out` as CSV or JSON lines, or else to the terminal."""
    if out is not None and out.suffix.lower() not in (".csv", ".jsonl"):
        raise LptError(f"--out should end in .csv or .jsonl, but is {out}.")
    if out is not None and out.exists() and (out.is_dir() or out.samefile(path)):
        raise LptError(f"--out would replace {out}. Name a new file.")
    rows = _predicted_rows(Predictor(checkpoint), path, text_field)
    if out is None:
        _write_json_lines(sys.stdout, rows)
    elif out.suffix.lower() == ".csv":
        write_csv(out, rows)
    else:
        with replacing(out) as partial, partial.open("w", encoding="utf-8") as file:
            _write_json_lines(file, rows)


def _predicted_rows(predictor: Predictor, path: Path, given_field: str | None) -> Iterator[Row]:
    kind, field = predictor.head.kind, None
    names = (given_field,) if given_field else text_names(kind)
    records = records_in(path, reading=Reading(columns=names))
    while chunk := list(islice(records, CHUNK)):
        field = field or find_field(chunk[0], given_field, names, "--text-field")
        examples = [Example(read_text(record, field, kind), ()) for record in chunk]
        yield from predictor.rows(examples, predictor.outputs(examples), with_labels=False)
    if field is None:
        raise LptError(f"{path} holds no text.")


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    """Lists are written as JSON. The byte-order mark makes Excel read UTF-8."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        for number, row in enumerate(rows):
            if number == 0:
                writer.writerow(row)
            cells = (value if isinstance(value, str) else _json(value) for value in row.values())
            writer.writerow(spreadsheet_cell(cell.replace("\0", "\ufffd")) for cell in cells)


def _write_json_lines(file: TextIO, rows: Iterable[Row]) -> None:
    is_unicode = (file.encoding or "utf").lower().startswith("utf")
    for row in rows:
        print(_json(row) if is_unicode else json.dumps(row), file=file)


def _json(value: Any) -> str:
    """Readable in any script, with all that a terminal would obey or take for a line's end escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
