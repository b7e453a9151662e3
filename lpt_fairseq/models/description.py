"""What a stored model says about itself: enough to build it, to tokenize for it and to export it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lpt_fairseq.data.stream import tokenizer_files
from lpt_fairseq.data.tokenizers.id_order import IdOrder
from lpt_fairseq.data.vocabulary import Vocabulary


@dataclass(frozen=True)
class Sizes:
    """A model's shape. The defaults are roberta-base's."""

    layers: int = 12
    width: int = 768
    ffn_width: int = 3072
    heads: int = 12
    positions: int = 512  # the longest input; the table has two more rows, as in fairseq
    norm_eps: float = 1e-5
    activation: str = "gelu"  # or "gelu_accurate" (the tanh form), or "relu"

    def weight_count(self, vocabulary_size: int) -> int:
        """Of a RoBERTa, less its biases and norms."""
        layer = 4 * self.width**2 + 2 * self.width * self.ffn_width
        embeddings_and_head = (vocabulary_size + self.positions + self.width) * self.width
        return self.layers * layer + embeddings_and_head


@dataclass(frozen=True)
class Head:
    """A downstream head: one output per label, for `<s>` or, when `kind` is "tagging", for each word."""

    kind: str
    labels: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)  # what predicting on new text needs

    @property
    def pair_separators(self) -> int:
        """How many `</s>` stand between the two texts of a pair. 0 if it reads single texts."""
        return self.settings.get("pair_separators", 0)


@dataclass(frozen=True)
class Traits:
    """What decides which jobs and methods suit a model. The defaults are those of our own encoder."""

    objective: str = "mlm"  # or "clm"
    own_encoder: bool = True  # or else `transformers` runs it
    has_dropout: bool = True
    positions: int | None = None  # the longest input, where it is known
    needs_head: bool = False  # its LM head is new, and has not been fitted yet
    output: str = ""  # what it is for, if not language modelling: "embeddings" or "scores"


@dataclass(frozen=True)
class Published:
    """A model that `transformers` runs, as import found it. Names are those of its language model."""

    objective: str
    body: str  # the module that gives the hidden states
    own_head: bool  # its logits are more than a product, so the chunked loss can't be used
    has_dropout: bool
    adds_bos: bool  # whether its tokenizer frames a text with `<s>`,
    adds_eos: bool  # and with `</s>`
    pair_separators: int = 1  # how many `</s>` it puts between two texts
    pair_types: bool = False  # whether the second has token type 1
    new_weights: tuple[str, ...] = ()  # those of an LM head that import has attached
    needs_head: bool = False  # until they are fitted
    own_class: str = ""  # for a model that came without an LM head: its class in `transformers`
    pooling: str = ""  # for such a model without a head of any kind: how its embedding is made
    # How a decoder keeps the documents of an example apart: by "positions", or in "rows" of their own.
    packing: str = ""  # empty where they attend to each other
    ends_documents: bool = True  # whether a decoder is to predict their ends. A chat model ends only turns

    @property
    def output(self) -> str:
        if not self.own_class:
            return ""
        return "embeddings" if self.pooling else "scores"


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
    # Tensors, by component. Those of a model folder are read only when they are asked for.
    term_states: Mapping[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    published: Published | None = None  # None for our own encoder

    def as_dict(self) -> dict[str, Any]:
        """Copies no tensor, as `asdict` would."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("sizes", "head", "published"):
            if values[name] is not None:
                values[name] = asdict(values[name])
        return values

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Description":
        values = _with_tuples(values)
        for name, part in (("sizes", Sizes), ("head", Head), ("published", Published)):
            if values.get(name):
                values[name] = part(**_with_tuples(values[name]))
        return cls(**values)

    @property
    def traits(self) -> Traits:
        published = self.published
        if published is None:
            return Traits(positions=self.sizes.positions)
        return Traits(
            objective=published.objective,
            own_encoder=False,
            has_dropout=published.has_dropout,
            positions=self.sizes.positions,
            needs_head=published.needs_head,
            output=published.output,
        )

    @property
    def pair_separators(self) -> int:
        """How many `</s>` its tokenizer puts between two texts."""
        if self.published:
            return self.published.pair_separators
        return 1 if self.was_bert else 2

    @property
    def was_bert(self) -> bool:
        return self.origin.get("config", {}).get("model_type") == "bert"

    @property
    def pretrained_pooler(self) -> dict[str, Any]:
        """The weight and bias of an imported BERT's pooler, or nothing. RoBERTa's was never trained."""
        spare, prefix = self.origin.get("spare", {}), "bert.pooler.dense."
        return {name.removeprefix(prefix): spare[name] for name in spare if name.startswith(prefix)}

    @property
    def original_files(self) -> dict[str, bytes]:
        """Those of an imported Hugging Face folder that export gives back, by their relative paths."""
        return {name: content.numpy().tobytes() for name, content in self.origin.get("tokenizer", {}).items()}

    def after_step_with(self, adaptations: list[str]) -> "Description":
        """Adds a step to the record of what has changed the published weights, if the model has one."""
        if "trained_with" not in self.origin:
            return self
        steps = [*self.origin["trained_with"], adaptations]
        return replace(self, origin=self.origin | {"trained_with": steps})

    def write_files(self, folder: Path) -> None:
        """Write the dictionary and the tokenizer into a folder."""
        for name, content in self.files.items():
            (folder / Path(name).name).write_bytes(content)

    @contextmanager
    def tokenizer_folder(self) -> Iterator[Path]:
        """A temporary folder with the dictionary and the tokenizer."""
        with TemporaryDirectory() as folder:
            self.write_files(Path(folder))
            yield Path(folder)

    def hf_ids(self) -> list[int]:
        """The Hugging Face id at each fairseq index."""
        if "special_tokens.json" not in self.files:
            return list(range(self.vocabulary_size))
        with self.tokenizer_folder() as folder:
            return IdOrder(folder, self.vocabulary_size).hf_ids


def describe(sizes: Sizes, tokenizer_folder: Path, origin: dict[str, Any]) -> Description:
    """Of a model that has just been imported or made."""
    vocabulary = Vocabulary.read(tokenizer_folder / "dict.txt")
    return Description(sizes, len(vocabulary), vocabulary.digest, tokenizer_files(tokenizer_folder), origin)


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    """JSON turns them into lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
