"""Chats as documents: `messages`, or ShareGPT's `conversations`.

On its way to the tokenizer a chat is a text: the JSON of its `messages` and `tools`, as transformers takes
them. An answer with `weight: 0` is read but not predicted.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from itertools import compress
from typing import Any

import numpy as np

from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.corpora.hashes import text_hash
from lpt_fairseq.data.tokenizers.base import without_surrogates
from lpt_fairseq.data.tokenizers.chat_template import is_target

CHAT_TYPE = "chat"  # in place of a file's type

_FIELDS = ("messages", "conversations", "conversation")
_WRITTEN_CHAT = re.compile(r'\s*\[\s*\{\s*"(role|content|from|value)"\s*:')
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
    "system": "system",
    "developer": "developer",
}

Message = dict[str, Any]


def chat_field(sample: Sequence[Record], given: Sequence[str]) -> str | None:
    """The field that holds the chats, if these records have any. `given` are the user's text fields."""
    if not given and any(isinstance(record.get("text"), str) for record in sample):
        return None
    for name in given[:1] or _FIELDS:
        if any(_is_chat(record.get(name)) for record in sample):
            return name
    return None


def _is_chat(value: Any) -> bool:
    if isinstance(value, str):  # a table's cell
        return bool(_WRITTEN_CHAT.match(value))
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    return "role" in value[0] or {"from", "value"} <= value[0].keys()


def chat_of(record: Record, field: str) -> str:
    """Empty if it has no answer. It raises ValueError with what is wrong."""
    turns = _parsed(record.get(field) or [], field)
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError(f"{field} is no list of messages")
    messages = [_message(turn) for turn in turns]
    if not any(map(is_target, messages)):
        return ""
    system = record.get("system")
    if system and isinstance(system, str) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    tools = _parsed(record.get("tools") or None, "tools")
    return _as_text({"messages": messages, "tools": tools or None})


def _message(turn: Message) -> Message:
    message = {key: value for key, value in turn.items() if value is not None}  # Parquet fills in all fields
    written = str(message.pop("role", None) or message.pop("from", None)).strip().lower()
    if written not in _ROLES:
        raise ValueError(f"the role {written[:30]!r} is none of system, user, assistant and tool")
    content = _text(message.pop("content", None) or message.pop("value", ""))
    calls = _parsed(message.pop("tool_calls", None) or message.pop("function_call", None), "a tool call")
    if written == "function_call":
        calls, content = _parsed(content, "a tool call"), ""
    if calls:
        message["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    return {**message, "role": _ROLES[written], "content": content}


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("text") for part in content):
        return "".join(str(part["text"]) for part in content)
    raise ValueError("a message holds something other than text")


def _call(call: Any) -> Message:
    """Templates take the arguments as an object, where OpenAI's files have them as a string."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError("a tool call has no name")
    arguments = _parsed(function.get("arguments") or {}, "a tool call's arguments")
    function = {"name": function["name"], "arguments": arguments}
    identifier = {"id": call["id"]} if call.get("id") else {}
    return {**identifier, "type": "function", "function": function}


def _parsed(value: Any, what: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError(f"{what} must be JSON") from None


def _as_text(chat: dict[str, Any]) -> str:
    return without_surrogates(json.dumps(chat, ensure_ascii=False, default=str))


def first_question(chat: str) -> str:
    messages = json.loads(chat)["messages"] if chat else []
    return next((message["content"] for message in messages if message["role"] == "user"), "")


def answer_hashes(chat: str) -> dict[int, int]:
    """By the message's place. Each is of the talk up to that answer, so a chat that goes on keeps them."""
    found, talk = {}, 0
    for place, message in enumerate(json.loads(chat)["messages"]):
        if message["role"] != "system":
            talk = text_hash(f"{talk} {message['role']} {message['content']} {message.get('tool_calls')}")
        if is_target(message):
            found[place] = talk
    return found


def places_among(answers: dict[int, int], has: Callable[[np.ndarray], np.ndarray]) -> set[int]:
    """Of the `answer_hashes` that something `has`."""
    return set(compress(answers, has(np.array(list(answers.values()), np.uint64))))


def without_answers(chat: str, places: Collection[int]) -> str:
    """Those stay only as what later answers follow. It is empty if no other answer is left."""
    if not places:
        return chat
    parsed = json.loads(chat)
    for place in places:
        parsed["messages"][place]["weight"] = 0
    return _as_text(parsed) if any(map(is_target, parsed["messages"])) else ""
