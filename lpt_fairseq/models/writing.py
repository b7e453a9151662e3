"""A model writes text from nothing, by drawing each token from its own distribution.

Each draw is a function of the example's number and the token's place, so a model always writes the same text.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lpt_fairseq.data import rng
from lpt_fairseq.data.batch import pad
from lpt_fairseq.data.examples import FRAME
from lpt_fairseq.data.own_sample import OwnSample, Written, batch_of
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.chat_template import ChatFrame, chat_frame
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.models.opening import exact_objective, vocabulary_of
from lpt_fairseq.transformers_library import calling_transformers

TOKENS_AT_ONCE = 6144
FILLING_PASSES = 8  # of a masked model. It writes word salad, and more passes protect it no better
CHAT_EVERY = 3  # one in so many of a chat model's examples is a chat
CHAT_LENGTH = 2  # times that of the others, so that more answers come to their end
QUESTION_SHARE = 5  # a question is cut off at one in so many of a chat's tokens
NOISE = 0.9  # of the greatest possible entropy
PROBE_LENGTH = 8  # of the examples that tell whether a model writes noise
PROBE_NUMBERS = np.arange(8) * CHAT_EVERY + 1  # none is a chat


@torch.no_grad()
def write_sample(
    model: Backbone,
    length: int,
    protecting: int,
    judging: int,
    on_progress: Callable[[int], None] = lambda examples: None,
) -> OwnSample:
    """`length` is that of an example, and the next two are numbers of examples.

    A model that knows nothing, such as one with random weights, gets an empty sample.
    """
    if _is_noise(model, _writer(model, min(length, PROBE_LENGTH)).write(PROBE_NUMBERS)):
        return OwnSample([], [])
    writer, numbers = _writer(model, length), np.arange(protecting + judging)
    at_once = max(1, TOKENS_AT_ONCE // length)
    examples: list[Written] = []
    for first in numbers[::at_once]:
        examples += writer.write(numbers[first : first + at_once])
        on_progress(len(examples))
    return OwnSample(examples[:protecting], examples[protecting:], writer.end_of_turn)


def _writer(model: Backbone, length: int) -> "_MaskedWriter | _DecoderWriter":
    if isinstance(model, HuggingFaceModel) and model.published.objective == "clm":
        return _DecoderWriter(model, length)
    return _MaskedWriter(model, vocabulary_of(model.description), length)


def _is_noise(model: Backbone, examples: list[Written]) -> bool:
    """Whether the model finds every token about as likely as any other, even in its own writing."""
    batch = batch_of(examples, range(len(examples)), exact_objective(model.description)).to(model.device)
    logits = model.project(model.head_transform(model.features(batch.tokens, batch.real, read=batch.slots)))
    entropy = torch.special.entr(logits.float().softmax(-1)).sum(-1).mean()
    return entropy.item() > NOISE * math.log(logits.shape[1])


def _uniform(purpose: str, numbers: np.ndarray, places: int) -> np.ndarray:
    """[examples, places], each from 0 to 1."""
    keys = rng.bits(rng.key("writing", purpose), numbers)
    return rng.uniform(keys[:, None], np.arange(places))


def _draw(logits: Tensor, uniform: np.ndarray) -> Tensor:
    """A column of each row, by the inverse of its cumulative distribution."""
    cumulative = logits.float().softmax(-1).cumsum_(-1)
    levels = torch.from_numpy(uniform).to(cumulative)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, levels)[:, 0]


class _MaskedWriter:
    """An example starts as random tokens. Each pass masks some of those, and the model fills them in.

    From nothing but masks, RoBERTa would write rare words and rows of dashes.
    """

    end_of_turn = None

    def __init__(self, model: Backbone, vocabulary: Vocabulary, length: int) -> None:
        self.model, self.mask, self.room = model, vocabulary.mask, length - FRAME
        indices = torch.arange(len(SPECIALS), len(vocabulary), device=model.device)
        self.ordinary = indices[indices != vocabulary.mask]
        # A vocabulary lists its commoner tokens first, so Zipf's law gives rough odds.
        self.zipf = np.cumsum(1 / np.arange(2, len(self.ordinary) + 2))

    def _random_example(self, uniform: np.ndarray) -> np.ndarray:
        ranks = np.searchsorted(self.zipf, uniform * self.zipf[-1])
        return np.r_[Vocabulary.bos, self.ordinary[ranks].cpu().numpy(), Vocabulary.eos]

    def write(self, numbers: np.ndarray) -> list[Written]:
        model = self.model
        examples = [self._random_example(row) for row in _uniform("start", numbers, self.room)]
        inputs = {name: tensor.to(model.device) for name, tensor in pad(examples).items()}
        tokens = inputs["src_tokens"]
        uniform = _uniform("token", numbers, tokens.shape[1])
        order = 1 + _uniform("order", numbers, self.room).argsort(axis=1)  # [examples, room]: the columns
        row_starts = np.arange(len(numbers))[:, None] * tokens.shape[1]

        for columns in np.array_split(order, min(FILLING_PASSES, self.room), axis=1):
            positions = (row_starts + columns).flatten()
            read = torch.from_numpy(positions).to(model.device)
            tokens.view(-1)[read] = self.mask
            logits = model.project(model.head_transform(model.features(**inputs, read=read)))
            drawn = _draw(logits[:, model.logit_columns(self.ordinary)], uniform.flat[positions])
            tokens.view(-1)[read] = self.ordinary[drawn]
        return [Written(row) for row in tokens.tolist()]


class _Prose:
    """A decoder's example while it is being written, in Hugging Face's ids."""

    def __init__(self, opening: Sequence[int], length: int) -> None:
        self.tokens = [opening[0]]
        self.given = deque(opening[1:])  # what comes next, whatever is drawn
        self.length = length
        self.answer_start: int | None = None

    @property
    def is_done(self) -> bool:
        return len(self.tokens) >= self.length

    def add(self, drawn: int) -> None:
        self.tokens.append(self.given.popleft() if self.given else drawn)


class _Chat(_Prose):
    """The model asks a question, and answers it."""

    def __init__(self, frame: ChatFrame, length: int, longest: int) -> None:
        """`length` is that of prose."""
        around = len(frame.before_question) + len(frame.before_answer)
        super().__init__(frame.before_question, min(around + CHAT_LENGTH * length, longest))
        self.frame = frame
        self.longest_question = (self.length - around) // QUESTION_SHARE

    def add(self, drawn: int) -> None:
        frame = self.frame
        is_asking = self.answer_start is None and not self.given
        if is_asking:
            is_too_long = len(self.tokens) - len(frame.before_question) >= self.longest_question
            if is_too_long or drawn in (frame.before_answer[0], frame.end_of_turn):
                self.given.extend(frame.before_answer)
                self.answer_start = len(self.tokens) + len(frame.before_answer)
        elif not self.given and drawn == frame.end_of_turn:
            self.length = len(self.tokens) + 1
        super().add(drawn)


class _DecoderWriter:
    """All examples of a batch grow by one token at a time, so they need no padding."""

    def __init__(self, model: HuggingFaceModel, length: int) -> None:
        self.model, self.length = model, length
        self.hf_ids = model.hf_ids.tolist()
        # An id with several indices is `</s>` if it can be, and never `<pad>`, which would not be read.
        self.indices = {self.hf_ids[Vocabulary.pad]: Vocabulary.eos}
        for index in [
            *range(len(SPECIALS), len(self.hf_ids)),
            Vocabulary.unk,
            Vocabulary.bos,
            Vocabulary.eos,
        ]:
            self.indices[self.hf_ids[index]] = index
        self.frame = chat_frame(model.description)
        if (
            self.frame
            and len(self.frame.before_question + self.frame.before_answer) > model.max_positions() / 2
        ):
            self.frame = None  # the template leaves no room for a chat
        self.end_of_turn = self.indices[self.frame.end_of_turn] if self.frame else None

    def _start_of_prose(self) -> int:
        """A chat model's `<s>` may open a turn, and then another special token parts its documents."""
        bos, _, eos, _ = specials = self.hf_ids[: len(SPECIALS)]
        if self.model.published.adds_bos or self.frame is None:
            return bos
        in_chats = {*self.frame.before_question, *self.frame.before_answer, self.frame.end_of_turn}
        return next((token for token in specials if token not in in_chats), eos)

    def _draft(self, number: int) -> _Prose:
        if self.frame is None or number % CHAT_EVERY:
            return _Prose([self._start_of_prose()], self.length)
        return _Chat(self.frame, self.length, longest=self.model.max_positions() - 1)

    def write(self, numbers: np.ndarray) -> list[Written]:
        drafts = [self._draft(number) for number in numbers]
        lengths = np.array([draft.length for draft in drafts])
        for length in np.unique(lengths):  # so that prose doesn't wait for the chats
            alike = np.flatnonzero(lengths == length)
            self._complete([drafts[place] for place in alike], _uniform("token", numbers[alike], length))
        return [self._finished(draft) for draft in drafts]

    def _complete(self, drafts: list[_Prose], uniform: np.ndarray) -> None:
        """`generate` knows each architecture's cache. It is left one choice at each place: the draft's."""

        def next_tokens(ids: Tensor, logits: Tensor) -> Tensor:
            drawn = _draw(logits, uniform[:, ids.shape[1] - 1]).tolist()
            for draft, token in zip(drafts, drawn, strict=True):
                if not draft.is_done:
                    draft.add(token)
            newest = ids.new_tensor([draft.tokens[-1:] for draft in drafts])
            return torch.full_like(logits, -torch.inf).scatter_(1, newest, 0)

        self._generate([draft.tokens for draft in drafts], drafts[0].length, self.has_cache, next_tokens)

    def _generate(self, starts: list[list[int]], length: int, use_cache: bool, *processors: Callable) -> None:
        ids = torch.tensor(starts, device=self.model.device)
        with calling_transformers("this model to write text") as library:
            self.model.module.generation_config = library.GenerationConfig()  # with no end, and no penalty
            self.model.module.generate(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                max_length=length,
                logits_processor=library.LogitsProcessorList(processors),
                use_cache=use_cache,
            )

    @cached_property
    def has_cache(self) -> bool:
        """Some hybrids of attention and recurrence can only run without one."""
        try:
            self._generate([[self._start_of_prose()]] * 2, length=3, use_cache=True)
        except LptError:
            return False
        return True

    def _finished(self, draft: _Prose) -> Written:
        """The token that the writing started from gives way to `<s>`, unless it is part of the template."""
        tokens = [self.indices[hf_id] for hf_id in draft.tokens]
        starts_with_bos = self.model.published.adds_bos and draft.tokens[0] == self.hf_ids[Vocabulary.bos]
        if starts_with_bos or not isinstance(draft, _Chat):
            return Written([Vocabulary.bos, *tokens[1:]], draft.answer_start)
        answer_start = None if draft.answer_start is None else draft.answer_start + 1
        return Written([Vocabulary.bos, *tokens], answer_start)
