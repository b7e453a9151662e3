"""How well a model predicts the answer that belongs in a gap of a text.

A decoder sees what is before the gap, and a masked model sees both sides. Logits are computed only there.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.data.batch import pad
from lpt_fairseq.data.vocabulary import Vocabulary

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel

GAP_MARK = re.compile(r"\[MASK\]|<mask>|_{3,}", re.IGNORECASE)
BATCH_TOKENS = 2048
LOGIT_ROWS = 256  # at a time, since each is as long as the vocabulary


class Gap(NamedTuple):
    """Three texts, or their tokens. Joined as they are, they make the whole."""

    before: Sequence
    answer: Sequence
    after: Sequence = ""


class Probe(NamedTuple):
    """One input of the model, and the tokens that it should predict at some of its places."""

    tokens: np.ndarray
    places: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True)
class Fit:
    """Each is [gaps]."""

    nats: np.ndarray
    tokens: np.ndarray  # how many the answer has
    is_likeliest: np.ndarray  # at each of them
    likeliest: list[np.ndarray]  # the tokens that are


def tokenized(model: ScoredModel, gaps: Sequence[Gap]) -> list[Gap]:
    """A word's tokens depend on what it follows, so the text is encoded whole and then cut, as in lm-eval."""
    cut = []
    for before, answer, after in gaps:
        parts = [str(before).rstrip(), f"{before}{answer}", f"{before}{answer}{after}", str(answer)]
        start, with_answer, whole, alone = model.tokenizer.encode(parts)
        answer_tokens = with_answer[len(start) :].tolist() or alone.tolist() or [Vocabulary.unk]
        cut.append(Gap(start.tolist(), answer_tokens, whole[len(with_answer) :].tolist()))
    return cut


def fit(model: ScoredModel, gaps: Sequence[Gap], one_by_one: bool = False, is_framed: bool = False) -> Fit:
    """`gaps` are tokenized. `is_framed` says that they start with `<s>` already, if they should.

    A masked model gets the whole answer masked at once, or each of its tokens `one_by_one`.
    """
    model.check_has_loss()
    if model.is_decoder:
        by_gap = [[_decoder_probe(model, gap, is_framed)] for gap in gaps]
    else:
        by_gap = [_masked_probes(model, gap, one_by_one) for gap in gaps]
    probes = list(chain.from_iterable(by_gap))
    targets = np.concatenate([probe.targets for probe in probes])

    nats, likeliest = np.zeros(len(targets)), np.zeros_like(targets)
    is_likeliest = np.zeros(len(targets), bool)
    for rows, logits in logits_at(model, probes):
        columns = model.backbone.logit_columns(torch.from_numpy(targets[rows]).to(logits.device))
        best = logits.argmax(-1)
        nats[rows] = F.cross_entropy(logits, columns, reduction="none").cpu().numpy()
        is_likeliest[rows] = (best == columns).cpu().numpy()
        likeliest[rows] = model.tokens_at(best)

    counts = np.array([_target_count(gaps_probes) for gaps_probes in by_gap])
    starts = counts.cumsum() - counts
    return Fit(
        nats=np.add.reduceat(nats, starts),
        tokens=counts.astype(float),
        is_likeliest=np.logical_and.reduceat(is_likeliest, starts),
        likeliest=np.split(likeliest, starts[1:]),
    )


def _target_count(probes: list[Probe]) -> int:
    return sum(len(probe.targets) for probe in probes)


def _decoder_probe(model: ScoredModel, gap: Gap, is_framed: bool) -> Probe:
    """A text that is too long loses its start."""
    positions = model.backbone.max_positions()
    before, answer = list(gap.before), list(gap.answer[:positions])
    if not before or (model.adds_bos and not is_framed):
        before.insert(0, Vocabulary.bos)
    tokens = np.array([*before, *answer[:-1]][-positions:])
    return Probe(tokens, np.arange(len(tokens) - len(answer), len(tokens)), np.array(answer))


def _masked_probes(model: ScoredModel, gap: Gap, one_by_one: bool) -> list[Probe]:
    whole = masked_probe(model, gap)
    if not one_by_one:
        return [whole]
    probes = []
    for number in range(len(whole.places)):
        tokens = whole.tokens.copy()
        tokens[np.delete(whole.places, number)] = np.delete(whole.targets, number)
        probes.append(Probe(tokens, whole.places[[number]], whole.targets[[number]]))
    return probes


def masked_probe(model: ScoredModel, gap: Gap) -> Probe:
    """A text that is too long keeps what is nearest to the gap."""
    room = model.backbone.max_positions() - 2
    answer = gap.answer[:room]
    room -= len(answer)
    after = gap.after[: max(room // 2, room - len(gap.before))]
    before = gap.before[max(0, len(gap.before) + len(after) - room) :]
    masks = [model.tokenizer.vocabulary.mask] * len(answer)
    tokens = np.array([Vocabulary.bos, *before, *masks, *after, Vocabulary.eos])
    return Probe(tokens, 1 + len(before) + np.arange(len(answer)), np.array(answer))


def logits_at(model: ScoredModel, probes: Sequence[Probe]) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Some rows of logits at a time, with their numbers among all of the probes' places."""
    backbone = model.backbone
    backbone.use_adapter("")  # the newest
    first_rows = np.cumsum([0, *(len(probe.places) for probe in probes)])
    sharing: dict[bytes, list[int]] = defaultdict(list)  # choices of one token each have the same input
    for number, probe in enumerate(probes):
        sharing[probe.tokens.tobytes()].append(number)
    groups = list(sharing.values())
    inputs = [probes[group[0]].tokens for group in groups]

    for batch in batches_by_length([len(tokens) for tokens in inputs], BATCH_TOKENS):
        padded = {
            name: tensor.to(backbone.device) for name, tensor in pad([inputs[n] for n in batch]).items()
        }
        read, rows = [], []
        for line, number in enumerate(batch):
            for probe_number in groups[number]:
                read.append(line * padded["src_tokens"].shape[1] + probes[probe_number].places)
                rows.append(np.arange(first_rows[probe_number], first_rows[probe_number + 1]))
        features = backbone.features(
            **padded, read=torch.from_numpy(np.concatenate(read)).to(backbone.device)
        )
        all_rows = np.concatenate(rows)
        for first in range(0, len(all_rows), LOGIT_ROWS):
            part = slice(first, first + LOGIT_ROWS)
            yield all_rows[part], backbone.project(backbone.head_transform(features[part])).float()


def batches_by_length(lengths: Sequence[int], most_tokens: int) -> Iterator[np.ndarray]:
    """The numbers of texts that are about as long as each other. The longest come first."""
    waiting = np.argsort(lengths, kind="stable")[::-1]
    while len(waiting):
        size = max(1, most_tokens // lengths[waiting[0]])
        yield waiting[:size]
        waiting = waiting[size:]
