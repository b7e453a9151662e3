"""Errors that a user can cure."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_LISTED = 50  # problems in one message


class LptError(Exception):
    """Bad input. The message names the cause and the cure, and is shown without a traceback."""


class OutOfMemory(LptError):
    """A micro-batch didn't fit on the device."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice closest to a mistyped word, or nothing if none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Put the experiment's key before the message of an error."""
    try:
        yield
    except LptError as error:
        raise LptError(f"{key}: {error}") from None


class Problems:
    """Gathers errors, so that the user hears of all at once."""

    def __init__(self, messages: Iterable[str] = ()) -> None:
        self.messages = list(messages)

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except LptError as error:
            self.messages.append(str(error))

    def raise_any(self) -> None:
        messages = list(dict.fromkeys(self.messages))
        if len(messages) == 1:
            raise LptError(messages[0]) from None
        if messages:
            lines = [f"There are {len(messages)} problems.", *messages[:MAX_LISTED]]
            raise LptError("\n  - ".join(lines)) from None
