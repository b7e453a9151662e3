"""What a model's memory and disk follow from. Imports no torch until a shape is measured."""

import math
from dataclasses import dataclass
from typing import Any

from lpt_fairseq.models.description import Sizes

FLOAT = 4  # bytes
WIDEST_BLOCK = 1025  # of the curvature's factor A: 1,024 inputs and a bias
WIDEST_MATRIX = 512  # of its factor G. A wider one is diagonal, which costs far less than cutting A does


@dataclass(frozen=True)
class Shape:
    """Counts of numbers, unless they are named bytes."""

    weights: int
    stored_bytes: int  # of the weights, until they are trained
    layers: int
    width: int
    outside_layers: int  # weights, nearly all in the embeddings and the output layer
    map_widths: int  # the inputs and outputs of all the layers' linear maps. A token's activations follow it
    low_rank: int  # in the factors of a change of rank 1
    curvature: int  # in `laplace`'s factors
    can_recompute: bool = True
    experts: int = 0  # weights, in a mixture's stacks

    @property
    def float_bytes(self) -> int:
        return FLOAT * self.weights


def curvature_of(inputs: int, outputs: int) -> int:
    blocks = math.ceil(inputs / WIDEST_BLOCK)
    return blocks * math.ceil(inputs / blocks) ** 2 + (outputs**2 if outputs <= WIDEST_MATRIX else outputs)


def shape_of_encoder(sizes: Sizes, vocabulary_size: int) -> Shape:
    """Of our own."""
    width, wide = sizes.width, sizes.ffn_width
    maps = ([(width, width)] * 4 + [(width, wide), (wide, width)]) * sizes.layers
    weights = sizes.weight_count(vocabulary_size)
    map_widths = sum(inputs + outputs for inputs, outputs in maps)
    return Shape(
        weights=weights,
        stored_bytes=FLOAT * weights,
        layers=sizes.layers,
        width=width,
        outside_layers=weights - sum(inputs * outputs for inputs, outputs in maps),
        map_widths=map_widths,
        low_rank=map_widths,
        curvature=sum(curvature_of(inputs + 1, outputs) for inputs, outputs in maps),
    )


def shape_of_module(model: Any, is_half: bool) -> Shape:
    """Of a `transformers` model, which may be on the meta device. `is_half` is how it was published."""
    from lpt_fairseq.models.huggingface.text_part import text_layers
    from lpt_fairseq.models.linear_maps import expert_weights, inputs_and_outputs, linear_maps

    layers = text_layers(model)
    maps = []
    for linear in linear_maps(layers).values():
        inputs, outputs = inputs_and_outputs(linear)
        maps.append((inputs + (linear.bias is not None), outputs))
    map_widths = low_rank = sum(inputs + outputs for inputs, outputs in maps)

    experts_of_a_token = getattr(model.config.get_text_config(), "num_experts_per_tok", None)
    bare_weights = expert_weights(layers).values()
    for bare in bare_weights:
        *stack, rows, columns = bare.weight.shape
        low_rank += math.prod(stack) * (rows + columns)
        map_widths += (rows + columns) * (experts_of_a_token if isinstance(experts_of_a_token, int) else 1)

    weights = sum(weight.numel() for weight in model.parameters())
    return Shape(
        weights=weights,
        stored_bytes=weights * (2 if is_half else FLOAT),
        layers=max(1, len(layers)),
        width=model.get_input_embeddings().weight.shape[1],
        outside_layers=weights - sum(weight.numel() for weight in layers.parameters()),
        map_widths=map_widths,
        low_rank=low_rank,
        curvature=sum(curvature_of(*sizes) for sizes in maps),
        can_recompute=bool(model.supports_gradient_checkpointing),
        experts=sum(bare.weight.numel() for bare in bare_weights),
    )
