"""A step trains on what has changed in its pages, and never on what judges any step."""

import itertools
import random

import pytest

from lpt_fairseq.cli import main
from lpt_fairseq.corpora import split
from lpt_fairseq.corpora.outline import Outline
from lpt_fairseq.corpora.prepare import NothingNew, prepare_step
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.files import remove
from tests.corpora.samples import WORDS, texts, write
from tests.corpora.writers import as_html, as_markdown, as_pdf, as_word

WRITERS = {"md": as_markdown, "html": as_html, "pdf": as_pdf, "docx": as_word}


class Manual:
    """Pages of blocks. Each sentence, heading and line of code has a mark of its own, such as `x12y`."""

    def __init__(self, seed, pages=8):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.pages = [self.page() for _ in range(pages)]

    def mark(self):
        return f"x{next(self.numbers)}y"

    def sentence(self):
        words = [*self.rng.choices(WORDS, k=12), self.mark()]
        return "So " + " ".join(self.rng.sample(words, len(words))) + "."

    def paragraph(self):
        return "p", " ".join(self.sentence() for _ in range(self.rng.choice([1, 2, 4, 5])))

    def code(self):
        return "pre", f"def {self.mark()}():\n    return {self.mark()} >= 1"

    def section(self):
        makers = [self.paragraph, self.paragraph, self.code, self.paragraph]
        return [("h2", f"On {self.mark()}"), *(make() for make in makers)]

    def page(self):
        return [("h1", f"Page {self.mark()}"), *self.section(), *self.section()]

    def edit(self):
        page = self.rng.choice(self.pages)
        place = self.rng.choice([place for place, (kind, _) in enumerate(page) if kind == "p"])
        text, paragraphs = page[place][1], [content for kind, content in page if kind == "p"]
        rewritten = text.replace(self.rng.choice(text.split(". ")).rstrip("."), self.sentence()[:-1])
        page[place : place + 1] = self.rng.choice(
            [
                [("p", rewritten)],
                [("p", f"{text} {self.sentence()}")],
                [("p", text), self.paragraph()],
                [("p", text), self.code()],
                [("p", part.rstrip(".") + ".") for part in text.split(". ", 1)] + [self.paragraph()],
                [self.paragraph(), ("p", f"{text} {self.rng.choice(paragraphs)}")],
                self.section(),
            ]
        )

    def files(self, format="md"):
        """Named and wrapped anew each time."""
        options = {"width": self.rng.randint(40, 200)} if format == "md" else {}
        return {f"{self.rng.random()}.{format}": WRITERS[format](page, **options) for page in self.pages}


def marks(texts):
    return {word.strip(".():") for text in texts for word in text.split() if word[0] == "x"}


@pytest.fixture
def next_step(tmp_path, byte_bpe):
    """Adds a step, and gives its training texts, its validation set and its counts. Only hashes are kept."""
    steps = []

    def next_step(files, **settings):
        name = f"s{len(steps)}"
        paths = [write(tmp_path / "pages" / file, content) for file, content in files.items()]
        step = prepare_step(Source(paths, **settings), tmp_path / name, name, byte_bpe, steps, workers=1)
        result = texts(step, "train"), texts(step, "valid"), step.info.get("pages")
        for path in [tmp_path / "pages", *step.folder.glob("*.bin"), *step.folder.glob("*.idx")]:
            remove(path)
        steps.append(step)
        return result

    return next_step


@pytest.mark.parametrize("seed", range(5))
def test_all_that_is_new_is_trained_on_or_judges_and_nothing_is_both(next_step, seed):
    manual, trained, judging = Manual(seed), set(), set()
    for number in range(4):
        format = manual.rng.choice(["md", "md", "html", "pdf"])
        training, validation, _ = next_step(manual.files(format))
        trained |= marks(training)
        judging |= marks(validation)
        assert validation and not trained & judging
        assert marks(map(as_markdown, manual.pages)) <= trained | judging
        if number:
            assert sum(map(len, training)) < 0.6 * sum(len(as_markdown(page)) for page in manual.pages)
        for _ in range(14):
            manual.edit()
        manual.pages.append(manual.page())


@pytest.mark.parametrize("surveyed", [10, 1000])
def test_every_page_is_learned_with_its_code_and_the_judges_are_spread(next_step, monkeypatch, surveyed):
    monkeypatch.setattr(split, "SURVEYED_PAGES", surveyed)
    monkeypatch.setattr(split, "SURVEYED_BYTES", 0)
    manual = Manual(0, pages=40)
    training, validation, counts = next_step(manual.files())
    assert counts == {"new": 40, "edited": 0, "unchanged": 0}
    assert len(validation) == 20
    giving = 0
    for page, text in zip(manual.pages, training, strict=True):
        assert all(content in text for kind, content in page if kind != "p")
        assert 2 * len(text) > len(as_markdown(page))
        giving += bool(marks([as_markdown(page)]) & marks(validation))
    assert giving == min(surveyed, 20)


def test_a_page_of_one_paragraph_is_learned_too(next_step):
    manual = Manual(0, pages=0)
    manual.pages = [
        [("h1", "A note"), ("p", " ".join(manual.sentence() for _ in range(5)))] for _ in range(40)
    ]
    training, validation, _ = next_step(manual.files())
    assert (len(training), len(validation)) == (40, 10)
    assert marks(training) == marks(map(as_markdown, manual.pages)) - marks(validation)


