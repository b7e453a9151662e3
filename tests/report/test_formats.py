import io
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from lpt_fairseq.report.contents import contents
from lpt_fairseq.report.records import read_records, write_records
from lpt_fairseq.report.terminal import print_report
from lpt_fairseq.report.write import write_report
from lpt_fairseq.runs.records import Missing, Variant
from tests.report.runs import PAPERS, methods, paper_run, printed, random_run, task

STEPS = ["<script>", "$x$", "=1+1"]
METHODS = ["[bold]", "_a|b_*&%#\\"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def odd_run(tmp_path_factory):
    """A run in which every name is code in some format."""
    run = tmp_path_factory.mktemp("run")
    tasks = [task("[/red]", STEPS[0], STEPS, note="<b>\x1b[2J", test_size=9)]
    records = random_run([Variant("../$y$", STEPS, methods("base", *METHODS), downstream=tasks)])
    summary = replace(records.summary, title="<script>", missing=[Missing("<script>", "failed")])
    write_records(run, replace(records, summary=summary))
    write_report(run)
    return run


def test_the_papers_table_fits_80_columns_in_one_piece(tmp_path):
    rows = [line.split() for line in printed(tmp_path, paper_run()).splitlines()]
    assert ["naive", "1.210*", "1.548", "1.359", "1.604*", "1.853", "1.355*", "0.199"] in rows


@pytest.mark.parametrize("width", [50, 80, 200])
def test_a_narrow_terminal_loses_no_number(tmp_path, width):
    tasks = [task(f"任务{number}", PAPERS[number // 2]) for number in range(6)]
    variant = Variant("", PAPERS, methods("base", "naive", "contrastive_kd"), downstream=tasks)
    records = random_run([variant], pretrain_seeds=[1, 2])
    output = printed(tmp_path, records, width)
    assert max(map(len, output.splitlines())) <= width
    cells = [
        cell for table in contents(records).sections[0].tables for _, row in table.lines() for cell in row
    ]
    expected = [f"{cell.text}±{cell.deviation}" for cell in cells if cell.deviation]
    assert sorted(re.findall(r"-?[\d.]+±[\d.]+", output)) == sorted(expected)


def test_names_stay_text_in_the_terminal(odd_run, tmp_path):
    output = printed(tmp_path, read_records(odd_run))
    assert all(name in output for name in [*STEPS, *METHODS, "[/red]", r"<b>\x1b[2J"])
    assert "\x1b" not in output


def test_an_ascii_terminal_gets_the_tables_too(odd_run):
    file = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_report(odd_run, Console(file=file))
    assert b"forgetting" in file.buffer.getvalue()


def test_names_stay_text_in_markdown(odd_run):
    source = (odd_run / "report.md").read_text(encoding="utf-8")
    page = Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))
    assert all(name in page.text for name in [*STEPS, *METHODS])
    assert "table" in page.tags
    assert not page.tags & {"script", "b", "em", "s", "a"}
    assert "$x$" not in source, "GitHub would set it as mathematics"


def test_the_page_is_self_contained_and_names_stay_text_in_it_and_its_plots(odd_run):
    page = Page((odd_run / "report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "link", "b"}
    assert all(name in page.text for name in [*STEPS, *METHODS, "1 failed: <script>"])
    assert len(page.sources) == 4
    for source in page.sources:
        plot = ElementTree.fromstring(b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        labels = {text.strip() for text in plot.itertext()}
        assert labels >= set(METHODS)
        assert labels >= set(STEPS) or "↙ better" in labels


def test_plots_are_image_files_inside_the_run(odd_run):
    pictures = list((odd_run / "plots").glob("*.png"))
    assert len(pictures) == 4
    assert all(picture.read_bytes().startswith(b"\x89PNG") for picture in pictures)


def test_names_are_escaped_in_latex(odd_run):
    source = (odd_run / "report.tex").read_text(encoding="ascii")
    for escaped in [
        r"\$x\$",
        r"\textless{}script\textgreater{}",
        "\n{[}bold{]} &",
        r"{*}\&\%\#\textbackslash{}",
    ]:
        assert escaped in source


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex isn't installed")
def test_the_latex_compiles(odd_run, tmp_path):
    if subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        pytest.skip("booktabs isn't installed")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", odd_run / "report.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_a_run_that_has_not_started_is_reported_without_torch(tmp_path):
    variant = Variant("", PAPERS, methods("base", "er"), downstream=[task("t", PAPERS[0], baseline={})])
    write_records(tmp_path, replace(random_run([variant]), results=[], costs=[], curves=[]))
    script = f"""
import sys, pathlib
from lpt_fairseq.report import terminal, write
run = pathlib.Path({str(tmp_path)!r})
terminal.print_report(run), write.write_report(run)
assert not sys.modules.keys() & {{"torch", "fairseq"}}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "?: not done yet" in done.stdout
    assert "not done yet" in (tmp_path / "report.html").read_text(encoding="utf-8")
