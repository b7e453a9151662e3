"""The two values of `--arch`: `lifelong_roberta` for our own encoder, and `lifelong_model` for any model."""

from dataclasses import dataclass
from typing import Any, ClassVar, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel

from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.opening import build_backbone


@dataclass
class LifelongModelConfig(FairseqDataclass):
    dropout: Optional[float] = flag(None, "dropout on hidden states; by default, the model's own")  # noqa: UP045
    attention_dropout: Optional[float] = flag(None, "dropout on attention weights")  # noqa: UP045
    pooler_dropout: Optional[float] = flag(None, "dropout in a downstream head")  # noqa: UP045
    compile_layers: bool = flag(False, "compile the layers with torch.compile")
    gradient_checkpointing: bool = flag(False, "save memory by running each layer again in the backward pass")
    # A starting checkpoint sets these. From scratch, 0 means roberta-base's.
    encoder_layers: int = flag(0, "from scratch: the number of layers")
    encoder_embed_dim: int = flag(0, "from scratch: the width")
    encoder_ffn_embed_dim: int = flag(0, "from scratch: the width inside the feed-forward blocks")
    encoder_attention_heads: int = flag(0, "from scratch: the number of attention heads")
    max_positions: int = flag(0, "from scratch: the longest input")
    activation_fn: str = flag("", "from scratch: gelu, gelu_accurate or relu")


@dataclass
class LifelongRobertaConfig(LifelongModelConfig):
    dropout: float = flag(0.1, "dropout on hidden states")
    attention_dropout: float = flag(0.1, "dropout on attention weights")
    pooler_dropout: float = flag(0.1, "dropout in a downstream head")


class ModelArchitecture(BaseFairseqModel):
    """Builds the backbone that the task's starting checkpoint describes."""

    takes_any_model: ClassVar[bool] = True

    @classmethod
    def build_model(cls, cfg: LifelongModelConfig, task: Any) -> Backbone:
        if not hasattr(task, "description_for"):
            raise LptError(f"--arch {cfg._name} needs one of our tasks, such as --task lifelong_mlm.")
        description, from_scratch = task.description_for(cfg)
        if description.published and not cls.takes_any_model:
            raise LptError(
                "This model is run by transformers, not by our encoder. Pass --arch lifelong_model."
            )
        rates = {"hidden": cfg.dropout, "attention": cfg.attention_dropout, "head": cfg.pooler_dropout}
        dropouts = {place: rate for place, rate in rates.items() if rate is not None}
        if not all(0 <= rate < 1 for rate in dropouts.values()):
            raise LptError(f"Dropout rates must be at least 0 and below 1, not {dropouts}.")

        model = build_backbone(description, dropouts, blank=not from_scratch)
        if cfg.gradient_checkpointing:
            model.recompute_layers()
        if cfg.compile_layers:
            model.compile_layers()
        return model


class RobertaArchitecture(ModelArchitecture):
    takes_any_model = False


ARCHITECTURES = {
    "lifelong_model": (ModelArchitecture, LifelongModelConfig),
    "lifelong_roberta": (RobertaArchitecture, LifelongRobertaConfig),
}
