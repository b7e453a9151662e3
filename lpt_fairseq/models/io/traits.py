"""A model's traits before it is imported. Its config alone tells them, unless it may lack its LM head.

Planning calls this, so fairseq and `transformers` are imported only where they are needed.
"""

import re
from contextlib import suppress
from pathlib import Path

from lpt_fairseq.models.description import Sizes, Traits
from lpt_fairseq.models.io.config import (
    LANGUAGE_MODEL_CLASS,
    PLAIN_ENCODER,
    check_not_quantised,
    model_type,
    read_config,
)
from lpt_fairseq.models.io.source import EMBEDDER_FILE, HubError, download, locate

OUR_CLASS = re.compile(r"(Bert|Roberta|XLMRoberta)For(MaskedLM|PreTraining)")
OUR_TYPES = ("bert", "roberta", "xlm-roberta")
USUAL_SETTINGS = PLAIN_ENCODER | {"hidden_act": "gelu", "tie_word_embeddings": True}


def hub_traits(name: str) -> Traits:
    """Without the hub they can't be known. The run then stops later, when it fetches the model."""
    try:
        folder = download(name, only=("config.json",))
        with suppress(HubError):
            download(name, only=(EMBEDDER_FILE,))
        return _from_config(folder) or _from_weights(locate(name))
    except HubError:
        return Traits()


def local_traits(path: Path) -> Traits:
    """Of a Hugging Face folder, a fairseq folder or a checkpoint."""
    if (path / "config.json").exists():
        return _from_config(path) or _from_weights(path)
    from lpt_fairseq.models.io.fairseq import checkpoint_in
    from lpt_fairseq.models.store import read_description

    return read_description(checkpoint_in(path)).traits


def hub_width(name: str) -> int:
    try:
        return _stated_width(download(name, only=("config.json",))) or local_width(locate(name))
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
    settings = read_config(folder) if folder.is_dir() else {}
    settings = settings.get("text_config") or settings
    return next(
        (settings[key] for key in ("hidden_size", "dim", "n_embd", "d_model") if key in settings), None
    )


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

    return Traits() if is_for_our_encoder(folder) else read_any_format(folder)[0].traits
