"""The one table of defaults, for `lpt run` and `lpt update` alike.

An experiment's run records the table that it began with, and keeps it. So a value here may change freely: no
finished step is trained again. Each `lpt update` takes today's.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter

from lpt_fairseq.jobs.fairseq_options import Options
from lpt_fairseq.methods.registry import all_components, options_of
from lpt_fairseq.methods.table import BUILT_IN_METHODS, METHODS, Method
from lpt_fairseq.tasks.downstream.command import DEFAULTS as FINETUNE_DEFAULTS


def _built_in_options() -> Options:
    built_in = [component for component in all_components() if component.is_built_in()]
    return {name: option.default for name, option in options_of(built_in).items()}


def _table(**values: Any) -> Any:
    return field(default_factory=lambda: dict(values))


@dataclass(frozen=True)
class Defaults:
    method: str = "laplace"  # it needs no old text, and leads the study
    protect: str = "generate"
    own_sample: dict[str, int] = _table(protecting=128, judging=48)  # examples that the starting model writes
    # Beside the pull, by objective. It lowers a decoder's drift, and does nothing for a masked model.
    sample_protection: dict[str, dict[str, float]] = _table(mlm={}, clm={"sample_kd": 2})
    train: Options = _table(
        tokens_per_sample=128,
        batch_size=32,
        lr_scheduler="polynomial_decay",
        optimizer="lifelong_adamw",
        clip_norm=1,
        seed=1,
    )

    # The rate. Adam's best one falls about in proportion to a model's width (Yang et al. 2022). It is the
    # first of these times the model's tolerance, or for a model that can't write the second, over the width.
    rate_by_tolerance: float = 5
    short_step: int = 50  # with fewer updates, the first falls as their square root
    small_batch: int = 2048  # and likewise with fewer tokens in an update
    decoder_repeats: float = 0.25  # a decoder's falls as this power of its passes, or it loses abilities
    rate_times_width: dict[str, float] = _table(mlm=0.064, clm=0.0064)
    narrowest_width: int = 128
    lora_rate: float = 10  # times that, for low-rank factors
    later_rate_scales_any_rate: bool = False  # a rate that the user has set too, as stored runs may record
    later_rate_for_outputs: bool = False  # an embedder's or a classifier's output drifts at that higher rate

    with_lora: Options = _table(laplace_weight=18)  # thin factors can't go around so strong a pull

    # How a step's text is cut, by objective, where it is not as `lpt prepare` would. A fact that is cut off
    # from its subject is learned by heart, and can't be asked for.
    examples: dict[str, str] = _table(clm="document")

    # A step's length: one pass, or more over a corpus that is too small to learn from in one.
    few_updates: int = 100
    most_passes: int = 3
    decoder_length: dict[str, int] = _table(few_updates=2000, most_passes=6, smallest_batch=8)  # for facts
    warm_up_share: float = 0.06  # of the updates, as in RoBERTa

    replay: Options = _table(size=200, every=10)
    score_matrix: str = "full"

    # For an embedder or a classifier: fitting its LM head, and the terms that every method gets.
    new_head: Options = _table(updates=200, lr=2e-3)
    output_protection: dict[str, float] = _table(output_kd=10)

    finetune_seeds: tuple[int, ...] = (1, 2, 3)

    # These are declared beside their code, and are here to be recorded.
    finetune: Options = field(default_factory=lambda: dict(FINETUNE_DEFAULTS))
    components: Options = field(default_factory=_built_in_options)
    methods: dict[str, Method] = field(default_factory=lambda: dict(BUILT_IN_METHODS))

    def row(self, method: str) -> Method:
        """A plug-in's row is never recorded, so that an edit to it takes effect."""
        return self.methods[method] if method in self.methods else METHODS[method]

    def to_record(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Defaults":
        """A default that is younger than the record has today's value."""
        components = _built_in_options() | record["components"]
        return TypeAdapter(cls).validate_python(record | {"components": components})
