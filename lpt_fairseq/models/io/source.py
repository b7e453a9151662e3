"""Finding a model's files, on disk, in a run or on the Hugging Face hub. Imports no torch."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.io.config import read_settings
from lpt_fairseq.transformers_library import trusts_remote_code

logger = logging.getLogger(__name__)

GPT2 = "openai-community/gpt2"
HUB_TIMEOUT = 10  # seconds
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
EMBEDDER_FILE = "modules.json"  # sentence-transformers'. Its config may name a head that is long gone
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # or else NAME.index.json lists the shards
# The tokenizer, the generation config, chat templates, the licence, and sentence-transformers' modules.
SIDE_FILE = re.compile(
    r"[^./][^/]*\.(json|txt|model|codes|tiktoken|jinja)|(LICEN[SC]E|NOTICE)[^/]*"
    r"|(\d+_\w+|additional_chat_templates)/[^./][^/]*\.(json|jinja|safetensors|bin)"
)
# Files of those types that an export must not inherit: they describe other weights, or their training.
NOT_SIDE_FILE = re.compile(
    r"(adapter_|data_)?config\.json|.*\.index\.json|trainer_state\.json|.*_results\.json"
)
OWN_CODE = re.compile(r"\w+\.py")


class HubError(LptError):
    """The hub can't be reached, or doesn't serve this model."""


class RunsBase(NamedTuple):
    """What a run knows of the model that its last unbroken series of lora steps started from."""

    checkpoint: Path  # it may have been deleted
    step: str  # the model is the one after this step
    export_flags: str  # those of `lpt export` that choose it
    is_published: bool  # it is the Hugging Face model that the run began with


def locate(name_or_path: str | Path) -> Path:
    """The local folder or checkpoint of a model, downloaded first if it is a hub name."""
    path = Path(name_or_path).expanduser()
    if path.exists():
        return path
    name = str(name_or_path)
    if not HUB_NAME.fullmatch(name) or path.suffix == ".pt":
        raise LptError(f"{name}: no such model folder or checkpoint.")
    return download(name)


def download(name: str, only: tuple[str, ...] = ()) -> Path:
    """The cached folder of a hub model: its config, tokenizer and weights, or `only` some files."""
    import huggingface_hub as hub

    try:
        # Asked first because it fails at once, where a download retries for minutes.
        info = hub.model_info(name, timeout=HUB_TIMEOUT)
        if only:
            wanted = only
        else:
            listing = info.siblings or []
            wanted = _model_files(name, [file.rfilename for file in listing])
        paths = [hub.hf_hub_download(name, file) for file in wanted]
    except Exception as error:  # the HTTP library, and so its errors, changes with the hub's version
        first_line = str(error).strip().partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line}"
        folder = _cached_folder(name, only)
        if folder is None:
            raise HubError(
                f"{name} is not a folder here, and the Hugging Face hub didn't serve it ({cause}). "
                "Check the name and the connection, or download the model and give its folder."
            ) from error
        logger.warning("The hub didn't serve %s (%s): using the cached copy.", name, cause)
        return folder
    if not (only or "config.json" in wanted):
        raise HubError(f"{name} on the Hugging Face hub holds no model.")
    return Path(paths[-1]).parent  # the weights come last, and are in no subfolder


def holds_gpt2_ids(vocabulary: Vocabulary) -> bool:
    """As the dictionary of fairseq's own RoBERTa does."""
    numeric_symbols = sum(symbol.isdecimal() for symbol in vocabulary.symbols)
    return numeric_symbols > len(vocabulary) / 2


def gpt2_files(folder: Path) -> tuple[Path, Path]:
    """GPT-2's vocabulary and merges: from a fairseq model's folder if it has them, and else from the hub."""
    encoder, merges = folder / "encoder.json", folder / "vocab.bpe"
    if encoder.exists() and merges.exists():
        return encoder, merges
    cached = download(GPT2, only=("vocab.json", "merges.txt"))
    return cached / "vocab.json", cached / "merges.txt"


def hub_failure(name: str) -> str | None:
    """Why the hub doesn't answer for a model, if it doesn't."""
    import huggingface_hub as hub

    try:
        hub.model_info(name, timeout=HUB_TIMEOUT)
    except Exception as error:  # as in `download`
        return type(error).__name__
    return None


def side_files(folder: Path) -> list[str]:
    """The relative paths of what belongs to a model beside its config and its weights."""
    paths = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file()]
    return sorted(filter(_is_side_file, (path.relative_to(folder).as_posix() for path in paths)))


def _is_side_file(name: str) -> bool:
    if OWN_CODE.fullmatch(name):
        return trusts_remote_code()
    return bool(SIDE_FILE.fullmatch(name)) and not NOT_SIDE_FILE.fullmatch(name)


def shards_in(index: Path) -> list[str]:
    """The files that an index of weights lists. Their names follow no rule."""
    weight_map = read_settings(index).get("weight_map") or {}
    return sorted({Path(file).name for file in weight_map.values()})


def _model_files(name: str, files: list[str]) -> tuple[str, ...]:
    """Which of a repository's files to download.

    The weights come last, so that a cache that has them has all the rest.
    """
    from huggingface_hub import hf_hub_download

    settings = [file for file in files if file in ("config.json", "README.md") or _is_side_file(file)]
    for weights in WEIGHT_FILES:
        index = f"{weights}.index.json"
        if weights in files:
            return (*settings, weights)
        if index in files:
            return (*settings, *shards_in(Path(hf_hub_download(name, index))))
    return tuple(settings)


def _cached_folder(name: str, only: tuple[str, ...]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, only[0] if only else "config.json")
    if not isinstance(found, str):
        return None
    folder = Path(found).parent
    if only:
        complete = all((folder / file).exists() for file in only)
    else:
        complete = any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))
    return folder if complete else None
