"""HTML, PDF, Word and crawls give a page's own text, or say why not."""

import gzip
import random
import sys
import zipfile

import pytest

from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.formats import crawls, word
from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, sentences, write
from tests.corpora.test_limits import rezipped
from tests.corpora.writers import SITES, as_crawl, as_html, as_markdown, as_pdf, as_word, pdf_of, shown

PAGE = [
    ("h1", "The service"),
    *(("p", " ".join(sentences(9, start=9 * number)).capitalize()) for number in range(4)),
    ("h2", "Starting it"),
    ("li", "Log in & wait."),
    ("li", "Press <Enter>."),
    ("pre", "def start():\n    if ready:\n\n        return 1"),
    ("p", "It then runs until you stop it, on the ports that this table lists."),
]
TABLE = [("row", "Name | Port"), ("row", "web | 80")]
PICTURE = "q 500 0 0 700 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID a EI Q\n"
FILES = {
    "a.html": as_html(PAGE).encode(),
    "a.pdf": as_pdf(PAGE),
    "a.docx": as_word(PAGE),
    "a.warc": as_crawl([("200 OK", "text/html", as_html(PAGE).encode())], gzip=False),
}


def what_is_left(path, **settings):
    """The texts, what was skipped, and whether the file may be consumed."""
    reader = DocumentReader(Source([path], **settings))
    reading = reader.new_reading()
    texts = [document.text for task in reader.tasks() for document in reader.read(task, reading)]
    return texts, dict(reading.skipped), not reading.partly_read


@pytest.mark.parametrize("name", FILES)
def test_a_page_comes_back_as_markdown_under_any_name_and_compressed(tmp_path, name):
    assert what_is_left(write(tmp_path / name, FILES[name])) == ([as_markdown(PAGE)], {}, True)
    assert read(write(tmp_path / "download.gz", gzip.compress(FILES[name]))) == [as_markdown(PAGE)]


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("blocks", [PAGE + TABLE, PAGE[:2]], ids=["long", "short"])
def test_a_sites_menus_and_footers_are_left_out(tmp_path, site, blocks):
    assert read(write(tmp_path / "a.html", as_html(blocks, site))) == [as_markdown(blocks)]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<ol start=3><li>a<ul><li>b</ul><li><p>c<p>d</ol>", "3. a\n  - b\n4. c\n\n  d"),
        ("<h2>A<a class=headerlink href=#a>¶</a></h2>b<br>c<!-- d --><p hidden>e", "## A\n\nb\nc"),
        ("<table><tr><td class=linenos><pre>1</pre><td><pre><b>a</b> = 1</pre></table>", "```\na = 1\n```"),
        ("<article><header><h1>A</h1></header>b<aside>c</aside></article><aside>d</aside>", "# A\n\nb\n\nc"),
        ("<main>a<main>b</main></main>c<div role=main>d</div>", "a\n\nb\n\nd"),
        ("<main></main>a<nav>b</nav>", "a"),
        ("<meta charset=windows-1251><p>Привет, мир".encode("cp1251"), "Привет, мир"),
    ],
)
def test_what_html_means_is_kept(tmp_path, html, text):
    assert read(write(tmp_path / "a.htm", html)) == [text]


def test_word_gives_tables_and_the_text_with_its_changes_accepted(tmp_path):
    changes = (
        b"<w:t>It is </w:t></w:r><w:del><w:r><w:delText>old</w:delText></w:r></w:del>"
        b"<w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r><w:ins><w:r><w:t>new</w:t></w:r></w:ins><w:r>"
    )
    content = rezipped(as_word([("p", "X"), *TABLE]), lambda part: part.replace(b"<w:t>X</w:t>", changes))
    assert read(write(tmp_path / "a.docx", content)) == [as_markdown([("p", "It is new"), *TABLE])]


