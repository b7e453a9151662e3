"""report.html: one file, with no script and nothing to fetch."""

from __future__ import annotations

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from lpt_fairseq import __version__
from lpt_fairseq.report.contents import Contents
from lpt_fairseq.report.images import Image
from lpt_fairseq.report.review import Review
from lpt_fairseq.report.table import NOISE_MARK, printable


def page(report: Contents, images: list[list[Image]], review: Review | None = None) -> str:
    """`images` holds a list for each of the report's sections. A `review` opens the page."""
    environment = Environment(
        loader=PackageLoader("lpt_fairseq.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.filters["printable"] = printable
    return environment.get_template("page.html").render(
        report=report,
        review=review,
        sections=list(zip(report.sections, images, strict=True)),
        noise_mark=NOISE_MARK,
        version=__version__,
    )
