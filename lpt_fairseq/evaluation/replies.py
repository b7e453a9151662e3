"""Putting questions to a decoder: through its chat template if it has one, and else as plain text."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.gaps import Fit, Gap, batches_by_length, fit, tokenized
from lpt_fairseq.models.chat_template import frame_of_chat
from lpt_fairseq.transformers_library import calling_transformers

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel

PLAIN_PROMPT = "Question: {}\nAnswer:"  # as in lm-eval
TOKENS_AT_ONCE = 4096


class Reply(NamedTuple):
    text: str
    has_ended: bool  # or else it was cut off


class Respondent:
    """It always writes the likeliest token, so a model gives the same reply every time."""

    def __init__(self, model: ScoredModel) -> None:
        self.model = model
        self.tokenizer = model.published_tokenizer
        self.is_chat_model = bool(self.tokenizer.chat_template)

    def fit(self, questions: Sequence[str], answers: Sequence[str]) -> Fit:
        """Of each answer as the start of the reply."""
        gaps = []
        for question, answer in zip(questions, answers, strict=True):
            if self.is_chat_model:
                gaps.append(Gap(self._chat(question), self.model.tokenizer.encode([answer])[0].tolist()))
            else:
                gaps += tokenized(self.model, [Gap(PLAIN_PROMPT.format(question), f" {answer}")])
        return fit(self.model, gaps, is_framed=self.is_chat_model)

    def replies(self, questions: Sequence[str], most_tokens: int) -> list[Reply]:
        """Without a template, a reply ends with its line."""
        if self.is_chat_model:
            return self._write([self._chat(question) for question in questions], most_tokens)
        prompts = [self._plain(PLAIN_PROMPT.format(question)) for question in questions]
        return self._write(prompts, most_tokens, is_one_line=True)

    def continuation(self, text: str, most_tokens: int) -> Reply:
        return self._write([self._plain(text)], most_tokens)[0]

    def _chat(self, question: str) -> list[int]:
        with calling_transformers("the model's chat template"):
            prompt = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": question}],
                add_generation_prompt=True,
                enable_thinking=False,  # for the templates that know it
                tokenize=False,
            )
            return self.model.tokenizer.indices_of(self.tokenizer.encode(prompt, add_special_tokens=False))

    def _plain(self, text: str) -> list[int]:
        tokens = self.model.tokenizer.encode([text])[0].tolist()
        return [Vocabulary.bos, *tokens] if self.model.adds_bos or not tokens else tokens

    @cached_property
    def _ends(self) -> list[int]:
        """The tokens that end a reply, in Hugging Face's ids. The end of a document ends no turn."""
        backbone: Any = self.model.backbone
        frame = frame_of_chat(self.tokenizer) if self.is_chat_model else None
        ends = [frame.end_of_turn if frame else int(backbone.hf_ids[Vocabulary.eos])]
        settings = json.loads(backbone.description.original_files.get("generation_config.json", "{}"))
        listed = settings.get("eos_token_id")
        if listed is not None:
            ends += listed if isinstance(listed, list) else [listed]
        return ends

    def _write(self, prompts: list[list[int]], most_tokens: int, is_one_line: bool = False) -> list[Reply]:
        """A prompt that is too long loses its start."""
        positions = self.model.backbone.max_positions()
        most_tokens = min(most_tokens, positions // 2)
        prompts = [prompt[most_tokens - positions :] for prompt in prompts]
        replies = {}
        for batch in batches_by_length([len(prompt) + most_tokens for prompt in prompts], TOKENS_AT_ONCE):
            alike = [prompts[number] for number in batch]
            try:
                written = self._generate(alike, most_tokens, is_one_line, use_cache=True)
            except LptError:  # some hybrids of attention and recurrence can only run without a cache
                written = self._generate(alike, most_tokens, is_one_line, use_cache=False)
            for number, ids in zip(batch, written, strict=True):
                replies[number] = self._reply(ids, is_one_line)
        return [replies[number] for number in range(len(prompts))]

    def _generate(
        self, prompts: list[list[int]], most_tokens: int, is_one_line: bool, use_cache: bool
    ) -> list[list[int]]:
        backbone: Any = self.model.backbone
        width = max(map(len, prompts))
        padded = [[Vocabulary.pad] * (width - len(prompt)) + prompt for prompt in prompts]

        def has_ended(ids: Tensor, scores: Tensor) -> Tensor:
            ended = [self._reply(row, is_one_line).has_ended for row in ids[:, width:].tolist()]
            return torch.tensor(ended, device=ids.device)

        with calling_transformers("this model to write text") as library:
            backbone.module.generation_config = library.GenerationConfig()  # with no sampling or penalty
            written = backbone.module.generate(
                **backbone.inputs(torch.tensor(padded, device=backbone.device)),
                max_new_tokens=most_tokens,
                stopping_criteria=library.StoppingCriteriaList([has_ended]),
                use_cache=use_cache,
            )
        return written[:, width:].tolist()

    def _reply(self, ids: list[int], is_one_line: bool) -> Reply:
        length = next((place for place, token in enumerate(ids) if token in self._ends), len(ids))
        text = self.tokenizer.decode(ids[:length], skip_special_tokens=True).lstrip()
        if is_one_line and "\n" in text:
            return Reply(text.partition("\n")[0].rstrip(), has_ended=True)
        return Reply(text.rstrip(), has_ended=length < len(ids))
