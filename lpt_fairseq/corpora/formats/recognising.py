"""Telling a file's format, and handing it to that reader. It is plain text only if it is nothing else."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.formats import (
    columnar,
    crawls,
    delimited,
    excel,
    html_pages,
    json_values,
    pages,
    pdf,
    plain,
    word,
    xml_elements,
)
from lpt_fairseq.corpora.formats.archives import Portion, portions
from lpt_fairseq.corpora.formats.assets import ASSETS, Assets, may_be_asset
from lpt_fairseq.corpora.formats.page_text import BrokenPage
from lpt_fairseq.corpora.formats.record import Reading, Record, Unreadable
from lpt_fairseq.corpora.formats.text import DAMAGE, Content, TextFile
from lpt_fairseq.errors import LptError, nearest

NOT_TEXT = "files that are not text"  # a reason for skipping

_BINARY = {"parquet": columnar.read_parquet, "arrow": columnar.read_arrow, "xlsx": excel.read_xlsx}
_TEXT: dict[str, Callable[[TextFile], Iterator[Record]]] = {
    "lines": plain.read_lines,
    "blocks": plain.read_blocks,
    "separated": plain.read_separated,
    "files": plain.read_whole,
    "json": json_values.read_json,
    "jsonl": json_values.read_json,
    "csv": delimited.read_delimited,
    "tsv": partial(delimited.read_delimited, likeliest="\t"),
    "xml": xml_elements.read_xml,
    "html": html_pages.read_html,
}
_DOCUMENTS = {"pdf": pdf.read_pdf, "docx": word.read_word, "warc": crawls.read_crawl}  # for corpora alone
FORMATS = (*_TEXT, *_BINARY, *_DOCUMENTS)

_MAGIC = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_EXTENSIONS = {
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
    **dict.fromkeys(("tsv", "tab"), "tsv"),
    **dict.fromkeys(("xml", "nxml"), "xml"),
    **dict.fromkeys(("xlsx", "xlsm"), "xlsx"),
    "csv": "csv",
    "parquet": "parquet",
    "arrow": "arrow",
}
_HTML_EXTENSIONS = ("html", "htm", "xhtml")


def records_in(path: Path, format: str | None = None, reading: Reading | None = None) -> Iterator[Record]:
    if format not in (None, *FORMATS):
        raise LptError(
            f"Unknown format {format!r}.{nearest(str(format), FORMATS)} Use: {', '.join(FORMATS)}."
        )
    for portion in portions(path):
        for records in portion_records(portion, format, reading or Reading()):
            yield from records


def portion_records(
    portion: Portion, format: str | None, reading: Reading, assets: Assets | None = None
) -> Iterator[Iterator[Record]]:
    """The records of each file in a portion. One file's must be used before the next is asked for.

    Given a source's `assets`, it skips those, and those of the pages in an archive.
    """
    assets_in_archive = cache(lambda: Assets(portion.names_in_archive()))
    for name, raw in portion.files(reading):
        if assets and may_be_asset(name) and (name in assets or name in assets_in_archive()):
            reading.skip(ASSETS)
            continue
        try:
            yield _unless_broken(_file_records(name, raw, format, reading), reading)
        except Unreadable as error:
            reading.broken(NOT_TEXT, str(error))
        except DAMAGE as error:
            reading.broken(
                "cut-off files", f"{name} is cut off or damaged at line 1 ({error}). Fetch it again."
            )


def _unless_broken(records: Iterator[Record], reading: Reading) -> Iterator[Record]:
    try:
        yield from records
    except BrokenPage as error:
        reading.broken(error.reason, str(error))


def is_named_as_page(name: str) -> bool:
    return extension(name) in pages.PAGE_EXTENSIONS


def extension(name: str) -> str:
    return Path(re.sub(r"\.(gz|bz2|xz|zstd?)$", "", name.lower())).suffix.removeprefix(".")


def _file_records(name: str, raw: Any, format: str | None, reading: Reading) -> Iterator[Record]:
    named = _EXTENSIONS.get(extension(name))
    for candidate in (_format_by_magic(raw), format, named):
        if candidate in _BINARY:
            reading.found_format = candidate
            reading.found_encoding = ""
            return _BINARY[candidate](raw, name, reading)

    content = Content(raw)
    document_format = _document_format(content.head, name) or format
    if reading.finds_pages and document_format in _DOCUMENTS:
        reading.found_format = document_format
        reading.found_encoding = ""
        return _DOCUMENTS[document_format](content, name, reading)

    file = TextFile(content, name, reading)
    reading.found_format = format or _text_format(file, named)
    reading.found_encoding = file.encoding
    return _TEXT[reading.found_format](file)


def _format_by_magic(raw: Any) -> str | None:
    for magic, format in _MAGIC.items():
        if raw.peek(8).startswith(magic):
            return format
    return None


def _document_format(head: bytes, name: str) -> str | None:
    if head.startswith(b"%PDF-") or (extension(name) == "pdf" and b"%PDF-" in head[:1024]):
        return "pdf"
    if re.match(rb"WARC/\d\.\d+\s*[\r\n]", head):
        return "warc"
    if extension(name) == "docx" or (head.startswith(b"PK") and b"word/document" in head):
        return "docx"
    return None


def _text_format(file: TextFile, named: str | None) -> str:
    if file.reading.finds_pages and is_named_as_page(file.name):
        return "files"
    is_html = html_pages.looks_like_html(file.head) or extension(file.name) in _HTML_EXTENSIONS
    if is_html and not file.reading.element:
        if file.reading.finds_pages:
            return "html"
        raise Unreadable(f"{file.name} is HTML. Extract its text first, or set format to read it as it is.")
    if json_values.looks_like_json(file.head):
        return "json"
    if xml_elements.looks_like_xml(file.head) or (file.reading.element and not named):
        return "xml"
    if named:
        return named
    if file.reading.finds_pages and plain.SEPARATOR.search(file.head.replace("\r", "\n")):
        return "separated"
    if delimited.looks_like_table(file):
        return "csv"
    if not file.reading.finds_pages:
        return "lines"
    layout = pages.layout(file.head)
    if layout is None and file.reading.refuses_doubt:
        raise LptError(
            f"{file.name} may be one document, or have a document on each line. "
            "Set format to files for the first, or to lines for the second."
        )
    return layout or "lines"
