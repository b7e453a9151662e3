"""The report's files: report.html, report.md, report.tex and plots/."""

from __future__ import annotations

from pathlib import Path

from lpt_fairseq.files import replacing
from lpt_fairseq.report.contents import contents
from lpt_fairseq.report.images import write_images
from lpt_fairseq.report.latex import latex
from lpt_fairseq.report.markdown import markdown
from lpt_fairseq.report.page import page
from lpt_fairseq.report.records import read_records, writing


def write_report(run: Path) -> Path:
    """Write every format from the run's records, and return the page's path."""
    records = read_records(run)
    report = contents(records)
    with writing(run):
        with replacing(run / "plots") as plots:
            plots.mkdir()
            images = [
                write_images(plots, section.scores, records.curves) if section.scores else []
                for section in report.sections
            ]
        for suffix, text in {
            "md": markdown(report),
            "tex": latex(report),
            "html": page(report, images),
        }.items():
            with replacing(run / f"report.{suffix}") as partial:
                partial.write_text(text, encoding="utf-8")
    return run / "report.html"
