"""The report's files: report.html, report.md, report.tex and plots/."""

from __future__ import annotations

from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import replacing
from lpt_fairseq.report.contents import contents
from lpt_fairseq.report.images import Image, write_images
from lpt_fairseq.report.latex import latex
from lpt_fairseq.report.markdown import markdown
from lpt_fairseq.report.page import page
from lpt_fairseq.report.records import read_records, writing
from lpt_fairseq.report.review import review_of
from lpt_fairseq.runs.history import is_updated


def write_report(run: Path) -> Path:
    """Write every format from the run's records, and return the page's path."""
    records = read_records(run)
    if not all(variant.steps for variant in records.summary.variants):
        raise LptError(f"Every step of {run} is undone, so there is nothing to report. See `lpt status`.")
    report = contents(records)
    review = review_of(run) if is_updated(run) else None
    with writing(run):
        images: list[list[Image]] = []  # a list for each section
        with replacing(run / "plots") as plots:
            plots.mkdir()
            for section in report.sections:
                if section.scores is None:
                    images.append([])
                else:
                    images.append(write_images(plots, section.scores, records.curves))
        texts = {
            "report.md": markdown(report, [review.headline, *review.sentences] if review else []),
            "report.tex": latex(report),
            "report.html": page(report, images, review),
        }
        for name, text in texts.items():
            with replacing(run / name) as partial:
                partial.write_text(text, encoding="utf-8")
    return run / "report.html"
