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
FEWEST_WORDS = 6
LEAST_WORD_SHARE = 0.65  # below this, a paragraph is code or a formula


@dataclass(frozen=True)
class Passage:
    topic: str  # the module or subpackage, or the manual's topic
    text: str


def python_prose() -> list[Passage]:
    """The manual that `help()` shows, and the standard library's docstrings."""
    from pydoc_data.topics import topics

    # The manual has few topics, and long ones, so each of its paragraphs is a passage.
    manual = [(topic, block) for topic, text in topics.items() for block in text.split("\n\n")]
    library = Path(sysconfig.get_path("stdlib"))
    modules = [path for path in library.iterdir() if path.stem in sys.stdlib_module_names]
    return _prose([*manual, *_docstrings(modules)])


def package_prose(package: str) -> list[Passage]:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise LptError(f"The demo reads the docstrings of {package}. Install that package.")
    return _prose(_docstrings(Path(spec.origin).parent.iterdir()))


def _docstrings(modules: Iterable[Path]) -> Iterator[tuple[str, str]]:
    for module in sorted(modules):
        for file in sorted(module.rglob("*.py")) if module.is_dir() else [module]:
            if file.suffix == ".py" and "test" not in str(file.relative_to(module.parent)):
                source = file.read_text(encoding="utf-8", errors="replace")
                yield from ((module.stem, docstring) for docstring in TRIPLE_QUOTED.findall(source))


def _prose(texts: Iterable[tuple[str, str]]) -> list[Passage]:
    """Keep each paragraph once: manuals repeat themselves, and a copy would leak into validation."""
    passages: dict[str, Passage] = {}
    seen = set()
    for topic, text in texts:
        fresh = []
        for paragraph in paragraphs(text):
            letters = re.sub(r"[^a-z]", "", paragraph.lower())
            if letters not in seen:
                seen.add(letters)
                fresh.append(paragraph)
        if prose := " ".join(fresh):
            passages.setdefault(prose, Passage(topic, prose))
    return list(passages.values())


def paragraphs(text: str) -> Iterator[str]:
    """The paragraphs that are sentences, without headings, code examples or markup."""
    for block in re.split(r"\n\s*\n", UNDERLINED_HEADING.sub("", text)):
        words = MARKUP.sub("", block.partition(">>>")[0]).split()
        plain = sum(WORD.fullmatch(word) is not None for word in words)
        if plain >= max(FEWEST_WORDS, LEAST_WORD_SHARE * len(words)):
            yield " ".join(words)
