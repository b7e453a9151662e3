"""`lpt export`: a checkpoint becomes a Hugging Face folder of the architecture that it came from."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import write_json
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert.config import original_config
from lpt_fairseq.models.convert.destination import output_folder
from lpt_fairseq.models.convert.importing import read_model
from lpt_fairseq.models.convert.tokenizer_out import huggingface_ids, write_tokenizer
from lpt_fairseq.models.convert.weights import FAMILIES, Family, to_huggingface
from lpt_fairseq.models.description import Head


def export_model(checkpoint: Path, hf_dir: Path) -> str:
    """Returns the name of the `transformers` class that loads `hf_dir`."""
    if not checkpoint.exists():
        raise LptError(f"{checkpoint}: no such checkpoint, model folder or run.")
    with output_folder(hf_dir) as out, TemporaryDirectory() as scratch:
        description, fairseq_weights = read_model(checkpoint)
        if description.adapters:
            raise LptError(
                f"{checkpoint} has adapters ({', '.join(description.adapters)}), for which the original "
                "architecture has no place. Export another method's model, or use this one through fairseq."
            )
        tokenizer_folder = Path(scratch)
        description.write_files(tokenizer_folder)
        write_tokenizer(description, tokenizer_folder, out)
        hf_ids = huggingface_ids(tokenizer_folder, description.vocabulary_size)

        config = original_config(description, hf_ids)
        family = FAMILIES[config["model_type"]]
        spare = description.origin.get("spare", {})
        hf_weights = to_huggingface(
            fairseq_weights, spare, family, description.sizes.layers, hf_ids, pad_id=hf_ids[Vocabulary.pad]
        )

        config["architectures"] = [f"{family.class_prefix}ForMaskedLM"]
        if description.head is not None:
            hf_weights = _with_head(hf_weights, fairseq_weights, family, description.head)
            config |= _head_config(family, description.head)
        write_json(out / "config.json", config)
        tensors = {name: tensor.float().contiguous() for name, tensor in hf_weights.items()}
        safetensors.torch.save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})
        shutil.copymode(out / "config.json", out / "model.safetensors")  # safetensors ignores the umask
    return config["architectures"][0]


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


def _head_config(family: Family, head: Head) -> dict[str, Any]:
    unit = "Token" if head.kind == "tagging" else "Sequence"
    config: dict[str, Any] = {
        "architectures": [f"{family.class_prefix}For{unit}Classification"],
        "id2label": dict(enumerate(head.labels)),
        "label2id": {label: index for index, label in enumerate(head.labels)},
    }
    if head.kind == "multilabel":
        config["problem_type"] = "multi_label_classification"
    return config
