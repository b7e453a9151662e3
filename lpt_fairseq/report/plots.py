"""One sweep point's plots. Each function returns None while it has nothing to show."""

from __future__ import annotations

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lpt_fairseq.report.estimate import Estimate
from lpt_fairseq.report.measures import adaptation, retention
from lpt_fairseq.report.records import BASE, CurvePoint, MethodRole
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import printable

WIDTH = 10  # inches
GREY = "#6b7280"
COLOURS = ["#d55e00", "#e69f00", "#009e73", "#0072b2", "#56b4e9", "#cc79a7", "#7b4fa3", "#8c6d31", "#222222"]
MARKERS = "os^DvPX"  # with 9 colours, 63 methods look different
CURVE_POINTS = 16  # in each step
MOST_NUMBERED_CELLS = 8  # a side, in a heat map


def validation_losses(scores: Scores) -> Figure | None:
    losses = _losses(scores)
    if not losses:
        return None
    models, corpora = _models(scores), _corpora(scores)
    figure, panels = _panels(len(corpora), height=3.5)
    for column, (corpus, axes) in enumerate(zip(corpora, panels, strict=True)):
        if corpus in scores.variant.steps:
            axes.axvspan(models.index(corpus) - 1, models.index(corpus), color="#eef2f7", zorder=0)
        for method, loss in losses.items():
            axes.plot(loss[:, column], **_look(scores, method))
        axes.set_title(printable(corpus))
        _name_ticks(axes, ["start", *models[1:]])
    figure.supylabel("validation loss (nats)", size="medium")
    figure.supxlabel("after training on", size="medium")
    _legend(figure, scores, list(losses))
    return figure


def training_curves(scores: Scores, points: list[CurvePoint]) -> Figure | None:
    logged: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        if point.variant == scores.variant.name:
            logged[point.method, point.step][point.update].append(point.mlm_loss)
    steps = scores.variant.steps
    methods = [method for method in scores.methods if any((method.name, step) in logged for step in steps)]
    if not methods:
        return None
    figure, (axes,) = _panels(1, height=3.8)
    for position, step in enumerate(steps):
        for method in methods:
            if curve := logged[method.name, step]:
                updates, losses = _smoothed(curve)
                look = _look(scores, method)
                look.update(markevery=[-1], linestyle="-" if scores.mlm_loss(method, step, step) else "--")
                # Replay adds updates, so every curve is stretched to the width of its step.
                axes.plot(position + updates / max(1, *curve), losses, **look)
        axes.axvline(position, color=GREY, linewidth=0.8)
    axes.set_xticks(np.arange(len(steps)) + 0.5, [printable(step) for step in steps])
    axes.tick_params(axis="x", length=0, labelrotation=90 if len(steps) > 8 else 0)
    axes.set(xlim=(0, len(steps) * 1.01), ylabel="training loss (nats)")
    _legend(figure, scores, methods)
    return figure


def heat_maps(scores: Scores) -> Figure | None:
    losses = _losses(scores)
    changes = {method: loss[1:] - loss[0] for method, loss in losses.items()}
    known = [abs(value) for change in changes.values() for value in change.flat if math.isfinite(value)]
    if not known:
        return None
    models, corpora, limit = _models(scores)[1:], _corpora(scores), max(known) or 1
    figure, panels = _panels(len(losses), height=min(1.5 + 0.35 * len(models), 4), sharey=True)
    for axes, (method, change) in zip(panels, changes.items(), strict=True):
        image = axes.imshow(
            change, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
        )
        for (row, column), value in np.ndenumerate(losses[method][1:]):
            if math.isfinite(value) and max(change.shape) <= MOST_NUMBERED_CELLS:
                colour = "white" if abs(change[row, column]) > 0.6 * limit else "black"
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, size="small")
        axes.set_title(printable(method.name))
        _name_ticks(axes, corpora)
        axes.set_yticks(range(len(models)), [f"after {printable(model)}" for model in models])
        axes.tick_params(length=0)
        axes.grid(False)
        axes.spines[:].set_visible(False)
    figure.colorbar(image, ax=panels, label="change from the start (nats)", aspect=30)
    return figure


def retention_against_adaptation(scores: Scores) -> Figure | None:
    if len(scores.measured) < 2:
        return None
    points: dict[MethodRole, tuple[Estimate, Estimate]] = {}
    for method in scores.continual:
        x, y = (scores.mlm_measure(method, measure, scores.measured) for measure in (adaptation, retention))
        if x and y:
            points[method] = x, y
    if not points:
        return None
    figure, (axes,) = _panels(1, height=4.2)
    for method, (x, y) in points.items():
        axes.errorbar(x.mean, y.mean, y.deviation, x.deviation, markersize=10, **_look(scores, method))
    axes.set_xlabel("adaptation: final loss on the newest step (nats)")
    axes.set_ylabel("retention: final loss on earlier steps (nats)")
    axes.grid(True)
    axes.margins(0.15)
    axes.text(0.01, 0.02, "↙ better", transform=axes.transAxes, color=GREY)
    _legend(figure, scores, list(points))
    return figure


def _smoothed(curve: dict[int, list[float]]) -> tuple[np.ndarray, np.ndarray]:
    """Updates and losses, averaged over seeds and over neighbouring lines of the log."""
    points = np.array([(update, fmean(losses)) for update, losses in sorted(curve.items())])
    means = np.array([part.mean(axis=0) for part in np.array_split(points, min(len(points), CURVE_POINTS))])
    return means[:, 0], means[:, 1]


def _models(scores: Scores) -> list[str]:
    return [BASE, *scores.variant.steps]


def _corpora(scores: Scores) -> list[str]:
    return [*scores.steps, *scores.variant.evaluate]


def _losses(scores: Scores) -> dict[MethodRole, np.ndarray]:
    """[models, corpora] for each method that has been scored, with NaN for what is missing."""
    losses = {}
    for method in scores.methods:
        found = [
            [scores.mlm_loss(method, after, name) for name in _corpora(scores)] for after in _models(scores)
        ]
        if method.role != "base" and any(any(row) for row in found[1:]):
            losses[method] = np.array([[loss.mean if loss else math.nan for loss in row] for row in found])
    return losses


def _panels(count: int, height: float, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / 4)
    figure = Figure(figsize=(WIDTH, height * rows), layout="constrained")
    panels = list(figure.subplots(rows, math.ceil(count / rows), squeeze=False, sharey=sharey).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _look(scores: Scores, method: MethodRole) -> dict[str, Any]:
    """A method looks the same in every plot."""
    if method.role == "task_specific":  # its points are separate models
        return {"color": GREY, "marker": "x", "linestyle": ""}
    number = scores.continual.index(method)
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def _name_ticks(axes: Axes, names: list[str]) -> None:
    slanted = len(names) * max(map(len, names)) > 26  # the characters that fit under a narrow panel
    style: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(range(len(names)), [printable(name) for name in names], **style)


def _legend(figure: Figure, scores: Scores, methods: list[MethodRole]) -> None:
    handles = [Line2D([], [], **_look(scores, method)) for method in methods]
    # The space keeps a name with a leading underscore, which matplotlib would hide.
    figure.legend(handles, [f" {printable(method.name)}" for method in methods], loc="outside right center")
