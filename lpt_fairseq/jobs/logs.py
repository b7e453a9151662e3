"""Reading fairseq's JSON log. A resumed job logs some updates twice; the later line counts."""

import json
import math
import re
from pathlib import Path
from typing import Any

_LINE = re.compile(rb"\b(train_inner|train)\b[^{\n]*(\{.*\})\s*$", re.MULTILINE)
_TAIL_BYTES = 16 << 10


def loss_curve(log: Path) -> list[tuple[int, float]]:
    """The language-model loss in nats, by update."""
    lines = _lines(log, "train_inner")
    return [(update, round(nats(line), 4)) for update, line in lines if "mlm" in line or "clm" in line]


def tokens_trained(log: Path) -> int:
    """From the line that ends each epoch, which has the mean tokens of its updates."""
    tokens, previous = 0.0, 0
    for update, line in _lines(log, "train"):
        tokens += float(line["wpb"]) * (update - previous)
        previous = update
    return round(tokens)


def latest(log: Path) -> dict[str, Any] | None:
    lines = _lines(log, "train_inner", tail=True)
    return lines[-1][1] if lines else None


def nats(line: dict[str, Any]) -> float:
    bits = next(line[name] for name in ("mlm", "clm", "loss") if name in line)
    return float(bits) * math.log(2)


def update_of(line: dict[str, Any]) -> int:
    return int(float(line["num_updates"]))


def loss_and_speed(line: dict[str, Any]) -> str:
    return f"loss {nats(line):.2f}, {float(line.get('wps') or 0):,.0f} tokens/s"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _lines(log: Path, tag: str, tail: bool = False) -> list[tuple[int, dict[str, Any]]]:
    if not log.exists():
        return []
    with log.open("rb") as file:
        if tail:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        matches = _LINE.findall(file.read())
    by_update = {}
    for found_tag, text in matches:
        if found_tag.decode() != tag:
            continue
        try:
            line = {key.removeprefix("train_"): value for key, value in json.loads(text).items()}
        except ValueError:  # cut short by a kill
            continue
        if "loss" in line and "num_updates" in line:
            by_update[update_of(line)] = line
    return sorted(by_update.items())


def device_and_precision(log: Path) -> str:
    """Of the latest attempt."""
    found = re.findall(r"\| device and precision: (.*)", log.read_text(encoding="utf-8", errors="replace"))
    return found[-1] if found else ""
