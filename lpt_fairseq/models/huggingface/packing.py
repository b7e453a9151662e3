"""Several documents in one row, which must not attend to each other.

Most of `transformers`' decoders do so when each document's positions start again at 0. The others, such as
those with a recurrence, get each document in a row of its own.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lpt_fairseq.data.vocabulary import Vocabulary

LEAK = 1e-5  # as a share of the largest hidden state
ROUNDING = 1e-3  # likewise, between two passes of different shapes


class Rows(NamedTuple):
    """A batch as the body gets it."""

    tokens: Tensor  # [rows, length]
    places: Tensor | None = None  # its position ids
    moved_to: Tensor | None = None  # for each of the batch's positions, that in these rows

    def at(self, states: Tensor, positions: Tensor) -> Tensor:
        """[rows, length or more, width] to [positions, width]. Some bodies pad their input further."""
        positions = positions if self.moved_to is None else self.moved_to[positions]
        return states[:, : self.tokens.shape[1]].flatten(0, 1).index_select(0, positions)


def one_document_a_row(tokens: Tensor, places: Tensor) -> Rows:
    places = places.flatten()
    documents = (places == 0).cumsum(0) - 1
    rows = tokens.new_full((int(documents[-1]) + 1, int(places.max()) + 1), Vocabulary.pad)
    rows[documents, places] = tokens.flatten()
    return Rows(rows, moved_to=documents * rows.shape[1] + places)


def short_rows_joined(tokens: Tensor) -> Rows:
    """With less padding: the longest first, each goes into the first row that has room for it."""
    width = tokens.shape[1]
    columns = torch.arange(width, device=tokens.device)
    lengths = ((tokens != Vocabulary.pad) * columns).amax(1) + 1
    filled: list[int] = []  # of each new row
    starts = [0] * len(tokens)
    for number, length in sorted(enumerate(lengths.tolist()), key=lambda pair: -pair[1]):
        row = next((row for row, used in enumerate(filled) if used + length <= width), len(filled))
        if row == len(filled):
            filled.append(0)
        starts[number] = row * width + filled[row]
        filled[row] += length
    if len(filled) == len(tokens):
        return Rows(tokens)

    is_real = columns < lengths[:, None]
    moved_to = tokens.new_tensor(starts)[:, None] + columns * is_real
    rows = tokens.new_full((len(filled), width), Vocabulary.pad)
    places = torch.zeros_like(rows)
    rows.view(-1)[moved_to[is_real]] = tokens[is_real]
    places.view(-1)[moved_to[is_real]] = columns.expand_as(tokens)[is_real]
    return Rows(rows, places, moved_to.flatten())


def packing_of(body: Any) -> str:
    """Try it: the second of two documents must be as it is alone, whatever the first one is."""
    first, other, second = torch.arange(4, 13).split(3)
    ids = torch.stack([torch.cat([first, second]), torch.cat([other, second])])
    places = torch.arange(3).repeat(2, 2)
    try:
        packed = body(input_ids=ids, position_ids=places, use_cache=False)[0][:, 3:6]
    except (TypeError, ValueError, RuntimeError):  # it takes no positions, or takes them otherwise
        return "rows"
    alone = body(input_ids=second[None], use_cache=False)[0][0, :3]
    size = alone.abs().max()
    leaks = (packed[0] - packed[1]).abs().max() > LEAK * size
    return "rows" if leaks or (packed[0] - alone).abs().max() > ROUNDING * size else "positions"
