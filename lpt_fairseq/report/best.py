"""Each method's best setting in a sweep, by the last model's mean loss on the steps' validation sets.

`evaluate` entries and downstream sets have no say, so they remain fair tests of the setting that is chosen.
"""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from lpt_fairseq.report.estimate import Estimate
from lpt_fairseq.report.measures import final_loss
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import Cell, Column, Table

# Losses don't compare across these keys, so each of their values gets a best setting of its own.
CHANGES_THE_LOSS = re.compile(
    r"(model|continue_from|train\.tokens_per_sample)(\..*)?|stream(?!\..*\.(lr|updates|warmup_updates)$).*"
)


@dataclass(frozen=True)
class Best:
    method: str
    variant: str  # the sweep point, as `export` takes it
    setting: dict[str, Any]  # less the keys that made no difference to this method
    loss: float
    edges: dict[str, str]  # the keys whose value is the "lowest" or the "highest" that was tried
    within_noise: list[str]  # the other points that the seeds can't tell from it
    is_final: bool  # or else some points are not done


class _Point(NamedTuple):
    variant: str
    setting: dict[str, Any]
    loss: Estimate | None


def best_settings(sweep: list[Scores]) -> list[Best]:
    rivals: dict[tuple[str, str], list[_Point]] = defaultdict(list)
    for scores in sweep:
        setting = scores.variant.setting
        if not setting:  # no sweep, or one that was planned before the settings were recorded
            continue
        apart = _in_words({key: value for key, value in setting.items() if CHANGES_THE_LOSS.fullmatch(key)})
        for method in scores.continual:
            loss = scores.loss_measure(method, final_loss, scores.measured_steps)
            rivals[method.name, apart].append(_Point(scores.variant.name, setting, loss))
    found = (_best_of(method, points) for (method, _), points in rivals.items())
    return [best for best in found if best]


def _best_of(method: str, points: list[_Point]) -> Best | None:
    """None where there is nothing to choose between."""
    losses = {point.variant: point.loss for point in points if point.loss and math.isfinite(point.loss.mean)}
    done = [point for point in points if point.loss]
    if not losses or len({point.loss for point in done}) < 2:
        return None
    variant = min(losses, key=lambda name: losses[name].mean)
    (best,) = [point for point in points if point.variant == variant]

    setting, edges = {}, {}
    for key, value in best.setting.items():
        along = [point for point in points if point.setting | {key: value} == best.setting]
        if len(along) > 1 and all(point.loss == best.loss for point in along):
            continue
        setting[key] = value
        if edge := _edge(value, [point.setting[key] for point in along]):
            edges[key] = edge
    loss = losses[variant]
    close = [name for name, other in losses.items() if other != loss and other.within_noise_of(loss)]
    return Best(method, variant, setting, loss.mean, edges, close, is_final=len(done) == len(points))


def _edge(value: Any, tried: list[Any]) -> str | None:
    """0 is no edge, since nothing lies below it."""
    numbers = [number for number in tried if type(number) in (int, float)]
    if len(numbers) < 2 or type(value) not in (int, float):
        return None
    if value == max(numbers):
        return "highest"
    return "lowest" if value == min(numbers) and value != 0 else None


def _in_words(setting: dict[str, Any]) -> str:
    return ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in setting.items()
    )


def best_table(sweep: list[Scores]) -> Table | None:
    found = best_settings(sweep)
    if not found:
        return None
    losses = Column("", "final loss", [Cell(f"{best.loss:.3f}") for best in found])
    return Table(
        "The best setting",
        "Chosen by the last model's mean loss on the steps' validation sets, and on no other set.",
        [f"{best.method}, {_in_words(best.setting) or best.variant}" for best in found],
        [losses],
        [note for best in found for note in _notes(best)],
    )


def _notes(best: Best) -> Iterator[str]:
    for key, edge in best.edges.items():
        chosen, beyond = _in_words({key: best.setting[key]}), "higher" if edge == "highest" else "lower"
        yield f"{best.method}: {chosen} is at the edge of the grid. Try a {beyond} value too."
    if best.within_noise:
        yield f"{best.method}: within seed noise of the best are {'; '.join(best.within_noise)}."
    if not best.is_final:
        yield f"{best.method}: some points are not done, so this may change."
