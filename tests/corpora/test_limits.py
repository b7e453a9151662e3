"""A small file can't take much memory or time, and a large one is not held whole."""

import io
import os
import tracemalloc
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from lpt_fairseq.corpora.formats.recognising import records_in
from lpt_fairseq.corpora.formats.record import Reading
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, write
from tests.corpora.test_formats import as_workbook


def rezipped(content, change):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)))
    return out.getvalue()


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_parquet_is_held_a_row_group_at_a_time(tmp_path):
    path = tmp_path / "a.parquet"
    table = pyarrow.table({"text": [os.urandom(250).hex() for _ in range(10_000)]})
    pyarrow.parquet.write_table(table, path, row_group_size=250)
    before = pyarrow.total_allocated_bytes()
    in_arrow = []
    in_python = peak_bytes(
        lambda: in_arrow.extend(
            pyarrow.total_allocated_bytes() for row in records_in(path) if row.line % 99 == 0
        )
    )
    assert in_python + max(in_arrow) - before < path.stat().st_size / 2


def test_a_cell_with_an_error_is_empty_and_its_workbook_is_not_read_whole(tmp_path):
    rows = [{"text": "a film", "label": "#N/A"}, {"text": "#NAME?", "label": "poor"}]
    reading = Reading()
    records = records_in(write(tmp_path / "a.xlsx", as_workbook(rows)), reading=reading)
    assert [tuple(record.fields.values()) for record in records] == [("a film", ""), ("", "poor")]
    assert list(reading.partly_read.values()) == ["cells that show an error"]


def test_a_row_beyond_excels_last_is_refused(tmp_path):
    content = rezipped(as_workbook([{"text": "a"}]), lambda part: part.replace(b'r="2"', b'r="2000000000"'))
    with pytest.raises(LptError, match=r"a\.xlsx has a row beyond 1,048,576"):
        read(write(tmp_path / "a.xlsx", content))


def test_deep_xml_is_not_held_once_for_each_level(tmp_path):
    words = "word " * 200_000
    opening = "".join(f"<s{level}>a " for level in range(190))
    closing = "".join(f"</s{level}>" for level in reversed(range(190)))
    path = write(tmp_path / "a.xml", f"<all><doc>a {opening}<lang>en</lang>{words}{closing}</doc></all>")
    texts = []
    peak = peak_bytes(lambda: texts.extend(read(path, element="doc", where={"lang": "en"})))
    assert texts == ["a " * 191 + "en" + words.strip()]
    assert peak < 80 * len(words)
