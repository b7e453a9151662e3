"""The demo's three corpora, and its downstream task: which part of SymPy is this text about?"""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from lpt_fairseq.demo.prose import Passage, package_prose, python_prose
from lpt_fairseq.files import digest

TOPICS = ("combinatorics", "geometry", "matrices", "physics", "polys", "solvers")
SPLITS = {"train": slice(0, 60), "dev": slice(60, 75), "test": slice(75, 160)}  # of each topic
TASK_WORDS = 40  # an example is a passage's first words


def write_data(folder: Path) -> None:
    sympy = package_prose("sympy")
    held_out = set()
    for split, part in SPLITS.items():
        passages = []
        for topic in TOPICS:
            passages += _shuffled_topic(sympy, topic)[part]
        held_out.update(passages)
        examples = [_labelled_example(passage) for passage in passages]
        _write_rows(folder / "sympy_topics" / f"{split}.jsonl", examples)
    corpora = {
        # No model reads the task's docstrings before it is fine-tuned, in training or validation.
        "sympy": [passage for passage in sympy if passage not in held_out],
        "python": python_prose(),
        "sklearn": package_prose("sklearn"),
    }
    for name, passages in corpora.items():
        _write_rows(folder / f"{name}.jsonl", [{"text": passage.text} for passage in passages])


def _shuffled_topic(passages: list[Passage], topic: str) -> list[Passage]:
    """One topic's passages, sorted by digest: an order that looks random and needs no seed."""
    on_topic = [passage for passage in passages if passage.topic == topic]
    return sorted(on_topic, key=lambda passage: digest(passage.text))


def _labelled_example(passage: Passage) -> dict[str, str]:
    words = passage.text.split()[:TASK_WORDS]
    return {"text": " ".join(words), "label": passage.topic}


def _write_rows(path: Path, rows: Iterable[dict[str, str]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
