"""English prose from Python's own manual and from packages' docstrings."""

from __future__ import annotations

import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from lpt_fairseq.errors import LptError

# Reading the source this way takes a fraction of a second, where parsing or importing takes ten.
TRIPLE_QUOTED = re.compile(r'"""(.*?)"""', re.DOTALL)
UNDERLINED_HEADING = re.compile(r"^.*\n *[-=*~]{3,} *$", re.MULTILINE)
MARKUP = re.compile(r":[a-z]+:(?=`)|[`*]")
WORD = re.compile(r"""[("]?[A-Za-z][a-z'’-]*[)".,:;]*""")
MIN_WORDS = 6
MIN_WORD_SHARE = 0.65  # below this, a paragraph is code or a formula


@dataclass(frozen=True)
class Passage:
    topic: str  # the module or subpackage, or the manual's topic
    text: str


def python_prose() -> list[Passage]:
    """The manual that `help()` shows, and the standard library's docstrings."""
    from pydoc_data.topics import topics

    # The manual has few topics, and long ones, so each of its paragraphs is a passage.
    manual = []
    for topic, text in topics.items():
        for block in text.split("\n\n"):
            manual.append((topic, block))
    library = Path(sysconfig.get_path("stdlib"))
    modules = [path for path in library.iterdir() if path.stem in sys.stdlib_module_names]
    return _passages([*manual, *_docstrings(modules)])


def package_prose(package: str) -> list[Passage]:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise LptError(f"The demo reads the docstrings of {package}. Install that package.")
    return _passages(_docstrings(Path(spec.origin).parent.iterdir()))


def _docstrings(modules: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """(topic, docstring) pairs from modules and packages, less their tests."""
    for module in sorted(modules):
        files = sorted(module.rglob("*.py")) if module.is_dir() else [module]
        for file in files:
            is_test = "test" in str(file.relative_to(module.parent))
            if file.suffix != ".py" or is_test:
                continue
            source = file.read_text(encoding="utf-8", errors="replace")
            for docstring in TRIPLE_QUOTED.findall(source):
                yield module.stem, docstring


def _passages(texts: Iterable[tuple[str, str]]) -> list[Passage]:
    """A passage for each (topic, text) pair that holds new prose.

    Each paragraph is kept once: manuals repeat themselves, and a copy would leak into validation.
    """
    by_text: dict[str, Passage] = {}
    seen = set()
    for topic, text in texts:
        new_paragraphs = []
        for paragraph in paragraphs(text):
            letters = re.sub(r"[^a-z]", "", paragraph.lower())
            if letters not in seen:
                seen.add(letters)
                new_paragraphs.append(paragraph)
        prose = " ".join(new_paragraphs)
        if prose:
            by_text.setdefault(prose, Passage(topic, prose))
    return list(by_text.values())


def paragraphs(text: str) -> Iterator[str]:
    """The paragraphs that are sentences, without headings, code examples or markup."""
    without_headings = UNDERLINED_HEADING.sub("", text)
    for block in re.split(r"\n\s*\n", without_headings):
        before_example = block.partition(">>>")[0]
        words = MARKUP.sub("", before_example).split()
        plain_words = [word for word in words if WORD.fullmatch(word)]
        if len(plain_words) >= MIN_WORDS and len(plain_words) >= MIN_WORD_SHARE * len(words):
            yield " ".join(words)
