"""The pages in a crawl's WARC or WET file. A record has the fields `text`, `url` and `date`."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr
from typing import Any

from lpt_fairseq.corpora.formats.html_pages import html_text
from lpt_fairseq.corpora.formats.page_text import BrokenPage, library, over_limit
from lpt_fairseq.corpora.formats.pdf import pdf_text
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.formats.text import DAMAGE, Content, TextFile
from lpt_fairseq.errors import LptError

MAX_RECORD_BYTES = 32 << 20  # unpacked

_HOLD_A_PAGE = ("response", "resource", "conversion")  # the others describe the crawl
_CRAWLERS_OWN = ("metadata:", "urn:")  # how the addresses of its logs and settings start
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_TYPES = (*_HTML_TYPES, "text/plain", "text/markdown", "application/pdf")


def read_crawl(content: Content, name: str, reading: Reading) -> Iterator[Record]:
    for number, headers, media_type, data in _pages(content, name, reading):
        url = headers.get_header("WARC-Target-URI")
        try:
            text = _text(data, media_type, f"{name}, record {number} ({url})", reading)
        except BrokenPage as error:
            reading.broken(error.reason, str(error))
            continue
        yield Record({"text": text, "url": url, "date": headers.get_header("WARC-Date")}, name, number)


def _pages(content: Content, name: str, reading: Reading) -> Iterator[tuple[int, Any, str, bytes]]:
    """Each one's number among the records, its WARC headers, its type and its bytes."""
    warcio = library("warcio", name)
    number = 0
    try:
        records = warcio.ArchiveIterator(_Strict(content))
        for number, record in enumerate(records, 1):
            media_type = _media_type(record)
            with redirect_stderr(io.StringIO()) as complaints:  # where warcio reports damage, and goes on
                data = record.content_stream().read(MAX_RECORD_BYTES + 1) if media_type in _TYPES else b""
                _read_to_end(record)
                records.read_to_end()
            if complaints.getvalue():
                raise EOFError(complaints.getvalue().strip())
            if media_type in _TYPES:
                yield number, record.rec_headers, media_type, data
            elif _was_fetched(record):
                reading.skip("records of a crawl that are no pages")
    except LptError:
        raise
    except Exception as error:  # warcio passes on whatever goes wrong
        message = f"{name} is a WARC file that is cut off or damaged near record {number} ({error!r:.80})."
        raise BrokenPage("cut-off files", f"{message} Fetch it again.") from None


class _Strict:
    """warcio takes a compressed file that is cut off for one that has ended."""

    def __init__(self, content: Content) -> None:
        self._content = content

    def read(self, size: int) -> bytes:
        try:
            return self._content.read(size)
        except DAMAGE as error:
            raise ValueError(str(error)) from None


def _was_fetched(record: Any) -> bool:
    address = record.rec_headers.get_header("WARC-Target-URI", "")
    return record.rec_type in _HOLD_A_PAGE and not address.startswith(_CRAWLERS_OWN)


def _media_type(record: Any) -> str:
    """Empty for a record that holds no page, as with an error or a redirection."""
    if not _was_fetched(record):
        return ""
    if not record.http_headers:
        written = record.content_type
    elif record.http_headers.get_statuscode() == "200":
        written = record.http_headers.get_header("Content-Type")
    else:
        return ""
    return (written or "").partition(";")[0].strip().lower()


def _read_to_end(record: Any) -> None:
    if record.length is None:
        raise EOFError("it has no length")
    while record.raw_stream.read(1 << 20):
        pass
    if record.raw_stream.tell() < record.length:
        raise EOFError("it ends early")


def _text(data: bytes, media_type: str, name: str, reading: Reading) -> str:
    if len(data) > MAX_RECORD_BYTES:
        raise over_limit(name, f"is over {MAX_RECORD_BYTES >> 20} MB")
    if media_type == "application/pdf":
        return pdf_text(data, name, reading)
    try:
        file = TextFile(Content(io.BufferedReader(io.BytesIO(data))), name, reading)
        if media_type not in _HTML_TYPES:
            return file.read()
        source = file.read()
    except LptError as error:
        raise BrokenPage("undecodable pages", str(error)) from None
    return html_text(source, name)
