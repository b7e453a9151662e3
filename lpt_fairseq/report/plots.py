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

from lpt_fairseq.evaluation.metrics import DRIFTS
from lpt_fairseq.report.estimate import Estimate
from lpt_fairseq.report.measures import adaptation, retention
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import printable
from lpt_fairseq.runs.records import BASE, CurvePoint, MethodRole

WIDTH = 10  # inches
GREY = "#6b7280"
COLOURS = ["#d55e00", "#e69f00", "#009e73", "#0072b2", "#56b4e9", "#cc79a7", "#7b4fa3", "#8c6d31", "#222222"]
MARKERS = "os^DvPX"  # with 9 colours, 63 methods look different
CURVE_POINTS = 16  # in each step
MAX_NUMBERED_SIDE = 8  # a heat map with more rows or columns shows no numbers
MAX_PANELS_PER_ROW = 4
MAX_PANELS = 12  # of corpora
MAX_TICKS = 12  # of steps

Curve = dict[int, list[float]]  # at each logged update, the training loss of every seed


def validation_losses(scores: Scores) -> Figure | None:
    losses = _loss_matrices(scores)
    if not losses:
        return None
    models, corpora = _models(scores), _corpora(scores)
    shown = _evenly_spaced(corpora, MAX_PANELS)
    figure, panels = _panels(len(shown), height=3.5)
    if len(shown) < len(corpora):
        figure.suptitle(f"{len(shown)} of the {len(corpora)} corpora", size="medium")
    for (column, corpus), axes in zip(shown.items(), panels, strict=True):
        if corpus in scores.variant.steps:
            trained_at = models.index(corpus)
            axes.axvspan(trained_at - 1, trained_at, color="#eef2f7", zorder=0)
        for method, loss in losses.items():
            style = _line_style(scores, method)
            axes.plot(loss[:, column], **style)
            scored = np.flatnonzero(np.isfinite(loss[:, column]))
            if scores.variant.thin_matrix and method.role == "continual":
                axes.plot(scored, loss[scored, column], color=style["color"], linestyle=":", linewidth=1)
        axes.set_title(printable(corpus))
        _label_x_ticks(axes, ["start", *models[1:]])
    figure.supylabel("validation loss (nats)", size="medium")
    figure.supxlabel("after training on", size="medium")
    _legend(figure, scores, list(losses))
    return figure


def drift_over_time(scores: Scores) -> Figure | None:
    metrics = scores.drift_metrics
    if not metrics:
        return None
    methods = [method for method in scores.methods if method.role != "base"]
    models = _models(scores)
    figure, panels = _panels(len(metrics), height=3.5)
    for metric, axes in zip(metrics, panels, strict=True):
        for method in methods:
            estimates = [scores.drift(method, after, metric) for after in models]
            means = [estimate.mean if estimate else math.nan for estimate in estimates]
            if estimates[0] is None:  # or else the run goes on from another
                means[0] = 0
            axes.plot(means, **_line_style(scores, method))
        axes.set(title=f"on {DRIFTS[metric]}", ylabel=metric.unit)
        _label_x_ticks(axes, ["start", *models[1:]])
    figure.supxlabel("after training on", size="medium")
    _legend(figure, scores, methods)
    return figure


def training_curves(scores: Scores, points: list[CurvePoint]) -> Figure | None:
    curves: dict[tuple[str, str], Curve] = defaultdict(lambda: defaultdict(list))  # by method and step
    for point in points:
        if point.variant == scores.variant.name:
            curves[point.method, point.step][point.update].append(point.mlm_loss)
    steps = scores.variant.steps
    methods = []
    for method in scores.methods:
        if any((method.name, step) in curves for step in steps):
            methods.append(method)
    if not methods:
        return None

    figure, (axes,) = _panels(1, height=3.8)
    for position, step in enumerate(steps):
        for method in methods:
            curve = curves.get((method.name, step))
            if not curve:
                continue
            updates, losses = _smoothed(curve)
            done = scores.loss(method, step, step) is not None
            style = _line_style(scores, method)
            style.update(markevery=[-1], linestyle="-" if done else "--")
            # Replay adds updates, so every curve is stretched to the width of its step.
            last_update = max(curve)
            axes.plot(position + updates / max(last_update, 1), losses, **style)
        axes.axvline(position, color=GREY, linewidth=0.8)
    ticks = _evenly_spaced(steps, MAX_TICKS)
    axes.set_xticks([place + 0.5 for place in ticks], [printable(step) for step in ticks.values()])
    axes.tick_params(axis="x", length=0, labelrotation=90 if len(steps) > 8 else 0)
    axes.set(xlim=(0, len(steps) * 1.01), ylabel="training loss (nats)")
    _legend(figure, scores, methods)
    return figure


