"""Noticing documents that are not text, before a model is trained on them."""

import re
from collections.abc import Sequence

_LOOKED_AT = 2000  # characters of each document
_FEWEST = 200  # characters in all; less says nothing
_TAG = re.compile(r"</?[A-Za-z][\w:.-]*(\s[^<>]*)?/?>")
_STRUCTURE = re.compile(r"""[\[(]?\{\s*["'][^"']*["']\s*:.*|\[\s*["'{\[].*""", re.DOTALL)


def likeness(texts: Sequence[str], are_lines: bool) -> str | None:
    """What most of a file's first documents look like, if that isn't text."""
    texts = [text[:_LOOKED_AT] for text in texts]
    size = sum(map(len, texts))
    if size < _FEWEST:
        return None
    for name, test in (("markup", _is_markup), ("numbers", _is_numbers)):
        if sum(len(text) for text in texts if test(text)) > size / 2:
            return name
    lone_tags = [text for text in texts if _TAG.fullmatch(text)]  # lines that open and close documents
    if len(lone_tags) > len(texts) / 5:
        return "markup"
    tab_counts = {text.count("\t") for text in texts}
    have_same_columns = len(tab_counts) == 1 and tab_counts != {0}
    if are_lines and len(texts) > 4 and have_same_columns:
        return "the rows of a table"
    return None


def _is_markup(text: str) -> bool:
    in_tags = sum(len(tag[0]) for tag in _TAG.finditer(text) if tag[0] != "<unk>")
    is_an_element = text.startswith("<") and text.endswith(">") and "</" in text
    return in_tags > len(text) / 4 or is_an_element or bool(_STRUCTURE.fullmatch(text))


def _is_numbers(text: str) -> bool:
    return sum(map(str.isdigit, text)) > 2 * sum(map(str.isalpha, text))
