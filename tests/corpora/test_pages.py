"""A page is one document, and a file with a document on each line is not a page."""

import gzip
import random
import textwrap
import zipfile

import pytest

from lpt_fairseq.corpora.documents import DocumentReader, documents
from lpt_fairseq.corpora.formats.recognising import records_in
from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, sentences, texts, write

SENTENCES = [sentence.capitalize() for sentence in sentences(120)]
PARAGRAPHS = [" ".join(SENTENCES[start : start + 6]) for start in range(0, 120, 6)]
MARKDOWN = "# Service {0}\n\nIt is restarted every night.\n\n```yaml\nservice_{0}:\n  enabled: true\n```"
PAGES = {
    "markdown": MARKDOWN.format(1),
    "rst": "Title\n=====\n\nA first paragraph.\n\nAnother one.",
    "code": "    def one():\n        return 1\n\n    def two():\n        return 1",
    "script": "#!/bin/sh\necho one\necho one",
    "paragraphs": "\n\n".join(textwrap.fill(paragraph, 72) for paragraph in PARAGRAPHS),
    "unbroken": textwrap.fill(" ".join(PARAGRAPHS), 60),
    "short": textwrap.fill(PARAGRAPHS[0], 100),
}


def made_up_line(number):
    rng = random.Random(number)
    return " ".join("".join(rng.choices("abcdefgh", k=4)) for _ in range(20))


LINES = {
    "sentences": SENTENCES,
    "titles": [sentence.rstrip(".") for sentence in SENTENCES],
    "lowercase": [sentence.lower().rstrip(".") for sentence in SENTENCES],
    "paragraphs": PARAGRAPHS,
    "equal lengths": [made_up_line(number) for number in range(60)],
    "cut to one length": [paragraph[:80].strip() for paragraph in PARAGRAPHS],
    "clauses": [sentence.lower().replace(".", ";") for sentence in SENTENCES],
    "tweets": [f"#tag{number} so good. @you {'really ' * (number % 15)}agree" for number in range(60)],
}


@pytest.mark.parametrize("kind", PAGES)
def test_a_page_is_told_by_its_content_however_it_is_saved(tmp_path, kind):
    page = PAGES[kind]
    assert read(write(tmp_path / "page", page + "\n")) == [page]
    assert read(write(tmp_path / "a.txt", page.replace("\n", "\r\n").encode("utf-16"))) == [page]
    assert read(write(tmp_path / "a.txt.gz", gzip.compress(f"\n\n{page}\n\n".encode()))) == [page]


@pytest.mark.parametrize("kind", LINES)
@pytest.mark.parametrize("between", ["\n", "\n\n", "\n "])
def test_a_file_of_documents_is_read_by_line(tmp_path, kind, between):
    for lines in (LINES[kind], LINES[kind][:3]):
        assert read(write(tmp_path / "a.txt", between.join(["", *lines]))) == lines


def test_a_file_named_as_a_page_is_one_whatever_it_holds(tmp_path):
    pages = {
        "html.md": "<!DOCTYPE html>\n<html>is how a page starts</html>",
        "tags.md": "<div><b>Note</b></div>\n" * 20 + "End",
        "json.MD": '{"text": "a request"}\n{"text": "its answer"}',
        "table.rst": "id,text\n1,A b\n2,C d",
        "numbers.py": "1234567890\n" * 30 + "0",
    }
    with zipfile.ZipFile(tmp_path / "manual.zip", "w") as archive:
        for name, page in pages.items():
            archive.writestr(f"docs/{name}", page)
        archive.writestr("docs/news.txt", "\n".join(SENTENCES))
    assert read(tmp_path / "manual.zip") == [*pages.values(), *SENTENCES]


def test_where_both_readings_are_likely_the_format_is_asked_for(tmp_path):
    lines = [f"    {line}" if number % 6 == 5 else line for number, line in enumerate(SENTENCES)]
    path = write(tmp_path / "a.txt", lines)
    with pytest.raises(LptError, match=r"a\.txt may be one .* Set format to files .* or to lines"):
        DocumentReader(Source([path], skip_broken=True))
    assert read(path, format="files") == ["\n".join(lines)]
    assert read(path, format="lines") == SENTENCES
    assert list(documents(Source([path]), vets=False)) == SENTENCES  # a finished step is not asked again


def test_texts_to_be_labelled_are_read_by_line(tmp_path):
    records = records_in(write(tmp_path / "a.md", "# One\n\n    Two\n"))
    assert [record.get("text") for record in records] == ["# One", "    Two"]


def test_a_step_holds_a_folders_pages_as_they_were_written(tmp_path, byte_bpe):
    pages = [MARKDOWN.format(number) for number in range(20)] + [PAGES["code"]]
    for number, page in enumerate(pages):
        write(tmp_path / f"docs/{number}.md", page + "\n")
    step = prepare_step(Source(expand(["docs"], tmp_path)), tmp_path / "stream", "a", byte_bpe, workers=1)
    assert sorted(texts(step)) == sorted(pages)


@pytest.mark.parametrize("separator", ["<|endoftext|>", " </s> ", "<|end_of_text|>"])
def test_a_separator_line_ends_a_document_but_not_in_a_page_or_inside_a_line(tmp_path, separator):
    stories = ["\n".join(SENTENCES[:3]), f"{SENTENCES[3]}\n\nIt ends in {separator.strip()} here.", "Last"]
    text = f"{separator}\n" + f"\n{separator}\n\n".join(stories)
    for line_end in ("\n", "\r\n", "\r"):
        assert read(write(tmp_path / "a.txt", text.replace("\n", line_end))) == stories
    assert read(write(tmp_path / "a.md", text)) == [text]
