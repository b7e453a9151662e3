"""A chat's tokens by the model's own template, and which of them are the assistant's."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from lpt_fairseq.data.tokenizers.base import Tokenizer
from lpt_fairseq.errors import LptError

# Characters for private use. The first stands for an answer, and the second spoils a special token's text.
MARK, BREAK = "\U0010fff0", "\U0010fff1"
LONGEST_CLOSING = 200  # characters between a tool call's arguments and the end of its turn

Message = dict[str, Any]


def is_target(message: Message) -> bool:
    """An empty answer is none: it would teach the model to say nothing."""
    says_something = bool(message["content"].strip() or message.get("tool_calls"))
    return message["role"] == "assistant" and says_something and message.get("weight") != 0


class ChatTemplate:
    """`load` gives transformers' tokenizer. That takes seconds, so it waits for the first chat."""

    def __init__(self, tokenizer: Tokenizer, load: Callable[[], Any]) -> None:
        self._ours = tokenizer
        self.load = cache(load)

    @property
    def tokenizer(self) -> Any:
        tokenizer = self.load()
        if not tokenizer.is_fast:
            raise LptError("Chats need a tokenizer with a tokenizer.json. Give this model plain text.")
        return tokenizer

    @cached_property
    def _specials(self) -> dict[int, str]:
        tokens = self.tokenizer.added_tokens_decoder
        return {hf_id: token.content for hf_id, token in tokens.items() if token.special}

    @cached_property
    def _special_text(self) -> re.Pattern[str]:
        texts = sorted(self._specials.values(), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, texts)) or MARK)

    def check(self, chat: str) -> None:
        """Raises ValueError with what the template has against it."""
        parsed = json.loads(chat)
        text = self._render(parsed["messages"], parsed["tools"])
        for message in parsed["messages"]:
            if any(call["function"]["name"] not in text for call in message.get("tool_calls", ())):
                raise ValueError("the model's chat template has no place for tool calls")

    def encode(self, chat: str) -> np.ndarray:
        """fairseq's indices, where `~index` is a token that is no target."""
        parsed = self._as_plain_text(json.loads(chat))
        messages, tools = parsed["messages"], parsed["tools"]
        text = self._render(messages, tools)
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        hf_ids, spans = encoded["input_ids"], encoded["offset_mapping"]
        ends = np.maximum.accumulate([end for _, end in spans])

        is_predicted = np.zeros(len(hf_ids), bool)
        for place, message in enumerate(messages):
            if is_target(message):
                start, end = self._answer(text, messages, place, tools)
                first, after = np.searchsorted(ends, [start, end], side="right")
                last = self._end_of_turn(text, hf_ids, ends, int(after), "tool_calls" in message)
                is_predicted[max(first, 1) : last + 1] = True
            elif message["role"] == "tool":  # a template may put the result inside the assistant's turn
                first, after = np.searchsorted(
                    ends, self._place_of(text, messages, place, tools), side="right"
                )
                is_predicted[first:after] = False
        if BREAK in text:
            hf_ids, is_predicted = self._mended(text, hf_ids, spans, is_predicted)
        indices = np.array(self._ours.indices_of(hf_ids), np.int64)
        return np.where(is_predicted, indices, ~indices)

    def _render(self, messages: list[Message], tools: Any, prompts: bool = False) -> str:
        tokenizer = self.tokenizer
        try:
            return tokenizer.apply_chat_template(
                messages, tools, add_generation_prompt=prompts, tokenize=False
            )
        except Exception as error:  # a template raises what it likes
            raise ValueError(f"the model's chat template refuses it ({str(error)[:200]})") from None

    def _answer(self, text: str, messages: list[Message], place: int, tools: Any) -> tuple[int, int]:
        """All that the model writes for a message, such as an empty block of thoughts before its text."""
        start, end = self._place_of(text, messages, place, tools)
        with suppress(ValueError):  # a template may refuse the start of a chat
            prompt = self._render(messages[:place], tools, prompts=True)
            if text.startswith(prompt):
                start = min(start, len(prompt))
        return start, end

    def _place_of(self, text: str, messages: list[Message], place: int, tools: Any) -> tuple[int, int]:
        """Where a message is in the text: the part that changes when the message does.

        Rendering the chat up to the message won't tell, since some templates treat the last turn apart.
        """
        before, message, after = messages[:place], messages[place], messages[place + 1 :]
        other = ""
        if "tool_calls" in message:
            message = _with_other_arguments(message)
            other = self._render([*before, message, *after], tools)
        try:
            other = self._render([*before, {**message, "content": MARK}, *after], tools)
        except ValueError:  # some templates take either text or calls
            if not other:
                raise
        start = _common_start(text, other)
        return start, len(text) - _common_start(text[start:][::-1], other[start:][::-1])

    def _end_of_turn(self, text: str, hf_ids: list[int], ends: np.ndarray, after: int, has_call: bool) -> int:
        """The special token that closes an answer, or else the first token `after` it."""
        for place in range(after, len(hf_ids)):
            if hf_ids[place] in self._specials:
                return place
            closing = text[ends[after - 1] : ends[place]]
            if len(closing) > LONGEST_CLOSING or (not has_call and any(map(str.isalnum, closing))):
                break
        return after

    # A special token's text in a message stays text.

    def _as_plain_text(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._special_text.sub(lambda found: found[0][0] + BREAK + found[0][1:], value)
        if isinstance(value, list):
            return [self._as_plain_text(item) for item in value]
        if isinstance(value, dict):
            return {self._as_plain_text(key): self._as_plain_text(item) for key, item in value.items()}
        return value

    def _mended(
        self, text: str, hf_ids: list[int], spans: list[tuple[int, int]], is_predicted: np.ndarray
    ) -> tuple[list[int], np.ndarray]:
        """Encodes again, without its breaks, each stretch between special tokens that has any."""
        is_special = np.array([hf_id in self._specials for hf_id in hf_ids])
        differs = is_special[1:] | is_special[:-1] | (is_predicted[1:] != is_predicted[:-1])
        mended: list[int] = []
        predicted: list[bool] = []
        for places in np.split(np.arange(len(hf_ids)), np.flatnonzero(differs) + 1):
            first, last = places[0], places[-1]
            ids = hf_ids[first : last + 1]
            stretch = text[spans[first - 1][1] if first else 0 : spans[last][1]]
            if BREAK in stretch:
                plain = stretch.replace(BREAK, "")
                ids = self.tokenizer.encode(plain, add_special_tokens=False, split_special_tokens=True)
            mended += ids
            predicted += [is_predicted[first]] * len(ids)
        return mended, np.array(predicted)


def _common_start(text: str, other: str) -> int:
    return len(os.path.commonprefix([text, other]))  # noqa: RUF071 - these are no paths


def _with_other_arguments(message: Message) -> Message:
    """The tools keep their names, which a template may repeat with their results."""
    calls = []
    for call in message["tool_calls"]:
        calls.append({**call, "function": {**call["function"], "arguments": {MARK: MARK}}})
    return {**message, "tool_calls": calls}
