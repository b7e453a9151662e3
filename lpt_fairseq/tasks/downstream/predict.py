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

from lpt_fairseq.corpora.fields import as_names, has_field
from lpt_fairseq.corpora.formats.recognising import records_in
from lpt_fairseq.corpora.formats.record import Reading
from lpt_fairseq.corpora.labelled.columns import find_texts, text_names, usual_columns
from lpt_fairseq.corpora.labelled.fields import read_text
from lpt_fairseq.corpora.labelled.kinds import Example
from lpt_fairseq.corpora.labelled.prepare import as_row, text_cells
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
        for example, output in zip(examples, outputs, strict=True):
            row = as_row(example, self.head.kind) if with_labels else text_cells(example.text)
            yield row | self._prediction(output)

    def _prediction(self, output: list) -> Row:
        labels = self.head.labels
        if self.head.kind == "classification":
            return {"predicted": labels[output[0]]}
        if self.head.kind == "regression":
            return {"predicted": output[0]}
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
    records = records_in(path, reading=Reading(columns=(*as_names(given_field), *usual_columns(kind))))
    chunk = list(islice(records, CHUNK_SIZE))
    if not chunk:
        raise LptError(f"{path} holds no text.")
    is_for_pairs = bool(predictor.head.pair_separators)
    sample = chunk[:200]
    if not (is_for_pairs or given_field):  # a file of pairs may still have the one text that this model reads
        given_field = next((name for name in text_names(kind) if has_field(sample, name)), None)
    fields = find_texts(sample, kind, given_field)
    if len(fields) != 1 + is_for_pairs:
        wanted = "pairs of texts. Name both fields of" if is_for_pairs else "single texts. Name the field of"
        raise LptError(
            f"This model reads {wanted} {path}, as in --text-field {'a,b' if is_for_pairs else 'a'}."
        )
    while chunk:
        examples = [Example(read_text(record, fields, kind), ()) for record in chunk]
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
