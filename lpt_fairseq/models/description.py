"""What a checkpoint says about itself: enough to build its model, to tokenize for it and to export it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Sizes:
    """The encoder's shape. The defaults are roberta-base's."""

    layers: int = 12
    width: int = 768
    ffn_width: int = 3072
    heads: int = 12
    positions: int = 512  # the longest input; the table has two more rows, as in fairseq
    norm_eps: float = 1e-5
    activation: str = "gelu"  # or "gelu_accurate" (the tanh form), or "relu"


@dataclass(frozen=True)
class Head:
    """A downstream head: one output per label, for `<s>` or, when `kind` is "tagging", for each word."""

    kind: str
    labels: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)  # what predicting on new text needs


@dataclass(frozen=True)
class Description:
    sizes: Sizes
    vocabulary_size: int
    dictionary: str  # its digest; empty for a stock checkpoint with no dict.txt beside it
    files: dict[str, bytes] = field(default_factory=dict, repr=False)  # dict.txt and the tokenizer
    origin: dict[str, Any] = field(default_factory=dict, repr=False)  # what export needs
    adapters: tuple[str, ...] = ()  # the steps that have one, oldest first
    adapter_reduction: int = 16
    fused: bool = False
    head: Head | None = None
    term_states: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # tensors, by loss term

    def write_files(self, folder: Path) -> None:
        """Write the dictionary and the tokenizer into a folder."""
        for name, content in self.files.items():
            (folder / Path(name).name).write_bytes(content)