def test_a_pdfs_broken_words_are_mended(tmp_path):
    lines = ["A project is up to date when the pro-", "ject has been made up-", "to-date."]
    page = "".join(shown("H", 10, 700 - 12 * number, line) for number, line in enumerate(lines))
    (text,) = read(write(tmp_path / "a.pdf", pdf_of([page])))
    assert text == "A project is up to date when the project has been made up-to-date."


def test_a_pdfs_bold_headings_inner_lists_and_wrapped_names_are_told(tmp_path):
    sentence = "This sentence is long enough to fill a line, and it ends with the name of"
    lines = [("B", 700, "Images", 72), ("H", 670, sentence, 72), ("C", 658, "a/long/path", 72)]
    lines += [("H", 630, "- Alpine", 72), ("H", 618, "- 3.22", 100), ("H", 606, "- Debian", 72)]
    page = "".join(shown(font, 10, y, text, x) for font, y, text, x in lines)
    (text,) = read(write(tmp_path / "a.pdf", pdf_of([page])))
    assert text == f"# Images\n\n{sentence} a/long/path\n\n- Alpine\n  - 3.22\n- Debian"


def test_a_title_is_kept_with_its_summary_but_without_the_links_below_it(tmp_path):
    links = "<ul><li><a href=#a>Tool</a><li><a href=#b>Second part</a></ul>"
    head = f"<div id=header><h1>Tool</h1><p>A tool</p>{links}</div>"
    page = as_html(PAGE[1:], "bare").replace("<body>", f"<body>{head}<div id=content>")
    assert read(write(tmp_path / "a.html", page)) == [
        as_markdown([("h1", "Tool"), ("p", "A tool"), *PAGE[1:]])
    ]


def test_a_sites_assets_are_skipped_and_never_consumed(tmp_path):
    script, picture = "function go() { return 1 }", b"\x89PNG\r\n\x1a\n" + bytes(99)
    files = {"code/go.js": script, "code/logo.png": picture, "site/a.html": FILES["a.html"]}
    files |= {"site/js/go.js": script, "site/js/go.js.map": '{"version": 3}', "site/sitemap.xml": "<urlset/>"}
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, content in files.items():
            archive.write(write(tmp_path / "docs" / name, content), name)
    texts = [script, as_markdown(PAGE)]
    assert read(*expand(["docs"], tmp_path)) == texts
    assert what_is_left(tmp_path / "all.zip") == (texts, {"pictures and other assets of pages": 4}, False)


