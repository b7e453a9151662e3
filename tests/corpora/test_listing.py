"""Which files a source has, what is passed over, and which files are not read whole."""

import glob
import io
import json
import os
import tarfile
import zipfile
from pathlib import Path

import openpyxl
import pytest

from lpt_fairseq.cli import main
from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.folders import natural
from lpt_fairseq.corpora.source import Listing, Source, expand, listing
from lpt_fairseq.errors import LptError
from tests.corpora.samples import sentences, write
from tests.experiment.workshop import plan_of, write_experiment


def test_all_that_a_folder_holds_is_read_or_passed_over(tmp_path):
    for name in ("a.txt", "licence.csv", ".git/objects/1", "sub/.draft", "set/data.arrow", "set/state.json"):
        write(tmp_path / name, "x")
    os.mkfifo(tmp_path / "pipe")
    links = {"broken": "gone", "self": "self", "copy.txt": "a.txt", "sub/up": "..", "sub/again": ".."}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)

    found = listing(["."], tmp_path)
    assert found.files == (tmp_path / "a.txt", tmp_path / "set/data.arrow")
    assert {str(path.relative_to(tmp_path)) for path in found.passed_over} == {
        *links,
        *("licence.csv", ".git", "sub/.draft", "set/state.json", "pipe"),
    }
    assert found.remark().endswith(" and 5 more.")
    assert listing(["**/*.txt"], tmp_path).files == (tmp_path / "a.txt",)
    assert tmp_path / "licence.csv" not in listing([".", "licence.csv"], tmp_path).passed_over


@pytest.mark.parametrize(
    "pattern",
    ["*", "**", "**/*.txt", "a/**", "*/", "*/p?.txt", "**/b/**/*", ".*", "a/../*.txt", "*/b/p1.txt"],
)
def test_globs_give_what_the_standard_library_gives(tmp_path, pattern):
    for name in (
        "p10.txt",
        "p2.txt",
        "a.txt",
        "a/p3.txt",
        "a/b/p1.txt",
        "a/b/c/x.csv",
        "a1/p4.txt",
        ".h/p.txt",
    ):
        write(tmp_path / name, "x")
    (tmp_path / "Link").symlink_to("a/b")

    def matches(pattern, base):
        return sorted(
            (base / name for name in glob.glob(pattern, root_dir=base, recursive=True)), key=natural
        )

    expected = {}
    for match in matches(pattern, tmp_path):
        for file in filter(Path.is_file, [match, *matches("**", match)]):
            expected.setdefault(file.resolve(), file)
    assert expand([pattern], tmp_path) == tuple(expected.values())


def test_an_empty_folder_is_an_empty_listing_and_a_missing_one_an_error(tmp_path):
    (tmp_path / "inbox").mkdir()
    for pattern in ("inbox", "inbox/*.txt", "inbox/**/*.txt"):
        assert listing([pattern], tmp_path) == Listing((), {})
        with pytest.raises(LptError, match="inbox"):
            expand([pattern], tmp_path)
    for pattern in ("inbx", "inbx/*.txt", "inbox/a.txt"):
        with pytest.raises(LptError, match="There is no file"):
            listing([pattern], tmp_path)


@pytest.mark.parametrize("pattern", ["inbox", "inbox/*", "inbox/**/*.txt"])
def test_an_unreadable_folder_is_an_error(tmp_path, monkeypatch, pattern):
    write(tmp_path / "inbox/a.txt", "x")
    write(tmp_path / "inbox/emea/b.txt", "x")
    listdir = os.listdir

    def refusing(folder):  # permissions would not stop root
        if Path(folder).name == "emea":
            raise PermissionError(13, "Permission denied", str(folder))
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", refusing)
    with pytest.raises(LptError, match=r"Can't read .*emea: Permission denied"):
        listing([pattern], tmp_path)


def test_prepare_names_what_it_passes_over(tmp_path, byte_bpe, capsys):
    write(tmp_path / "inbox/a.txt", sentences(30))
    write(tmp_path / "inbox/licence.csv", ["text", *sentences(30, 30)])
    main(f"prepare {tmp_path}/inbox --stream {tmp_path}/s --step a --model {byte_bpe} --workers 1".split())
    assert "licence.csv (named like a readme or licence)" in capsys.readouterr().out


