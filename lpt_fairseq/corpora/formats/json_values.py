"""JSON lines, and JSON arrays of any length, one value at a time."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from lpt_fairseq.corpora.formats.record import MAX_CHARACTERS, Reading, Record, is_prose, too_long
from lpt_fairseq.corpora.formats.text import HEAD_BYTES, TextFile
from lpt_fairseq.errors import LptError

_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string is a tab
_WRAPPERS = ("data", "records", "rows", "items", "results", "documents")
_OPENING_ROLES = ("system", "developer", "user", "human", "assistant", "gpt")  # of a chat
_NOT_SPACE = re.compile(r"\S")


def looks_like_json(head: str) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*\n\s*"', head))


def read_json(file: TextFile) -> Iterator[Record]:
    """An array's items, or the objects that follow one another. An array of messages is one chat."""
    spans_lines = re.match(r"\s*(\[|\{\s*[\r\n])", file.head)
    values = _Scanner(file).values() if spans_lines else _json_lines(file)
    for line, value in values:
        for item in _unwrapped(value, file.reading):
            if isinstance(item, dict):
                yield Record(item, file.name, line)
            elif isinstance(item, str):
                yield Record({"text": item}, file.name, line)
            elif isinstance(item, list) and item and _starts_a_chat(item[0], file.reading):
                yield Record({"messages": item}, file.name, line)
            else:
                message = f"{file.name}, line {line} holds neither an object nor a string. Repair it."
                file.reading.broken("broken lines", message)


def _starts_a_chat(item: Any, reading: Reading) -> bool:
    """To a user who names a field such as `content`, each message is a record."""
    if not (reading.finds_pages and set(reading.columns) <= {"messages"} and isinstance(item, dict)):
        return False
    role = str(item.get("role", item.get("from"))).strip().lower()
    return role in _OPENING_ROLES and ("content" in item or "value" in item)


def _unwrapped(value: Any, reading: Reading) -> list[Any]:
    """The records in a wrapper such as {"data": [...]}. A Twitter page needs its `includes`, and is kept."""
    if not isinstance(value, dict) or value.keys().isdisjoint(_WRAPPERS) or "includes" in value:
        return [value]
    items = next(value[key] for key in _WRAPPERS if key in value)
    if not (items and isinstance(items, list) and isinstance(items[0], dict)):
        return [value]
    strings = {key.casefold(): text for key, text in value.items() if isinstance(text, str)}
    if "text" in strings or any(" " in text or is_prose(text) for text in strings.values()):
        return [value]  # a record with a text, and a list besides
    if any(name.casefold() in strings and name not in items[0] for name in reading.columns):
        return [value]
    if any(isinstance(other, list) and other and other is not items for other in value.values()):
        reading.leave_unread("other lists beside its records")
    return items


def _too_deep(name: str, line: int) -> LptError:
    return LptError(f"{name}, line {line} is nested too deeply: the limit is about 900 levels. Flatten it.")


def _json_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    for line in file:
        if line.isspace():
            continue
        try:
            value = _DECODER.decode(line)
        except RecursionError:
            raise _too_deep(file.name, file.line) from None
        except ValueError as error:
            cause = str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"{error.msg}: column {error.pos + 1}"
            file.reading.broken(
                "broken lines",
                f"{file.name}, line {file.line} is not JSON ({cause}): {line.strip()[:40]!r}. Repair it.",
            )
        else:
            yield file.line, value


class _Scanner:
    """Reads values that span lines or share one, with little more than one of them in memory."""

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self.text = ""  # read, and not yet dropped
        self.position = 0
        self.line = 1  # of that position

    def values(self) -> Iterator[tuple[int, Any]]:
        while self._peek():
            if not self._take("["):
                yield self.line, self._value()
                continue
            items = self._items()
            for line, first in islice(items, 1):
                if _starts_a_chat(first, self.file.reading):
                    yield line, self._chat(line, first, items)
                else:
                    yield line, first
                    yield from items

    def _items(self) -> Iterator[tuple[int, Any]]:
        """Of the array that has just been opened."""
        while not self._take("]"):
            yield self.line, self._value()
            if not self._take(",") and self._peek() != "]":
                raise self._broken(self.position, "Expecting ',' or ']'")

    def _chat(self, line: int, first: Any, rest: Iterator[tuple[int, Any]]) -> list[Any]:
        messages, size = [first], 0
        for _, message in rest:
            messages.append(message)
            size += len(str(message))
            if size > MAX_CHARACTERS:
                raise too_long(self.file.name, line, "chat")
        return messages

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.position)
            except RecursionError:
                raise _too_deep(self.file.name, self.line) from None
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if not (unfinished and self._read_more()):
                    raise self._broken(error.pos, error.msg) from None
            except ValueError as error:  # a number of thousands of digits
                raise self._broken(self.position, str(error)) from None
            else:
                self._advance(end)
                return value

    def _peek(self) -> str:
        """The next character after any white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self.text, self.position)):
            self._advance(len(self.text))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found[0]

    def _take(self, character: str) -> bool:
        if self._peek() != character:
            return False
        self.position += 1
        self._peek()  # so that `line` is that of the next value
        return True

    def _advance(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def _read_more(self) -> bool:
        held = len(self.text) - self.position
        if held > MAX_CHARACTERS:
            raise too_long(self.file.name, self.line, "record")
        wanted = max(held, HEAD_BYTES)  # doubling keeps a long record from being parsed too often
        more = self.file.read(min(wanted, MAX_CHARACTERS + 1 - held))
        if more:
            self.text = self.text[self.position :] + more
            self.position = 0
        return bool(more)

    def _broken(self, position: int, cause: str) -> LptError:
        """Past a fault in an array, nothing tells where the next record starts: it can't be skipped."""
        self._advance(position)
        problem = f"is not JSON ({cause})" if position < len(self.text) else "is where the file is cut off"
        return LptError(f"{self.file.name}, line {self.line} {problem}. Repair it.")
