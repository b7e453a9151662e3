"""The demo's three corpora, and its downstream task: which part of SymPy is this text about?"""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from lpt_fairseq.demo.prose import Passage, package_prose, python_prose
from lpt_fairseq.files import digest

TOPICS = ("combinatorics", "geometry", "matrices", "physics", "polys", "solvers")
SPLITS = {"train": slice(0, 60), "dev": slice(60, 75), "test": slice(75, 160)}  # of each topic
TASK_WORDS = 40


def write_data(folder: Path) -> None:
    sympy = package_prose("sympy")
    held_out = set()
    for split, part in SPLITS.items():
        passages = [passage for topic in TOPICS for passage in _shuffled(sympy, topic)[part]]
        held_out.update(passages)
        rows = ({"text": " ".join(p.text.split()[:TASK_WORDS]), "label": p.topic} for p in passages)
        _write_rows(folder / "sympy_topics" / f"{split}.jsonl", rows)
    corpora = {
        # No model reads the task's docstrings before it is fine-tuned, in training or validation.
        "sympy": [passage for passage in sympy if passage not in held_out],
        "python": python_prose(),
        "sklearn": package_prose("sklearn"),
    }
    for name, passages in corpora.items():
        _write_rows(folder / f"{name}.jsonl", ({"text": passage.text} for passage in passages))


def _shuffled(passages: list[Passage], topic: str) -> list[Passage]:
    return sorted((p for p in passages if p.topic == topic), key=lambda p: digest(p.text))


def _write_rows(path: Path, rows: Iterable[dict[str, str]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