def test_a_folder_or_an_archive_may_mix_formats(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, content in {**FILES, "a.md": as_markdown(PAGE), "~$a.docx": b"\5Alice\0\0"}.items():
            archive.write(write(tmp_path / "docs" / name, content), name)
    assert read(*expand(["docs"], tmp_path)) == read(tmp_path / "all.zip") == [as_markdown(PAGE)] * 5


def test_a_crawl_gives_its_pages_without_their_headers(tmp_path):
    responses = [
        (None, "text/plain", "A page\nof two línes".encode()),
        ("404 Not Found", "text/html", b"<p>Gone"),
        ("200 OK", "image/png", b"\x89PNG"),
        ("200 OK", "application/pdf", FILES["a.pdf"]),
    ]
    path = write(tmp_path / "a.warc.wet.gz", as_crawl(responses))
    texts = ["A page\nof two línes", as_markdown(PAGE)]
    assert what_is_left(path) == (texts, {"records of a crawl that are no pages": 2}, False)
    assert read(path, period=2023) == read(path, where={"url": "https://example.org/3"}) == texts[1:]


def test_a_crawlers_log_is_no_page(tmp_path):
    crawl = as_crawl([(None, "text/plain", b"A page"), (None, "text/plain", b"A log")], gzip=False)
    path = write(tmp_path / "a.warc", crawl.replace(b"https://example.org/1", b"metadata://gnu.org/wget.log"))
    assert what_is_left(path) == (["A page"], {}, True)


def large(part):
    return part.replace(b"<w:body>", b"<w:body>" + b" " * (2 << 20))


def deep(part):
    return part.replace(b"<w:body>", b"<w:body>" + b"<w:sdt>" * 5000 + b"</w:sdt>" * 5000)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.pdf", lambda: pdf_of([PICTURE + shown("H", 9, 30, "Scanned by us")] * 2), "is a scanned PDF"),
        ("a.pdf", lambda: pdf_of([shown("H", 9, 30, "Text")], password="secret"), "locked with a password"),
        ("a.pdf", lambda: pdf_of([shown("H", 9, 30, "\1\2\3 \4\5")]), "don't tell its letters"),
        ("a.pdf", lambda: FILES["a.pdf"][:900], "cut off"),
        ("a.pdf", lambda: FILES["a.pdf"].replace(b"stream\nx\x9c", b"stream\nxx", 1), "damaged"),
        ("a.pdf", lambda: pdf_of([" " * 3_000_000]), "unpacks to over 100 times"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(600), "locked with a password, or is an old .doc"),
        ("a.docx", lambda: rezipped(FILES["a.docx"], large), "unpacks to over 2 MB"),
        ("a.docx", lambda: rezipped(FILES["a.docx"], deep), "damaged"),
        ("a.html", lambda: "<div>" * 300 + "deep", "nested over 255 deep"),
        ("a.html", lambda: "<p>a" * 2_600_000, "over 10,000,000 characters"),
        ("a.html", lambda: "<p>" * 1_000_001, "over 1,000,000 tags"),
        ("a.warc", lambda: FILES["a.warc"].replace(b"service", b"longer text"), "WARC file .* damaged"),
        ("a.warc", lambda: FILES["a.warc"].replace(b"\r\n", b"\r"), "WARC file .* damaged"),
        ("a.warc", lambda: FILES["a.warc"][:-100], "WARC file that is cut off"),
        ("a.warc.gz", lambda: gzip.compress(FILES["a.warc"])[:-100], "WARC file that is cut off"),
        ("a.warc.gz", lambda: as_crawl([(None, "text/plain", b"a" * (2 << 20))]), "record 2 .* over 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_gives_no_text_is_named_and_never_consumed(tmp_path, monkeypatch, name, make, message):
    monkeypatch.setattr(word, "MAX_XML_BYTES", 2 << 20)
    monkeypatch.setattr(crawls, "MAX_RECORD_BYTES", 1 << 20)
    path = write(tmp_path / name, make())
    with pytest.raises(LptError, match=f"{name}.*{message}"):
        read(path)
    texts, skipped, may_be_consumed = what_is_left(path, skip_broken=True)
    assert (texts, sum(skipped.values()), may_be_consumed) == ([], 1, False)


def test_a_page_that_lacks_some_text_is_never_consumed(tmp_path):
    text = "A page with text, and enough of it to tell that."
    path = write(tmp_path / "a.pdf", pdf_of([PICTURE + shown("H", 9, 500, text), PICTURE]))
    assert what_is_left(path) == ([text], {"scanned pages in PDFs": 1}, False)
    path = write(tmp_path / "a.html", "<html><body><script>draw()</script></body></html>")
    assert what_is_left(path) == ([], {"pages with no text": 1}, False)


@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_is_read_or_refused_and_nothing_else(tmp_path, name):
    rng = random.Random(0)
    for _ in range(12):
        content = bytearray(FILES[name])
        for _ in range(3):
            content[rng.randrange(len(content))] = rng.randrange(128)
        try:
            assert all(read(write(tmp_path / name, bytes(content))))
        except LptError as error:
            assert name in str(error)


@pytest.mark.parametrize(("name", "module"), [("a.pdf", "pypdf"), ("a.docx", "docx"), ("a.warc", "warcio")])
def test_a_file_that_needs_the_extra_says_how_to_install_it(tmp_path, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(LptError, match=rf"{name} takes .* pip install 'lpt_fairseq\[pages\]'"):
        read(write(tmp_path / name, FILES[name]), skip_broken=True)
