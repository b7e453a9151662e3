"""A model's traits before it is imported. Its config alone tells them, unless it may lack its LM head.

Planning calls this, so fairseq and `transformers` are imported only where they are needed.
"""

import re
from dataclasses import replace
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.description import Sizes, Traits
from lpt_fairseq.models.io.config import (
    LANGUAGE_MODEL_CLASS,
    PLAIN_ENCODER,
    check_not_quantised,
    model_type,
    read_config,
)
from lpt_fairseq.models.io.source import (
    EMBEDDER_FILE,
    GatedError,
    HubError,
    download_settings,
    is_adapter,
    locate,
    locate_base,
)
from lpt_fairseq.models.shape import Shape, shape_of_encoder, shape_of_module

OUR_CLASS = re.compile(r"(Bert|Roberta|XLMRoberta)For(MaskedLM|PreTraining)")
OUR_TYPES = ("bert", "roberta", "xlm-roberta")
USUAL_SETTINGS = PLAIN_ENCODER | {"hidden_act": "gelu", "tie_word_embeddings": True}


def hub_traits(name: str) -> Traits:
    """Without the hub they can't be known. The run then stops later, when it fetches the model."""
    try:
        return _from_config(_described_by(download_settings(name))) or _from_weights(locate(name))
    except GatedError:
        raise
    except HubError:
        return Traits()


def _described_by(folder: Path) -> Path:
    """An adapter has the config of its base."""
    return locate_base(folder, with_weights=False) if is_adapter(folder) else folder


def local_traits(path: Path) -> Traits:
    """Of a Hugging Face folder, a fairseq folder or a checkpoint."""
    if is_adapter(path) or (path / "config.json").exists():
        return _from_config(_described_by(path)) or _from_weights(path)
    from lpt_fairseq.models.io.fairseq import checkpoint_in
    from lpt_fairseq.models.store import read_description

    return read_description(checkpoint_in(path)).traits


def hub_width(name: str) -> int:
    try:
        return _stated_width(download_settings(name)) or local_width(locate(name))
    except HubError:  # as in `hub_traits`
        return Sizes.width


def local_width(path: Path) -> int:
    if not path.exists():  # the job's own check will say so
        return Sizes.width
    if width := _stated_width(path):
        return width
    from lpt_fairseq.models.io.convert import read_any_format

    return read_any_format(path)[0].sizes.width


def _stated_width(folder: Path) -> int | None:
    settings = read_config(_described_by(folder)) if folder.is_dir() else {}
    settings = settings.get("text_config") or settings
    return next(
        (settings[key] for key in ("hidden_size", "dim", "n_embd", "d_model") if key in settings), None
    )


def shape_of(path: Path) -> Shape | None:
    """Of a Hugging Face folder, a fairseq folder or a checkpoint. None where import will find a fault."""
    try:
        if is_adapter(path) or (path / "config.json").exists():
            return _shape_by_config(_described_by(path))
        return _shape_of_checkpoint(path)
    except (LptError, TypeError):
        return None


def _shape_by_config(folder: Path) -> Shape:
    settings = read_config(folder)
    if model_type(settings) in OUR_TYPES:
        sizes = Sizes(
            settings.get("num_hidden_layers", Sizes.layers),
            settings.get("hidden_size", Sizes.width),
            settings.get("intermediate_size", Sizes.ffn_width),
        )
        return shape_of_encoder(sizes, settings.get("vocab_size", 0))
    from lpt_fairseq.models.io.loading import shape_by_config

    return shape_by_config(folder)


def _shape_of_checkpoint(path: Path) -> Shape:
    import torch

    from lpt_fairseq.models.huggingface.building import LANGUAGE_MODELS, build_module
    from lpt_fairseq.models.io.fairseq import checkpoint_in
    from lpt_fairseq.models.store import WEIGHTS, read_description

    checkpoint = checkpoint_in(path)
    description = read_description(checkpoint)
    if description.published is None:
        return shape_of_encoder(description.sizes, description.vocabulary_size)
    with torch.device("meta"):
        module = build_module(description, LANGUAGE_MODELS[description.published.objective], {}, blank=True)
    shape, stored = shape_of_module(module, is_half=False), checkpoint.with_name(WEIGHTS)
    return replace(shape, stored_bytes=stored.stat().st_size) if stored.exists() else shape


def is_for_our_encoder(folder: Path) -> bool:
    if model_type(read_config(folder)) not in OUR_TYPES:
        return False
    from lpt_fairseq.models.io.bert import fits_our_encoder

    return fits_our_encoder(folder)


def _from_config(folder: Path) -> Traits | None:
    """None where only the weights can tell."""
    check_not_quantised(folder)
    settings = read_config(folder)
    declared = str((settings.get("architectures") or [""])[0])
    if (folder / EMBEDDER_FILE).exists():
        return None
    if model_type(settings) in OUR_TYPES:
        is_usual = all(settings.get(key, usual) == usual for key, usual in USUAL_SETTINGS.items())
        return Traits() if is_usual and OUR_CLASS.fullmatch(declared) else None
    if not LANGUAGE_MODEL_CLASS.fullmatch(declared):
        return None
    from lpt_fairseq.models.io.loading import has_dropout, load_config, objective_for

    config = load_config(folder)
    positions = getattr(config.get_text_config(), "max_position_embeddings", 0)
    return Traits(
        objective_for(config, folder),
        own_encoder=False,
        has_dropout=has_dropout(config),
        positions=positions if positions and positions > 0 else None,
    )


def _from_weights(folder: Path) -> Traits:
    from lpt_fairseq.models.io.convert import read_any_format

    if not is_adapter(folder) and is_for_our_encoder(folder):
        return Traits()
    return read_any_format(folder)[0].traits