def heat_maps(scores: Scores) -> Figure | None:
    losses = _loss_matrices(scores)
    # Each is [steps, corpora]: the loss after a step, less the starting model's.
    changes = {method: loss[1:] - loss[0] for method, loss in losses.items()}
    magnitudes = []
    for change in changes.values():
        magnitudes += [abs(value) for value in change.flat if math.isfinite(value)]
    if not magnitudes:
        return None
    limit = max(magnitudes) or 1  # of the colour scale, which all panels share

    steps = scores.variant.steps
    figure, panels = _panels(len(losses), height=min(1.5 + 0.35 * len(steps), 4), sharey=True)
    for axes, (method, change) in zip(panels, changes.items(), strict=True):
        image = axes.imshow(
            change, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
        )
        if max(change.shape) <= MAX_NUMBERED_SIDE:
            _number_cells(axes, losses[method][1:], is_dark=np.abs(change) > 0.6 * limit)
        axes.set_title(printable(method.name))
        _label_x_ticks(axes, _corpora(scores))
        ticks = _evenly_spaced(steps, MAX_TICKS)
        axes.set_yticks(list(ticks), [f"after {printable(step)}" for step in ticks.values()])
        axes.tick_params(length=0)
        axes.grid(False)
        axes.spines[:].set_visible(False)
    figure.colorbar(image, ax=panels, label="change from the start (nats)", aspect=30)
    return figure


def retention_against_adaptation(scores: Scores) -> Figure | None:
    if len(scores.measured_steps) < 2:
        return None
    points: dict[MethodRole, tuple[Estimate, Estimate]] = {}
    for method in scores.continual:
        x = scores.loss_measure(method, adaptation, scores.measured_steps)
        y = scores.loss_measure(method, retention, scores.measured_steps)
        if x and y:
            points[method] = x, y
    if not points:
        return None
    figure, (axes,) = _panels(1, height=4.2)
    for method, (x, y) in points.items():
        style = _line_style(scores, method)
        axes.errorbar(x.mean, y.mean, xerr=x.deviation, yerr=y.deviation, markersize=10, **style)
    axes.set_xlabel("adaptation: final loss on the newest step (nats)")
    axes.set_ylabel("retention: final loss on earlier steps (nats)")
    axes.grid(True)
    axes.margins(0.15)
    axes.text(0.01, 0.02, "↙ better", transform=axes.transAxes, color=GREY)
    _legend(figure, scores, list(points))
    return figure


def _number_cells(axes: Axes, values: np.ndarray, is_dark: np.ndarray) -> None:
    """Write each known value into its cell of a heat map. Both arrays are [rows, columns]."""
    for (row, column), value in np.ndenumerate(values):
        if math.isfinite(value):
            colour = "white" if is_dark[row, column] else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, size="small")


def _smoothed(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Updates and losses, averaged over seeds and over neighbouring lines of the log."""
    points = np.array([(update, fmean(losses)) for update, losses in sorted(curve.items())])  # [lines, 2]
    bins = np.array_split(points, min(len(points), CURVE_POINTS))
    means = np.array([neighbours.mean(axis=0) for neighbours in bins])  # [bins, 2]
    return means[:, 0], means[:, 1]


def _models(scores: Scores) -> list[str]:
    return [BASE, *scores.variant.steps]


def _corpora(scores: Scores) -> list[str]:
    return [*scores.steps, *scores.variant.evaluate]


def _loss_matrices(scores: Scores) -> dict[MethodRole, np.ndarray]:
    """[models, corpora] for each trained method that has been scored, with NaN for what is missing.

    Row 0 is the starting model.
    """
    models, corpora = _models(scores), _corpora(scores)
    matrices = {}
    for method in scores.methods:
        if method.role == "base":
            continue
        matrix = np.full((len(models), len(corpora)), math.nan)
        scored_after_training = False
        for row, after in enumerate(models):
            for column, corpus in enumerate(corpora):
                loss = scores.loss(method, after, corpus)
                if loss is None:
                    continue
                matrix[row, column] = loss.mean
                if row > 0:
                    scored_after_training = True
        if scored_after_training:
            matrices[method] = matrix
    return matrices


def _panels(count: int, height: float, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """A figure with a grid of `count` panels. `height` is that of one row, in inches."""
    rows = math.ceil(count / MAX_PANELS_PER_ROW)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(WIDTH, height * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _line_style(scores: Scores, method: MethodRole) -> dict[str, Any]:
    """A method looks the same in every plot."""
    if method.role == "task_specific":  # its points are separate models
        return {"color": GREY, "marker": "x", "linestyle": ""}
    number = scores.continual.index(method)
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def _label_x_ticks(axes: Axes, names: list[str]) -> None:
    longest = max(len(name) for name in names)
    style: dict[str, Any] = {}
    if len(names) * (longest + 1) > 26:  # the characters that fit under a narrow panel
        style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    ticks = _evenly_spaced(names, MAX_TICKS)
    axes.set_xticks(list(ticks), [printable(name) for name in ticks.values()], **style)


def _evenly_spaced(names: list[str], most: int) -> dict[int, str]:
    """By their places, the first and the last among them."""
    places = np.linspace(0, len(names) - 1, min(len(names), most)).round().astype(int)
    return {place: names[place] for place in places.tolist()}


def _legend(figure: Figure, scores: Scores, methods: list[MethodRole]) -> None:
    handles = [Line2D([], [], **_line_style(scores, method)) for method in methods]
    # The space keeps a name with a leading underscore, which matplotlib would hide.
    figure.legend(handles, [f" {printable(method.name)}" for method in methods], loc="outside right center")
