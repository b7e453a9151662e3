"""Writing a model that `transformers` runs, in the class and with the files that it came with."""

from pathlib import Path
from typing import Any

import torch

from lpt_fairseq.files import write_json
from lpt_fairseq.models.convert.config import FILE_KEYS, LABEL_KEYS, without
from lpt_fairseq.models.convert.source import read_settings
from lpt_fairseq.models.convert.tokenizer_out import write_original_files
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
        spare = {}
    elif model.published.own_class:
        module, spare = model.own_model, {}
        config["architectures"] = [type(module).__name__]  # an embedder's may name a head that it has lost
    config["architectures"] = config.get("architectures") or [type(module).__name__]

    with calling_transformers("this checkpoint"):
        spare = {name: each.to(dtype) if each.is_floating_point() else each for name, each in spare.items()}
        if getattr(module, "generation_config", None):  # the original's file is kept, even if it is at fault
            module.generation_config = type(module.generation_config)()
        weights = module.to(dtype).state_dict() | spare
        if description.head is not None and description.head.pair_separators:
            weights = with_one_token_type(weights)
        module.save_pretrained(out, state_dict=weights)
        (out / "generation_config.json").unlink(missing_ok=True)
    write_original_files(description, out)
    if description.head is not None:
        _keep_only_tokenizer(list(description.original_files), out)
        _name_padding_token(config["pad_token_id"], out)
    return config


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
