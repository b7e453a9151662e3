"""One sheet of an .xlsx workbook, as a table. A formula gives the value that was last saved for it."""

import warnings
import zipfile
from collections.abc import Iterator
from datetime import date
from itertools import chain, islice
from typing import Any

from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.formats.tables import SAMPLE_ROWS, Row, table_records
from lpt_fairseq.errors import LptError, nearest

MAX_UNPACKED_BYTES = 1 << 30  # a workbook's strings are all held in memory
MAX_ROWS = 1 << 20  # as in Excel


def read_xlsx(raw: Any, name: str, reading: Reading) -> Iterator[Record]:
    rows = _rows(raw, name, reading)
    head = list(islice(rows, SAMPLE_ROWS))
    width = max((len(row) for _, row in head), default=0)
    padded = ((line, row + [""] * (width - len(row))) for line, row in chain(head, rows))
    yield from table_records(padded, name, reading)


def _rows(raw: Any, name: str, reading: Reading) -> Iterator[tuple[int, Row]]:
    import openpyxl

    try:
        if sum(member.file_size for member in zipfile.ZipFile(raw).infolist()) > MAX_UNPACKED_BYTES:
            raise LptError(
                f"{name} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB, the limit. Save it as CSV."
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it drops
            workbook = openpyxl.load_workbook(raw, read_only=True, data_only=True)
        yield from _filled_rows(_chosen_sheet(workbook, name, reading), name, reading)
    except LptError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        message = f"{name} is cut off, damaged or not an Excel workbook ({error!r:.80}). Save it again."
        reading.broken("cut-off files", message)


def _chosen_sheet(workbook: Any, name: str, reading: Reading) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    filled = [title for title, sheet in sheets.items() if next(_filled_rows(sheet, name, reading), None)]
    wanted = reading.sheet
    if wanted is None:
        if len(filled) > 1:
            raise LptError(f"Which sheet of {name} is to be read? Set sheet to one of: {', '.join(filled)}.")
        wanted = (filled or list(sheets))[0]
    if wanted not in sheets:
        raise LptError(
            f"{name} has no sheet {wanted!r}.{nearest(wanted, sheets)} It has: {', '.join(sheets)}."
        )
    if set(filled) - {wanted}:
        reading.leave_unread("other sheets")
    return sheets[wanted]


def _filled_rows(sheet: Any, name: str, reading: Reading) -> Iterator[tuple[int, Row]]:
    """A cell that shows an error, such as #N/A, is empty."""
    sheet.reset_dimensions()  # some programs state them wrongly
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if line > MAX_ROWS:
            raise LptError(f"{name} has a row beyond {MAX_ROWS:,}, Excel's last. Save it again, or as CSV.")
        row = [""] * len(cells)
        for column, cell in enumerate(cells):
            if cell.data_type == "e":
                reading.leave_unread("cells that show an error")
            elif cell.value is not None:
                row[column] = _as_text(cell.value)
        if "".join(row).strip():
            yield line, row


def _as_text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bool):
        return str(value).lower()
    return unescape(str(value))
