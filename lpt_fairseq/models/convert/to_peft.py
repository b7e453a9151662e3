"""Writing the LoRA factors that a checkpoint has gathered as one `peft` adapter."""

from pathlib import Path

import safetensors.torch
import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.convert.weights import FAMILIES
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.low_rank import STATE_NAME, all_steps_together


def write_adapter(description: Description, dtype: torch.dtype, checkpoint: Path, out: Path) -> None:
    from peft import LoraConfig

    factors = all_steps_together(description.term_states.get(STATE_NAME, {}))
    if not factors:
        raise LptError(
            f"The last step of {checkpoint} was not trained with lora. Export it without --adapter."
        )
    names = {name: _published_name(name, description) for name in factors}
    tensors = {}
    for name, (down, up) in factors.items():
        tensors[f"base_model.model.{names[name]}.lora_A.weight"] = down.to(dtype).contiguous()
        tensors[f"base_model.model.{names[name]}.lora_B.weight"] = up.to(dtype).contiguous()
    safetensors.torch.save_file(tensors, out / "adapter_model.safetensors", metadata={"format": "pt"})
    rank = len(next(iter(factors.values())).down)
    LoraConfig(r=rank, lora_alpha=rank, target_modules=sorted(names.values())).save_pretrained(str(out))


def _published_name(name: str, description: Description) -> str:
    """A linear map's name in the class that the model was published as."""
    if description.published is None:
        family = FAMILIES[description.origin.get("config", {}).get("model_type", "roberta")]
        return family.names(description.sizes.layers)[f"{name}.weight"].removesuffix(".weight")
    _, in_language_model = name.split(".", 1)
    is_bare_body = bool(description.published.pooling)
    return in_language_model.split(".", 1)[1] if is_bare_body else in_language_model
