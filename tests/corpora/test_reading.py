"""Files as people save them give the same documents as clean ones, or a message with the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.formats import archives, json_values
from lpt_fairseq.corpora.formats.record import MAX_CHARACTERS
from lpt_fairseq.corpora.formats.text import HEAD_BYTES, zstd
from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, sentences, write

TEXTS = ["Café au lait, très bon", 'She said "no"; he left', "It’s 5 €"]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


CLEAN = {
    "txt": "\n".join(TEXTS) + "\n",
    "jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "json": json.dumps(ROWS, ensure_ascii=False, indent=1),
    "csv": table([("id", "text"), *enumerate(TEXTS)]),
    "tsv": table([("id", "text"), *enumerate(TEXTS)], delimiter="\t"),
}


@pytest.mark.parametrize("extension", CLEAN)
def test_encodings_line_ends_and_compression_change_nothing(tmp_path, extension):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for end in ("\n", "\r\n", "\r", "\n\n"):
            content = CLEAN[extension].replace("\n", end).encode(encoding)
            assert read(write(tmp_path / f"a.{extension}", content)) == TEXTS, (encoding, end)
    for suffix, compress in COMPRESSORS.items():
        content = CLEAN[extension].encode()
        path = write(
            tmp_path / f"A.{extension}.{suffix}".upper(), compress(content[:9]) + compress(content[9:])
        )
        assert read(path) == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        table([("id", "text"), *enumerate(TEXTS)], delimiter=";"),
        table([("ID ", " Text"), *enumerate(TEXTS)], quoting=csv.QUOTE_ALL),
        "sep=|\n" + table([("id", "text"), *enumerate(TEXTS)], delimiter="|"),
        "Export of May, final\n\n" + CLEAN["csv"] + ",\n,\n",
        "Our notes,\nMade by,us\n" + CLEAN["csv"].replace("\n1", "\nid,text\n1"),
        "A title\n" + table([("", "review"), *enumerate(TEXTS)]),
        "text\nCafé au lait, très bon\n" + table([[text] for text in TEXTS[1:]]),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, content):
    assert read(write(tmp_path / "a.csv", content)) == TEXTS


def test_whatever_csv_writes_is_read_back(tmp_path):
    for seed in range(200):
        chance = random.Random(seed)
        cells = ["a" + "".join(chance.choices('b ,;|"\n\u2028é', k=8)) + "z" for _ in range(1 + seed % 5)]
        rows = [("id", "text"), *enumerate(cells)]
        content = table(rows, delimiter=chance.choice(",;\t|"))
        assert read(write(tmp_path / "a.csv", content)) == cells, content


def test_quotes_in_an_unquoted_tsv_are_text(tmp_path):
    texts = ['"Hello', 'world"', '"No" she said']
    assert read(write(tmp_path / "a.tsv", ["id\ttext", *(f"1\t{text}" for text in texts)])) == texts


def test_text_by_line_block_or_file(tmp_path):
    path = write(tmp_path / "a.txt", "one\r\ntwo\r\n \r\n\r\nthree")
    assert read(path) == ["one", "two", "three"]
    assert read(path, format="blocks") == ["one\ntwo", "three"]
    assert read(path, format="files") == ["one\ntwo\n \n\nthree"]


def test_odd_characters_neither_split_a_document_nor_crash(tmp_path):
    text, expected = "a\u2028b\0c\x0cd\x85e\ud83df", ["a\u2028b\0c\x0cd\x85e\ufffdf"]
    assert read(write(tmp_path / "a.jsonl", [{"text": text}])) == expected
    for encoding in ("utf-8", "utf-16"):
        for name, content in {"a.txt": text, "a.csv": f"the number of the row,text\n1,{text}"}.items():
            path = write(tmp_path / name, content.encode(encoding, "surrogatepass"))
            assert read(path, encoding=encoding) == expected
    assert read(write(tmp_path / "a.txt", "a\rb\nc\n")) == ["a\nb", "c"]


def test_json_arrays_are_read_across_buffer_ends(tmp_path, monkeypatch):
    rows = [{"text": text, "n": -1.5e3, "ok": False, "e": "😀"} for text in sentences(30)]
    for size in range(1, 40):
        monkeypatch.setattr(json_values, "HEAD_BYTES", size)
        assert read(write(tmp_path / "a.json", json.dumps(rows, indent=size % 2 or None))) == sentences(30)


@pytest.mark.parametrize("value", [TEXTS, {"data": ROWS, "count": 3}, [{"Body": text} for text in TEXTS]])
def test_other_shapes_of_json(tmp_path, value):
    assert read(write(tmp_path / "a.json", json.dumps(value))) == TEXTS


def test_parquet_with_nanosecond_times(tmp_path):
    times = pyarrow.array(
        [1577836800_000000001, 1577836799_000000001, 0], pyarrow.timestamp("ns", "Asia/Tokyo")
    )
    pyarrow.parquet.write_table(pyarrow.table({"date": times, "content": TEXTS}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == TEXTS
    assert read(tmp_path / "a.parquet", period=2020) == TEXTS[:1]


def test_the_text_field_is_asked_for_unless_it_is_obvious(tmp_path):
    path = write(
        tmp_path / "a.jsonl",
        [{"id": "x1", "q": "how so", "a": {"said": ["like this", "or that"]}, "b": "so on"}],
    )
    with pytest.raises(LptError, match=r"Set text_field to one of: 'id', 'q', 'a', 'b'"):
        read(path)
    assert read(path, text_field="A.said") == ["like this\nor that"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": "b\n{"text": "c"}\n', r"a.jsonl, line 2 is not JSON"),
        (
            "a.jsonl",
            '{"text": "a"}\n{"text": {}}\n{"text": "c"}\n',
            r"a.jsonl, line 2: the text is no string",
        ),
        ("a.csv", "id,text\n1,a\n2,b, and more\n3,c\n", r"a.csv, line 3 has 3 fields and the header has 2"),
        ("a.csv", 'id,text\n1,a\n3,c\n2,"b\n', r"a.csv, line 4 has an unmatched quote"),
    ],
)
def test_a_broken_line_is_named_and_skipped_only_on_request(tmp_path, name, content, message):
    path = write(tmp_path / name, content)
    with pytest.raises(LptError, match=message):
        read(path)
    assert read(path, skip_broken=True) == ["a", "c"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"%PDF-1.7", "damaged or not a PDF"),
        ("a.xlsx", b"PK\3\4", "Excel"),
        ("a.csv", "1,Hello there\n2,More of it\n", "Add a header row"),
        ("a.csv", "text,Text\na,b\n", "2 columns named 'text'"),
        ("a.json", '[\n{"text": "a"},\n', "line 3 is where the file is cut off"),
        ("a.parquet", b"PAR1\x15", "cut off"),
        ("a.jsonl", '{"text": ' + "[" * 100_000, "line 1 is nested too deeply: the limit"),
        ("a.json", "[" * 100_000, "line 1 is nested too deeply: the limit"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(LptError, match=message):
        read(write(tmp_path / name, content))


@pytest.mark.parametrize("start", ["", "\x1b[1m", '<meta charset="iso-8859-1">'])
@pytest.mark.parametrize("ascii_bytes", [HEAD_BYTES - 2, HEAD_BYTES - 1, 2 * HEAD_BYTES])
def test_utf8_may_show_only_late_in_a_file(tmp_path, start, ascii_bytes):
    text = (start + "some words " * ascii_bytes)[:ascii_bytes] + "€ for a café"
    assert read(write(tmp_path / "a.txt", text), format="lines") == [text]


def test_one_broken_byte_does_not_make_a_code_page_of_utf8(tmp_path):
    path = write(tmp_path / "a.txt", "Un élève très âgé.\n".encode() + b"b\xff\n")
    with pytest.raises(LptError, match="line 2 has bytes that are not utf-8"):
        read(path)


@pytest.mark.parametrize(("count", "encoding"), [(3, "utf-8"), (9000, None)])
def test_a_line_that_does_not_decode_is_named_and_skipped_only_on_request(tmp_path, count, encoding):
    path = write(tmp_path / "a.txt", "\n".join(sentences(count)).encode() + b"\nb\xff\nlast\n")
    with pytest.raises(LptError, match=f"a.txt, line {count + 1} has bytes that are not utf-8"):
        read(path, encoding=encoding)
    assert read(path, encoding=encoding, skip_broken=True) == [*sentences(count), "last"]


def test_a_named_encoding_is_used(tmp_path):
    assert read(write(tmp_path / "a.txt", "Привет".encode("cp1251")), encoding="cp1251") == ["Привет"]


@pytest.mark.parametrize(
    ("name", "start"), [("a.txt", b""), ("a.json", b'[{"text": "'), ("a.csv", b"n,text\n1,")]
)
def test_a_200_mb_line_is_refused_with_the_limit(tmp_path, name, start):
    path = write(tmp_path / f"{name}.gz", gzip.compress(start) + gzip.compress(b"ab " * 333_334) * 200)
    with pytest.raises(LptError, match=f"line [12]: .* limit of {MAX_CHARACTERS:,} characters"):
        read(path)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_cut_off_compressed_file_is_reported_with_its_line(tmp_path, suffix):
    whole, cut = (COMPRESSORS[suffix](f"{text}\n".encode()) for text in ("one\ntwo", "three"))
    path = write(tmp_path / f"a.txt.{suffix}", whole + cut[:10])
    with pytest.raises(LptError, match=f"a.txt.{suffix} is cut off or damaged at line 3"):
        read(path)
    assert read(path, skip_broken=True) == ["one", "two"]


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


MEMBERS = {f"01/{n}.json.bz2": bz2.compress(json.dumps({"text": f"text {n}"}).encode()) for n in range(20)}


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_archives_give_each_member_once_however_they_are_divided(tmp_path, monkeypatch, name):
    path = write_archive(tmp_path / name, {"README.md": b"no data", "01/._0.json.bz2": b"\0\5", **MEMBERS})
    for size in (100, 512, 1000, 10**6):
        monkeypatch.setattr(archives, "PORTION_BYTES", size)
        assert read(path) == [f"text {n}" for n in range(20)]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_an_archive_cut_anywhere_is_reported(tmp_path, name):
    whole = write_archive(tmp_path / name, MEMBERS).read_bytes()
    ends = [100, 2048, 2100, 2048 + 520, 20 * 1024] if name == "a.tar" else [len(whole) // 2]
    for end in ends:
        with pytest.raises(LptError, match=f"{name}.* is cut off or damaged"):
            read(write(tmp_path / name, whole[:end]))


def test_folders_and_globs_give_each_file_once_in_natural_order(tmp_path):
    base = tmp_path / "my [data]"
    for name in ("p10.txt", "p2.txt", "sub/p1.txt", ".hidden", "README.md"):
        write(base / name, "x")
    assert [path.name for path in expand([".", "p*.txt"], base)] == ["p2.txt", "p10.txt", "p1.txt"]
    with pytest.raises(LptError, match=r"Did you mean 'p2.txt'"):
        expand(["p2.text"], base)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "jsnol"}, "Did you mean 'jsonl'"),
        ({"text_field": "txt"}, "Did you mean 'text'"),
        ({"where": {"idd": 1}}, "Did you mean 'id'"),
        ({"where": "id=1"}, "where must"),
        ({"holdout": 1.5}, "holdout must"),
        ({"holdout": "half"}, "holdout must"),
        ({"period": "May"}, "period must"),
        ({"period": 2020}, "Set date_field"),
        ({"encoding": "klingon"}, "encoding 'klingon' is unknown"),
        ({"skip_broken": "yes"}, "skip_broken must be true or false"),
        ({"text_feild": "text"}, "Did you mean 'text_field'"),
    ],
)
def test_bad_settings_are_found_before_any_work(tmp_path, settings, message):
    with pytest.raises(LptError, match=message):
        DocumentReader(Source([write(tmp_path / "a.jsonl", ROWS)], **settings))
