"""Writing our own encoder as the BERT, RoBERTa or XLM-R that it came from."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert.config import original_config
from lpt_fairseq.models.convert.tokenizer_out import huggingface_ids, write_tokenizer
from lpt_fairseq.models.convert.weights import FAMILIES, Family, to_huggingface, with_one_token_type
from lpt_fairseq.models.description import Description, Head
from lpt_fairseq.models.huggingface.building import label_settings


def write_huggingface(
    description: Description, fairseq_weights: Weights, dtype: torch.dtype, out: Path
) -> dict[str, Any]:
    """Write the weights and the tokenizer, and return the config."""
    with TemporaryDirectory() as scratch:
        description.write_files(Path(scratch))
        write_tokenizer(description, Path(scratch), out)
        hf_ids = huggingface_ids(Path(scratch), description.vocabulary_size)

    config = original_config(description, hf_ids)
    family = FAMILIES[config["model_type"]]
    spare = description.origin.get("spare", {})
    hf_weights = to_huggingface(
        fairseq_weights, spare, family, description.sizes.layers, hf_ids, pad_id=hf_ids[Vocabulary.pad]
    )
    if not config.get("tie_word_embeddings", True):  # they were equal all the same, and have stayed so
        hf_weights[f"{family.lm_head}.decoder.weight"] = hf_weights[family.embedding("word")].clone()
        hf_weights[f"{family.lm_head}.decoder.bias"] = hf_weights[f"{family.lm_head}.bias"].clone()

    config["architectures"] = [f"{family.class_prefix}ForMaskedLM"]
    if description.head is not None:
        hf_weights = _with_head(hf_weights, fairseq_weights, family, description.head)
        if description.head.pair_separators:
            hf_weights = with_one_token_type(hf_weights)
        unit = "Token" if description.head.kind == "tagging" else "Sequence"
        config["architectures"] = [f"{family.class_prefix}For{unit}Classification"]
        config |= label_settings(description.head)
    tensors = {name: tensor.to(dtype).contiguous() for name, tensor in hf_weights.items()}
    safetensors.torch.save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})
    return config


def _with_head(hf_weights: Weights, fairseq_weights: Weights, family: Family, head: Head) -> Weights:
    """Hugging Face's weights, with the fine-tuned head in place of the pretraining heads."""
    kept = (f"{family.body}.embeddings.", f"{family.body}.encoder.")
    weights = {name: tensor for name, tensor in hf_weights.items() if name.startswith(kept)}
    if head.kind == "tagging":
        modules = {"head.out_proj": "classifier"}
    else:
        modules = {"head.dense": family.sentence_dense, "head.out_proj": family.sentence_output}
    for source, target in modules.items():
        for part in ("weight", "bias"):
            weights[f"{target}.{part}"] = fairseq_weights[f"{source}.{part}"]
    return weights
