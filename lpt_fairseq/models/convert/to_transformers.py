"""Writing a model that `transformers` runs, in the class and with the files that it came with."""

from pathlib import Path
from typing import Any

import torch

from lpt_fairseq.files import write_json
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert.config import DRAFT_LAYER_KEYS, FILE_KEYS, LABEL_KEYS, with_settings, without
from lpt_fairseq.models.convert.layout import published_weights
from lpt_fairseq.models.convert.source import read_settings
from lpt_fairseq.models.convert.tokenizer_out import write_original_files
from lpt_fairseq.models.convert.weight_files import write_weights
from lpt_fairseq.models.convert.weights import with_one_token_type
from lpt_fairseq.models.huggingface.building import label_settings
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

_TOKENIZER_PARTS = ("token", "vocab", "merges", "piece", "bpe", "chat_template", "LICEN", "NOTICE", ".py")


def write_transformers(model: HuggingFaceModel, dtype: torch.dtype, out: Path) -> dict[str, Any]:
    """Write the weights and all other files, and return the config."""
    description = model.description
    config = without(description.origin["config"], *FILE_KEYS)
    module, spare = model.module, description.origin["spare"]
    if description.head is not None:
        config = without(config, *LABEL_KEYS) | label_settings(description.head)
        config |= {"architectures": [type(module).__name__], "pad_token_id": module.config.pad_token_id}
        config = with_settings(config, {"pad_token_id": module.config.pad_token_id})
        spare = {}
    elif model.published.own_class:
        module, spare = model.own_model, {}
        config["architectures"] = [type(module).__name__]  # an embedder's may name a head that it has lost
    elif not _is_a_class(config.get("architectures")):
        config["architectures"] = [type(module).__name__]

    layout = description.origin.get("layout") if description.head is None else None
    with calling_transformers("this checkpoint"):
        if layout:
            spare = layout["untrained"]
            write_weights(published_weights(module, layout, dtype), out)
        else:
            weights = module.state_dict() | spare
            if description.head is not None and description.head.pair_separators:
                weights = with_one_token_type(weights)
            _save_as_transformers_does(module, weights, dtype, out)
    runs_draft_layers = any("mtp" in name for name, _ in module.named_modules())
    if not (runs_draft_layers or spare):  # then none were written
        config = with_settings(config, dict.fromkeys(DRAFT_LAYER_KEYS, 0))
    write_original_files(description, out)
    if description.head is not None:
        _keep_only_tokenizer(list(description.original_files), out)
        _name_padding_token(config["pad_token_id"], out)
    return config


def _is_a_class(architectures: list[str] | None) -> bool:
    """Old configs name classes that have been renamed since."""
    import transformers

    return bool(architectures and hasattr(transformers, architectures[0]))


def _save_as_transformers_does(module: Any, weights: Weights, dtype: torch.dtype, out: Path) -> None:
    """For a model with a new head, and for one that was imported without a layout."""
    if getattr(module, "generation_config", None):  # the original's file is kept, even if it is at fault
        module.generation_config = type(module.generation_config)()
    by_place: dict[tuple[int, torch.Size], torch.Tensor] = {}  # so that tied weights stay one tensor
    for name, tensor in weights.items():
        if tensor.is_floating_point():
            weights[name] = by_place.setdefault((tensor.data_ptr(), tensor.shape), tensor.to(dtype))
    module.save_pretrained(out, state_dict=weights)
    (out / "generation_config.json").unlink(missing_ok=True)


def _keep_only_tokenizer(names: list[str], out: Path) -> None:
    """A fine-tuned classifier is no longer the embedder or the generator that the other files describe."""
    for name in names:
        if not any(part in name for part in _TOKENIZER_PARTS):
            (out / name).unlink()
    for folder in out.iterdir():
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def _name_padding_token(pad_id: int, out: Path) -> None:
    """A decoder's tokenizer may have none, and then a classifier could be given no batch."""
    with calling_transformers("this checkpoint's tokenizer") as library:
        tokenizer = library.AutoTokenizer.from_pretrained(out, trust_remote_code=trusts_remote_code())
    if tokenizer.pad_token_id is None:
        path = out / "tokenizer_config.json"
        write_json(path, read_settings(path) | {"pad_token": tokenizer.convert_ids_to_tokens(pad_id)})
