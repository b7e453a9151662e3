"""A small picture of one measure over the steps. This works out the coordinates, and the page draws them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from lpt_fairseq.evaluation.intervals import Interval
from lpt_fairseq.evaluation.metrics import Metric

LEFT, RIGHT, TOP, BOTTOM = 44, 312, 14, 116  # the plot's edges in a picture of 320 by 140
INSET = 34  # of the first and the last point, which leaves room for their labels
MAX_LABELS, LABEL_CHARACTERS = 4, 10


class Point(NamedTuple):
    step: str
    value: Interval


class Mark(NamedTuple):
    x: float
    y: float
    low: float | None
    high: float | None
    label: str  # empty where there is no room
    in_words: str


@dataclass(frozen=True)
class Chart:
    marks: list[Mark]
    ticks: list[tuple[float, str]]  # each with its height
    limit: float | None  # its height

    @classmethod
    def of(cls, points: list[Point], limit: float | None, metric: Metric) -> Chart | None:
        """None with under two points. A limit that is far off is left out, or it would flatten the line."""
        ends = [end for _, value in points for end in (value.mean, value.low, value.high) if end is not None]
        if len(points) < 2 or not all(map(math.isfinite, ends)):
            return None
        if limit is not None and abs(limit - ends[0]) > 50 * max(max(ends) - min(ends), metric.limit or 0):
            limit = None
        ends += [] if limit is None else [limit]
        least_span = 10 ** (1 - metric.digits)
        levels = MaxNLocator(3).tick_values(min(ends), max(*ends, min(ends) + least_span))

        def height(value: float) -> float:
            return round(BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

        last = len(points) - 1
        every = math.ceil(last / (MAX_LABELS - 1))
        marks = []
        for place, (step, value) in enumerate(points):
            x = LEFT + INSET + (RIGHT - LEFT - 2 * INSET) * place / last
            low, high = (None if end is None else height(end) for end in (value.low, value.high))
            label = _shortened(step) if (last - place) % every == 0 else ""
            marks.append(
                Mark(round(x, 1), height(value.mean), low, high, label, f"{step}: {value:.{metric.digits}f}")
            )
        ticks = [(height(level), f"{round(level, 6) + 0.0:g}") for level in levels]
        return cls(marks, ticks, None if limit is None else height(limit))


def _shortened(step: str) -> str:
    return step if len(step) <= LABEL_CHARACTERS else "…" + step[1 - LABEL_CHARACTERS :]