def partly_read(*paths, **settings):
    reader = DocumentReader(Source(paths, **settings))
    total = reader.new_reading()
    for task in reader.tasks():
        reading = reader.new_reading()
        list(reader.read(task, reading))
        total.include(reading)
    return {Path(path).name for path in total.partly_read}


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "Some text.\n")
    return content.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([row])
    book.save(content)
    return content.getvalue()


ROW = {"text": "Some text.", "lang": "en", "date": "2020-01-31"}
CELLS = ["text", "Some text."]


@pytest.mark.parametrize(
    ("extension", "whole", "partial", "settings"),
    [
        ("jsonl", [ROW, ROW, "", {"text": " "}], [ROW, ROW | {"text": "", "body": "Lost."}], {}),
        ("jsonl", [ROW], [ROW, ROW | {"lang": "de"}], {"where": {"lang": "en"}}),
        ("jsonl", [ROW], [ROW, ROW | {"date": "2021-01-31"}], {"period": 2020}),
        ("jsonl", [ROW], [ROW, ROW | {"date": None}], {"period": 2020}),
        ("jsonl", [ROW], [ROW, "{broken"], {"skip_broken": True}),
        ("json", [{"data": [ROW], "page": 1}], [{"data": [ROW], "rows": [ROW]}], {}),
        ("txt", ["RT @a: all of it"], ["RT @a: the start…"], {"clean": "tweets"}),
        ("txt", ["Some text."], b"%PDF-1.4\n\0\1\2" * 50, {"skip_broken": True}),
        ("csv", "id,text\n1,A b\n,\nid,text\n", "A title\n\nid,text\n1,A b\n2,C d\n", {}),
        ("zip", zipped("a.txt", "__MACOSX/._a.txt", ".DS_Store"), zipped("a.txt", "licence.txt"), {}),
        ("xlsx", workbook(a=CELLS, b=[]), workbook(a=CELLS, b=CELLS), {"sheet": "a"}),
        ("xml", "<r>\n<d>A b</d>\n</r>", "<r><d>A b</d><e>C d</e></r>", {"element": "d"}),
    ],
    ids=lambda value: value if value in ("jsonl", "json", "txt", "csv", "zip", "xlsx", "xml") else "",
)
def test_a_file_of_which_anything_is_left_is_partly_read(tmp_path, extension, whole, partial, settings):
    contents = {"a": whole, "b": partial, "c": whole}
    paths = [write(tmp_path / f"{name}.{extension}", content) for name, content in contents.items()]
    assert partly_read(*paths, **settings) == {f"b.{extension}"}


def test_shards_of_papers_that_give_no_documents_are_partly_read(tmp_path):
    paper = {"paper_id": "1", "mag_field_of_study": ["Biology"], "abstract": "An abstract."}
    parse = {"paper_id": "1", "body_text": [{"text": "A body."}]}
    metadata, parses = tmp_path / "metadata_0.jsonl", tmp_path / "pdf_parses_0.jsonl"
    assert partly_read(write(metadata, [paper]), write(parses, [parse])) == set()
    assert partly_read(metadata, parses, text_field="abstract") == {parses.name}
    write(metadata, [paper, paper | {"paper_id": "2"}])
    write(parses, [parse, parse | {"paper_id": "3"}])
    assert partly_read(metadata, parses) == {metadata.name, parses.name}


def test_joined_tar_archives_are_not_read_as_the_first_alone(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(write(tmp_path / "a.jsonl", json.dumps(ROW)), "a.jsonl")
    joined = write(tmp_path / "b.tar", (tmp_path / "a.tar").read_bytes() * 2)
    with pytest.raises(LptError, match="goes on after its end"):
        partly_read(joined)


def test_a_runs_preview_names_what_it_passes_over(tmp_path):
    file = write_experiment(tmp_path)
    write(tmp_path / "inbox/a.txt", sentences(30))
    write(tmp_path / "inbox/README.md", "About these files.")
    plan = plan_of(file, "stream.0.files=[inbox]")
    lines = [line for job in plan.jobs.values() for line in job.preview()]
    assert sum("README.md (named like a readme or licence)" in line for line in lines) == 1
