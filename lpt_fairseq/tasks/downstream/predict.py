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
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.tasks.downstream.dataset import LabelledDataset, tokenizer_of

BATCH_SIZE = 32
CHUNK_SIZE = 4096  # texts held in memory at a time
RANKING_LENGTH = 10  # labels listed in a multilabel ranking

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
        dataset = LabelledDataset("test", examples, self.head, self.tokenizer)
        by_window: dict[int, list] = {}
        for batch in dataset.sorted_batches(BATCH_SIZE):
            indices = batch.tolist()
            inputs = {name: tensor.to(self.device) for name, tensor in dataset.inputs(indices).items()}
            logits = self.model.label_logits(**inputs)  # [positions read, labels]
            by_window |= dataset.window_outputs(indices, logits)
        return dataset.example_outputs(by_window)

    def rows(self, examples: Sequence[Example], outputs: list[list], with_labels: bool) -> Iterator[Row]:
        """For each example, its text, its true labels on request, and the prediction."""
        kind = self.head.kind
        text_column = text_names(kind)[0]
        label_column = LABEL_NAMES[kind][0]
        for example, output in zip(examples, outputs, strict=True):
            row: Row = {text_column: example.text}
            if with_labels:
                row[label_column] = example.labels[0] if kind == "classification" else example.labels
            yield row | self._prediction(output)

    def _prediction(self, output: list) -> Row:
        labels = self.head.labels
        if self.head.kind == "classification":
            return {"predicted": labels[output[0]]}
        if self.head.kind == "tagging":
            return {"predicted": [labels[index] for index in output]}
        ranking = sorted(range(len(labels)), key=lambda index: output[index], reverse=True)
        return {
            "predicted": [labels[index] for index in ranking if output[index] > 0],
            "ranking": [labels[index] for index in ranking[:RANKING_LENGTH]],
        }


def predict_file(checkpoint: Path, path: Path, out: Path | None, text_field: str | None = None) -> None:
    """A row for each text in `path`: to `out` as CSV or JSON lines, or else to the terminal."""
    if out is not None:
        if out.suffix.lower() not in (".csv", ".jsonl"):
            raise LptError(f"--out should end in .csv or .jsonl, but is {out}.")
        if out.exists() and (out.is_dir() or out.samefile(path)):
            raise LptError(f"--out would replace {out}. Name a new file.")
    rows = predicted_rows(Predictor(checkpoint), path, text_field)
    if out is None:
        _write_json_lines(sys.stdout, rows)
    elif out.suffix.lower() == ".csv":
        write_csv(out, rows)
    else:
        with replacing(out) as partial, partial.open("w", encoding="utf-8") as file:
            _write_json_lines(file, rows)


def predicted_rows(predictor: Predictor, path: Path, given_field: str | None) -> Iterator[Row]:
    kind = predictor.head.kind
    candidate_fields = (given_field,) if given_field else text_names(kind)
    records = records_in(path, reading=Reading(columns=candidate_fields))
    chunk = list(islice(records, CHUNK_SIZE))
    if not chunk:
        raise LptError(f"{path} holds no text.")
    field = find_field(chunk[0], given_field, candidate_fields, "--text-field")
    while chunk:
        examples = [Example(read_text(record, field, kind), ()) for record in chunk]
        yield from predictor.rows(examples, predictor.outputs(examples), with_labels=False)
        chunk = list(islice(records, CHUNK_SIZE))


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    """Lists are written as JSON. The byte-order mark makes Excel read UTF-8."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        for number, row in enumerate(rows):
            if number == 0:
                writer.writerow(row.keys())
            writer.writerow(_csv_cell(value) for value in row.values())


def _csv_cell(value: Any) -> Any:
    text = value if isinstance(value, str) else _json(value)
    return spreadsheet_cell(text.replace("\0", "\ufffd"))


def _write_json_lines(file: TextIO, rows: Iterable[Row]) -> None:
    is_unicode = (file.encoding or "utf").lower().startswith("utf")
    for row in rows:
        print(_json(row) if is_unicode else json.dumps(row), file=file)


def _json(value: Any) -> str:
    """JSON that keeps non-ASCII text readable, but escapes control characters and line separators."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
