"""Errors that a user can cure."""

import difflib
from collections.abc import Iterable


class LptError(Exception):
    """Bad input. The message names the cause and the cure, and is shown without a traceback."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice closest to a mistyped word, or nothing if none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
