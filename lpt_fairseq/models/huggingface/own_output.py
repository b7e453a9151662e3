"""What an embedder or a classifier is for: its embeddings, or its scores."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.data.batch import Batch, rectangle
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.huggingface.model import HuggingFaceModel

QUERY_TOKENS = 12

# From hidden states [examples, length, width] and the real tokens' mask [examples, length, 1].
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda states, real: (states * real).sum(1) / real.sum(1),
    "max": lambda states, real: states.masked_fill(real == 0, -torch.inf).amax(1),
    "cls": lambda states, real: states[:, 0],
    "lasttoken": lambda states, real: states[torch.arange(len(states)), real.sum((1, 2)) - 1],
}


class Texts(NamedTuple):
    tokens: Tensor  # [examples, length], each row `<s> ... </s>`
    types: Tensor  # 1 in the second text of a pair


def as_in_use(batch: Batch, description: Description, limit: int) -> Texts:
    """Up to `limit` examples, made into what such a model is given: a document each, short ones and long.

    A model that gives scores may be a cross-encoder, so there every second text is a pair of a query and a
    passage. Half of the queries are the start of their passage.
    """
    published = description.published
    assert published is not None
    tokens = batch.tokens
    if published.objective == "mlm":
        tokens = torch.where(batch.target == Vocabulary.pad, tokens, batch.target)  # undoes the masking
    stride = math.ceil(len(batch) / limit)  # through the whole batch, whose last examples are the memory's
    documents = [_longest_document(row) for row in tokens.flip(0)[::stride].cpu().numpy()]

    rows, types = [], []
    for place, document in enumerate(documents):
        share = (place + 1) / len(documents)
        text = document[: max(QUERY_TOKENS, round(share * len(document)))]
        first: list[int] = []
        if published.output == "scores" and place % 2 and len(text) > 2 * QUERY_TOKENS:
            query = documents[place if place % 4 == 1 else place - 1][:QUERY_TOKENS]
            first = [*query, *[Vocabulary.eos] * published.pair_separators]
            text = text[len(first) :]
        rows.append(np.array([Vocabulary.bos, *first, *text, Vocabulary.eos]))
        second_starts = len(first) + 1 if first else len(rows[-1])
        types.append(np.arange(len(rows[-1])) >= second_starts)
    tokens, type_ids = (torch.from_numpy(rectangle(each)).to(tokens.device) for each in (rows, types))
    return Texts(tokens, type_ids * (tokens != Vocabulary.pad))


def _longest_document(example: np.ndarray) -> np.ndarray:
    is_frame = np.isin(example, (Vocabulary.bos, Vocabulary.pad, Vocabulary.eos))
    stretches = np.split(np.arange(len(example)), np.flatnonzero(is_frame))
    longest = max(stretches, key=len)
    return example[longest[~is_frame[longest]]]


def own_output(model: Backbone, texts: Texts) -> Tensor:
    """Without dropout: embeddings of length 1, or the scores of each text or token, as [rows, values]."""
    assert isinstance(model, HuggingFaceModel)
    published = model.published
    inputs = model.inputs(model.as_tokenizer_frames(texts.tokens))
    if published.pair_types:
        inputs["token_type_ids"] = texts.types
    own_model, was_training = model.own_model, model.training
    own_model.eval()
    output = own_model(**inputs, return_dict=True)
    model.train(was_training)

    real = inputs["attention_mask"]
    if published.pooling:
        return F.normalize(POOLINGS[published.pooling](output[0].float(), real[..., None]), dim=-1)
    scores = torch.stack([value for name, value in output.items() if name.endswith("logits")], dim=-1).float()
    is_by_token = "SequenceClassification" not in published.own_class
    return scores[real.bool()].flatten(1) if is_by_token else scores.flatten(1)


def squared_drift(output: Tensor, original: Tensor) -> Tensor:
    """The squared distance from the original output, as a share of that output's own squared size."""
    return (output - original).square().sum() / original.square().sum().clamp(min=1e-12)
