"""The plots as files: PNG to paste anywhere, and SVG for the page."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path

import matplotlib.style

from lpt_fairseq.files import slug
from lpt_fairseq.report import drift, plots
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.runs.records import CurvePoint

STYLE = {
    "text.parse_math": False,  # a step may be named $x$
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "lpt",  # the same results give the same file
    "savefig.dpi": 150,
    "font.size": 9.5,
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "lines.markersize": 5,
}


@dataclass(frozen=True)
class Image:
    title: str
    caption: str
    svg: bytes


def write_images(folder: Path, scores: Scores, curves: list[CurvePoint]) -> list[Image]:
    images = []
    # "default" sets aside a user's matplotlibrc, which might hand their names to LaTeX.
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        figures = [
            (
                plots.validation_losses(scores),
                "validation",
                "Learning and forgetting",
                "Each corpus's loss after every step. The model trains on it in the shaded step; "
                "a rise after that is forgetting.",
            ),
            (plots.drift_over_time(scores), "drift", drift.TITLE, drift.meaning(scores.drift_metrics)),
            (
                plots.retention_against_adaptation(scores),
                "retention",
                "Retention against adaptation",
                "The final model of each method. Bars are standard deviations over pretraining seeds.",
            ),
            (
                plots.heat_maps(scores),
                "heat_maps",
                "Every model on every corpus",
                "Numbers are validation losses in nats. Blue is better than the starting model, red worse.",
            ),
            (
                plots.training_curves(scores, curves),
                "training",
                "Training loss",
                "The language-model term alone, smoothed, across the steps' boundaries. It includes dropout "
                "and replayed batches. A dashed line is a step that is not done yet.",
            ),
        ]
        for figure, name, title, caption in figures:
            if figure is None:
                continue
            stem = f"{slug(scores.variant.name)}-{name}" if scores.variant.name else name
            figure.savefig(folder / f"{stem}.png")
            figure.set_layout_engine("none")  # keep the PNG's layout: computing it is the slow part
            figure.savefig(folder / f"{stem}.svg", metadata={"Date": None})
            images.append(Image(title, caption, (folder / f"{stem}.svg").read_bytes()))
    return images
