"""Telling the two line formats of labelled sets, CoNLL's and PubMed RCT's, and reading the second."""

import re
from collections.abc import Iterator
from pathlib import Path

from lpt_fairseq.corpora.formats.text import normalize, open_text
from lpt_fairseq.corpora.labelled.kinds import ENTITY_TAG, Example
from lpt_fairseq.errors import LptError

_START_OF_JSON = re.compile(r'\[?\s*\{\s*("[^"]*"\s*:|$)|\[$')


def line_format(path: Path, kind: str, encoding: str | None) -> str | None:
    """Which of the two formats a file has, if either."""
    if re.search(r"\.(parquet|arrow|feather|xls[xm]|xml|zip|tar|tgz)\b", path.name.lower()):
        return None
    with open_text(path, encoding) as file:
        first = next((line.strip() for line in file if line.strip()), "")
    if kind == "classification" and first.startswith("###"):
        return "rct"
    if kind != "tagging" or _START_OF_JSON.match(first):
        return None
    is_named_as_table = re.search(r"\.(csv|tsv|tab)\b", path.name.lower())
    ends_in_tag = first and ENTITY_TAG.fullmatch(first.split()[-1])
    if is_named_as_table and not ends_in_tag:
        return None
    return "conll"


def read_rct(path: Path, encoding: str | None) -> Iterator[Example]:
    """`###id` starts an abstract, and each of its lines is a label, a tab and a sentence."""
    abstract = ""
    with open_text(path, encoding) as file:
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
