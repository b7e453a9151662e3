"""The two line formats that labelled sets are published in: CoNLL's for tags, and PubMed RCT's."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lpt_fairseq.corpora.labelled.kinds import Example
from lpt_fairseq.corpora.text import normalize, open_text
from lpt_fairseq.errors import LptError

_TAG = re.compile(r"O|[BIESLU](-\S+)?")
_COLUMN = re.compile(r"[^ \t\n]+")
_COMMENT = re.compile(r"#( .*=|#| *$)")


def check_tag(tag: str, place: str) -> str:
    if not _TAG.fullmatch(tag):
        raise LptError(
            f"{place}: {tag[:40]!r} is not an entity tag. Every word needs one: O, or a type after B- or I- "
            "(also E-, S-, L-, U-), as in B-PER. Numbers must be replaced by the tags that they stand for."
        )
    return tag


def line_format(path: Path, kind: str) -> str | None:
    """Which of the two formats a file has, if either."""
    if ".parquet" in path.name.lower() or path.suffix.lower() in (".zip", ".tar", ".tgz"):
        return None
    with open_text(path) as file:
        first = next((line.strip() for line in file if line.strip()), "")
    if kind == "classification" and first.startswith("###"):
        return "rct"
    if kind == "tagging" and not re.match(r'\[?\s*\{\s*("[^"]*"\s*:|$)|\[$', first):
        is_table = re.search(r"\.(csv|tsv|tab)\b", path.name.lower())
        if not is_table or _TAG.fullmatch(first.split()[-1] if first else ""):
            return "conll"
    return None


def read_conll(path: Path, notes: list[str]) -> Iterator[Example]:
    """A word and its tag a line, with blank lines between sentences. Columns between them are ignored."""
    with open_text(path) as file:
        lines = [(file.line, line, _COLUMN.findall(line)) for line in file]
    widths = Counter(len(columns) for _, _, columns in lines if columns)
    width = max(widths, key=widths.__getitem__, default=0)
    has_extra_columns = width > 2
    fewest = width if has_extra_columns and widths[width] > widths.total() / 2 else 0
    words: list[str] = []
    tags: list[str] = []
    untagged = []
    for number, line, columns in [*lines, (0, "", [])]:
        if not columns or columns[0] == "-DOCSTART-":
            if words:
                yield Example(tuple(words), tuple(tags))
            words, tags = [], []
        elif words or _TAG.fullmatch(columns[-1]) or not _COMMENT.match(line):
            if len(columns) < fewest and line[0] not in " \t":
                raise LptError(
                    f"{path}, line {number}: it has {len(columns)} columns, and most lines have {width}. "
                    "Fill in the rest, with the tag last."
                )
            if len(columns) == 1 and line[0] not in " \t" and line.rstrip("\n")[-1] in " \t":
                untagged.append(number)  # the separator is there and the tag is blank, as in MatScholar's dev
                columns.append("O")
            if len(columns) == 1 and line[0] not in " \t":  # an indented tag belongs to a blank word
                raise LptError(f"{path}, line {number}: expected a word and its tag, found {columns[0]!r}.")
            tags.append(check_tag(columns[-1], f"{path}, line {number}"))
            words.append(normalize(columns[0] if has_extra_columns else " ".join(columns[:-1])))
    if untagged:
        notes.append(
            f"{len(untagged)} blank tags in {path.name} (first at line {untagged[0]}) were read as O."
        )


def read_rct(path: Path) -> Iterator[Example]:
    """`###id` starts an abstract, and each of its lines is a label, a tab and a sentence."""
    abstract = ""
    with open_text(path) as file:
        for line in file:
            if line.startswith("###"):
                abstract = line.strip()
            elif line.strip():
                label, _, text = map(normalize, line.partition("\t"))
                if not (label and text) or "\t" in text:
                    raise LptError(
                        f"{path}, line {file.line}: expected a label, a tab and a sentence, "
                        f"found {line.strip()[:40]!r}."
                    )
                yield Example(text, (label,), abstract)
