"""Finding a model's files, on disk, in a run or on the Hugging Face hub. Imports no torch."""

import logging
import re
from collections.abc import Callable, Iterable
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
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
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


class GatedError(HubError):
    """The hub serves this model only to those who have accepted its terms."""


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


def download(name: str, only: tuple[str, ...] = (), revision: str | None = None) -> Path:
    """The cached folder of a hub model: its config, tokenizer and weights, or `only` some files."""
    if only:
        return _fetch(name, revision, lambda _: list(only), lambda folder: _has_all(folder, only))
    return _fetch(name, revision, lambda files: _model_files(name, revision, files), _has_weights)


def download_settings(name: str, revision: str | None = None) -> Path:
    """The same with only the files that say what kind of model it is."""
    kinds = ("config.json", ADAPTER_CONFIG, EMBEDDER_FILE)

    def is_described(folder: Path) -> bool:
        return (folder / "config.json").exists() or is_adapter(folder)

    return _fetch(name, revision, lambda files: [file for file in files if file in kinds], is_described)


def _fetch(
    name: str,
    revision: str | None,
    choose: Callable[[list[str]], list[str]],
    is_whole: Callable[[Path], bool],
) -> Path:
    """`choose` picks among the repository's files, and `is_whole` says whether a folder will do."""
    import huggingface_hub as hub

    try:
        # Asked first because it fails at once, where a download retries for minutes.
        info = hub.model_info(name, revision=revision, timeout=HUB_TIMEOUT)
        wanted = choose([file.rfilename for file in info.siblings or []])
        paths = [Path(hub.hf_hub_download(name, file, revision=revision)) for file in wanted]
    except Exception as error:  # the HTTP library, and so its errors, changes with the hub's version
        folder = _cached_folder(name, revision)
        if folder is None or not is_whole(folder):
            raise _refusal(name, error) from error
        logger.warning("The hub didn't serve %s (%s): using the cached copy.", name, _cause(error))
        return folder
    folders = {path.parent for path, file in zip(paths, wanted, strict=True) if "/" not in file}
    if len(folders) > 1:  # each revision has its own
        raise HubError(f"{name} changed on the Hugging Face hub while it was downloaded. Try again.")
    if not any(map(is_whole, folders)):
        raise HubError(
            f"{name} on the Hugging Face hub holds no model that transformers loads, with a config.json and "
            "weights in safetensors or PyTorch files. Name the repository of the original model."
        )
    return folders.pop()


def _refusal(name: str, error: Exception) -> HubError:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(error, GatedRepoError):
        return GatedError(f"{name} is gated. Accept its terms on its page of the hub, and then {log_in}.")
    cure = "Check the name and the connection, or download the model and give its folder"
    if isinstance(error, RepositoryNotFoundError):
        cure = f"Check the name. If the model is private, {log_in}"
    return HubError(
        f"{name} is not a folder here, and the Hugging Face hub didn't serve it ({_cause(error)}). {cure}."
    )


def _cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).exists()


def local_base(adapter: Path) -> Path | None:
    """The model that a `peft` adapter is for, if it lies beside the adapter or in a folder that it names."""
    if _has_whole_model(adapter):
        return adapter
    name = read_settings(adapter / ADAPTER_CONFIG).get("base_model_name_or_path") or ""
    for folder in (adapter / name, Path(name).expanduser()):
        if name and _has_whole_model(folder):
            return folder.absolute()
    return None


def locate_base(adapter: Path, with_weights: bool = True) -> Path:
    """The same, or else the one that it names on the hub."""
    if folder := local_base(adapter):
        return folder
    settings = read_settings(adapter / ADAPTER_CONFIG)
    name, revision = str(settings.get("base_model_name_or_path") or ""), settings.get("revision")
    if not HUB_NAME.fullmatch(name):
        raise LptError(
            f"The adapter in {adapter} must be merged into its base, and there is no model at {name!r}. "
            f"Correct base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
    try:
        return download(name, revision=revision) if with_weights else download_settings(name, revision)
    except HubError as error:
        raise type(error)(f"The adapter in {adapter} must be merged into its base. {error}") from error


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


def _model_files(name: str, revision: str | None, files: list[str]) -> list[str]:
    """Which of a repository's files to download.

    The weights come last, so that a cache that has them has all the rest.
    """
    from huggingface_hub import hf_hub_download

    named = ("config.json", ADAPTER_CONFIG, "README.md")
    wanted = [file for file in files if file in named or _is_side_file(file)]
    for weights in WEIGHT_FILES:
        index = f"{weights}.index.json"
        if weights in files:
            wanted.append(weights)
            break
        if index in files:
            wanted += shards_in(Path(hf_hub_download(name, index, revision=revision)))
            break
    return wanted + [file for file in ADAPTER_WEIGHTS if file in files][:1]


def _cached_folder(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for file in ("config.json", ADAPTER_CONFIG, "vocab.json"):
        found = try_to_load_from_cache(name, file, revision=revision)
        if isinstance(found, str):
            return Path(found).parent
    return None


def _has_weights(folder: Path) -> bool:
    if is_adapter(folder):
        return any((folder / name).exists() for name in ADAPTER_WEIGHTS)
    return _has_whole_model(folder)


def _has_whole_model(folder: Path) -> bool:
    for name in WEIGHT_FILES:
        shards = shards_in(folder / f"{name}.index.json")
        if (folder / name).exists() or (shards and _has_all(folder, shards)):
            return (folder / "config.json").exists()
    return False


def _has_all(folder: Path, names: Iterable[str]) -> bool:
    return all((folder / name).exists() for name in names)