def test_a_page_of_very_many_lines_is_cut_coarsely():
    text = "a\n" * 300_000
    outline = Outline(text)
    assert len(outline.fragments) < 2000
    assert "".join(text[block.start : block.end] for block in outline.blocks) == text


@pytest.mark.parametrize(("first", "second"), [("md", "md"), ("md", "html"), ("md", "pdf"), ("pdf", "docx")])
def test_a_renamed_reflowed_or_converted_page_is_not_new(next_step, first, second):
    manual = Manual(1, pages=3)
    files = manual.files(first)
    if first == "md":  # with links, whose targets no other format shows
        files = {name: text.replace(" oxide ", " [oxide](other.md#part) ") for name, text in files.items()}
    next_step(files)
    if second == "md":
        again = {f"new-{name}": text.replace(" the ", " the\n") for name, text in files.items()}
    else:
        again = manual.files(second)
    with pytest.raises(NothingNew):
        next_step(again)


def test_what_a_site_shows_of_markdowns_titles_tags_and_links_is_not_new(next_step):
    manual = Manual(1, pages=3)
    manual.pages.append([("h1", "Contents"), ("li", "[Only](a.md) short lines")])
    files = manual.files()
    files[next(iter(files))] += (
        '\n\n```toml title="uv.toml"\na = 1\n```\n\n<!-- lint: off -->\n- An item\n\n<p><i>A caption</i></p>'
    )
    next_step(files)
    manual.pages[-1][-1] = "li", "Only short lines"
    manual.pages[0] += [("p", "uv.toml"), ("pre", "a = 1"), ("li", "An item"), ("p", "A caption")]
    with pytest.raises(NothingNew):
        next_step(manual.files("html"))


def test_an_edit_comes_with_its_headings_even_if_only_a_sign_has_changed(next_step):
    manual = Manual(2)
    next_step(manual.files())
    title, *_, heading, _, before, (_, code), after = page = manual.pages[0]
    before, after = [page.pop(page.index(block)) for block in (before, after)]
    page[-1] = "pre", code.replace(">=", "<=")
    page[-2:-1] = [("p", " ".join(manual.sentence() for _ in range(4)))]
    manual.pages += [manual.page(), manual.page()]
    training, validation, counts = next_step(manual.files())
    assert counts == {"new": 2, "edited": 1, "unchanged": 7}
    new = [block for block in page[-2:] if marks([block[1]]).isdisjoint(marks(validation))]
    assert training[0].split() == as_markdown([title, heading, *new]).split()


def test_a_judge_with_one_word_changed_goes_on_judging(next_step):
    manual = Manual(3)
    files = manual.files()
    _, validation, _ = next_step(files)
    edited = [text.replace(" ", " also ", 1) for text in validation]
    for old, new in zip(validation, edited, strict=True):
        files = {name: text.replace(old, new) for name, text in files.items()}
    training, validation, _ = next_step({**files, "new.md": as_markdown(manual.page())})
    assert set(edited) <= set(validation)
    assert marks(training).isdisjoint(marks(edited))


def test_pages_know_the_lines_that_were_documents_of_their_own(next_step):
    """As in a run whose first steps were read with `format: lines`."""
    manual = Manual(4)
    trained, judging, _ = next_step(
        {f"{n}.md": as_markdown(p, 90) for n, p in enumerate(manual.pages)}, format="lines"
    )
    manual.pages += [manual.page() for _ in range(3)]
    training, validation, _ = next_step({f"{n}.md": as_markdown(p, 90) for n, p in enumerate(manual.pages)})
    assert marks(validation).isdisjoint(marks(trained))
    assert marks(training).isdisjoint(marks(line for line in judging if len(line) > 45))


def test_pages_can_be_visited_again_on_request(next_step):
    files = Manual(5).files()
    first, judges, _ = next_step(files)
    second, judges_now, _ = next_step(files, allow_repeats=True)
    assert second == first and set(judges_now) <= set(judges)


@pytest.mark.parametrize("seed", range(10))
def test_an_outline_loses_no_character(seed):
    lines = ["", "", " ", "# A", "B", "====", "```", "  ```py", "~~~", "- c. d", "e。f", "g " * 1500, "| h |"]
    text = "\n".join(["Start", *random.Random(seed).choices(lines, k=60), "End"])
    blocks = Outline(text).blocks
    assert "".join(text[part.start : part.end] for block in blocks for part in block.sentences) == text


def test_the_summary_counts_the_pages(tmp_path, byte_bpe, capsys):
    manual = Manual(6)
    for step in "ab":
        for number, page in enumerate(manual.pages):
            write(tmp_path / f"docs/{number}.md", as_markdown(page))
        words = ["--stream", tmp_path / "s", "--step", step, "--model", byte_bpe, "--workers", 1]
        assert main(list(map(str, ["prepare", tmp_path / "docs", *words]))) == 0
        manual.pages[0] += manual.section()
        manual.pages.append(manual.page())
    assert "b has 9 pages: 1 new, 1 edited, 7 unchanged" in capsys.readouterr().out
