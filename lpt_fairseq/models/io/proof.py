"""Proving an export: loaded afresh from its files, it has every weight and the trained model's outputs."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.frozen import replace_weight
from lpt_fairseq.models.huggingface.building import LANGUAGE_MODELS
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.models.io.config import declared_class
from lpt_fairseq.models.io.loading import load_as, some_of
from lpt_fairseq.models.linear_maps import linear_maps
from lpt_fairseq.transformers_library import calling_transformers

PROBE_LENGTH = 32
TOLERANCE = 1e-4  # in float32, as a share of the largest output
ROUNDING_MARGIN = 2  # an export may differ by this many times what rounding the weights to its dtype does
SUMS_ERROR = 2**-21  # as a share: what another order of adding does to a product in float32
RULED_OUT = -1e30  # some heads give a token a logit below this, so that it is never written


class ProofError(LptError):
    """What was written is not the model. The message is a clause, such as "it lacks 3 weights"."""


class Expected(NamedTuple):
    """What a trained model gives for one text."""

    ids: Tensor  # [1, length], as Hugging Face's
    outputs: Tensor
    tolerance: float


@torch.no_grad()
def expected_outputs(model: Backbone, dtype: torch.dtype) -> Expected:
    """Leaves the model's weights rounded to `dtype`."""
    tokens, hf_ids = _probe(model.description)
    with calling_transformers("this checkpoint"):
        exact = rounded = _our_outputs(model, tokens, hf_ids)
        if dtype != torch.float32:
            for weight in _all_weights(model):
                replace_weight(weight, weight.to(dtype).float())
            rounded = _our_outputs(model, tokens, hf_ids)
    if not exact.isfinite().all():
        raise ProofError("the model's own outputs are not finite")
    if not rounded.isfinite().all():
        raise ProofError(f"its weights are too large for {dtype}")
    tolerance = TOLERANCE * (1 + exact.abs().max()) + ROUNDING_MARGIN * (rounded - exact).abs().max()
    if isinstance(model, HuggingFaceModel) and model.description.head is not None:
        tokens = model.as_tokenizer_frames(tokens)
    ids = hf_ids[tokens[tokens != Vocabulary.pad]]
    return Expected(ids[None], rounded, tolerance.item())


def expected_of_adapter(model: Backbone) -> Expected:
    """`peft` adds in another order than we do. Some models, such as Pythia, magnify that many times over."""
    random = torch.Generator().manual_seed(0)

    def disturb(_: Any, __: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return output * (1 + SUMS_ERROR * torch.randn(output.shape, generator=random))
        return output

    expected = expected_outputs(model, torch.float32)
    with ExitStack() as hooks:
        for linear in linear_maps(model.layers).values():
            hooks.enter_context(linear.register_forward_hook(disturb))
        disturbed = expected_outputs(model, torch.float32)
    error = (disturbed.outputs - expected.outputs).abs().max().item()
    return expected._replace(tolerance=expected.tolerance + ROUNDING_MARGIN * error)


def prove(folder: Path, description: Description, expected: Expected) -> None:
    model = load_whole(declared_class(folder), folder)
    published = description.published
    is_language_model = description.head is None and not (published and published.own_class)
    if is_language_model and model.get_output_embeddings() is None:  # the declared class leaves the head out
        del model
        model = load_whole(LANGUAGE_MODELS[description.traits.objective], folder)
    compare(model, description, expected)


def load_whole(class_name: str, folder: Path) -> Any:
    model, missing, _ = load_as(class_name, folder)
    if missing:
        raise ProofError(f"as {class_name} it lacks {len(missing)} weights ({some_of(sorted(missing))})")
    return model


@torch.no_grad()
def compare(model: Any, description: Description, expected: Expected) -> None:
    with calling_transformers("the exported model"):
        outputs = _their_outputs(model, expected.ids, description)
    name = type(model).__name__
    if outputs.shape != expected.outputs.shape:
        raise ProofError(f"as {name} it gives {len(outputs)} outputs, and not {len(expected.outputs)}")
    difference = (outputs - expected.outputs).abs().max().item()
    if not difference <= expected.tolerance:
        raise ProofError(
            f"as {name} its outputs differ from the trained model's by {difference:.2g}, "
            f"where {expected.tolerance:.2g} is allowed"
        )


def _probe(description: Description) -> tuple[Tensor, Tensor]:
    """One text of tokens from all over the vocabulary, and the Hugging Face id at each fairseq index."""
    length = min(PROBE_LENGTH, description.sizes.positions)
    last = (description.vocabulary_size - 2) * 0.9  # the last rows are often an image's placeholders
    text = torch.linspace(len(SPECIALS), last, length - 2).long().tolist()
    return torch.tensor([[Vocabulary.bos, *text, Vocabulary.eos]]), torch.tensor(description.hf_ids())


def _all_weights(model: Backbone) -> list[Tensor]:
    weights: list[Tensor] = list(model.parameters())
    if isinstance(model, HuggingFaceModel) and model.published.own_class and model.description.head is None:
        weights += model.own_model.parameters()
    return weights


def _our_outputs(model: Backbone, tokens: Tensor, hf_ids: Tensor) -> Tensor:
    """By the passes that training and scoring make."""
    head = model.description.head
    everywhere = torch.arange(tokens.shape[1])
    if head is not None:
        read = everywhere if head.kind == "tagging" else everywhere[:1]
        if isinstance(model, HuggingFaceModel) and head.kind == "tagging":
            read = read[int(not model.published.adds_bos) : len(read) - int(not model.published.adds_eos)]
        return model.label_logits(tokens, everywhere, read).flatten()
    if isinstance(model, HuggingFaceModel) and model.published.own_class:
        return _their_outputs(model.own_model, hf_ids[tokens], model.description)
    logits = model.project(model.head_transform(model.features(tokens, everywhere, everywhere)))
    if not isinstance(model, HuggingFaceModel):
        logits = logits[:, hf_ids.argsort()]
    return _comparable(logits)


def _their_outputs(model: Any, ids: Tensor, description: Description) -> Tensor:
    output = model.eval()(input_ids=ids, attention_mask=torch.ones_like(ids), return_dict=True)
    published = description.published
    if published and published.own_class and description.head is None:
        tensors = [value for value in output.values() if isinstance(value, Tensor)]
        return torch.cat([_comparable(tensor) for tensor in tensors])
    logits = output["prediction_logits" if "prediction_logits" in output else "logits"]
    if logits.dim() == 3:
        logits = logits[:, : ids.shape[1]]  # some bodies pad their input
    return _comparable(logits)


def _comparable(outputs: Tensor) -> Tensor:
    return outputs.float().flatten().masked_fill(outputs.flatten() < RULED_OUT, 0)
