"""A Hugging Face folder's tokenizer, as `AutoTokenizer` builds it."""

from pathlib import Path
from typing import Any

from lpt_fairseq.data.tokenizers.huggingface import write_huggingface_tokenizer
from lpt_fairseq.data.tokenizers.id_order import write_dictionary
from lpt_fairseq.data.tokenizers.own_class import write_own_class_tokenizer
from lpt_fairseq.errors import LptError, blaming
from lpt_fairseq.models.convert.source import read_settings, side_files
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

PROBE = "The Größe of 12 µm cells,  don't\nsplit: 東京大学で研究する @user https://example.com 🙂"


def read_tokenizer(folder: Path, model_type: str) -> Any:
    class_name = read_settings(folder / "tokenizer_config.json").get("tokenizer_class") or "tokenizer"
    if not any(
        any(folder.glob(pattern)) for pattern in ("tokenizer.json", "*vocab*", "*.model", "*.tiktoken")
    ):
        # `transformers` 5 would make one that knows no word.
        raise LptError(f"{folder} holds no tokenizer. Save the tokenizer beside the model.")
    with calling_transformers(f"the {class_name} in {folder}") as library:
        options = {"trust_remote_code": trusts_remote_code()}
        if "model_type" not in read_settings(folder / "config.json"):
            options["config"] = library.AutoConfig.for_model(model_type)
        tokenizer = library.AutoTokenizer.from_pretrained(folder, **options)
        tokenizer.encode(PROBE)
    _check_case(tokenizer, folder)
    return tokenizer


def frame_of(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before a text, and after it."""
    bare, framed = tokenizer.encode("a b", add_special_tokens=False), tokenizer.encode("a b")
    start = next(place for place in range(len(framed)) if framed[place : place + len(bare)] == bare)
    return framed[:start], framed[start + len(bare) :]


def special_ids_of(tokenizer: Any, objective: str, folder: Path) -> dict[str, int]:
    """The id for each of fairseq's roles. The end token stands in for those that a decoder lacks."""
    before, after = frame_of(tokenizer)
    if len(before) > 1 or len(after) > 1:
        raise LptError(
            f"The tokenizer in {folder} puts several tokens at one end of a text. Only one can be."
        )
    is_masked = objective == "mlm"
    candidates = {
        "bos": [*before, tokenizer.cls_token_id, tokenizer.bos_token_id],
        "pad": [tokenizer.pad_token_id],
        "eos": [*after, tokenizer.sep_token_id if is_masked else None, tokenizer.eos_token_id],
        "unk": [tokenizer.unk_token_id],
        "mask": [tokenizer.mask_token_id if is_masked else None],
    }
    found = {}
    for role, ids in candidates.items():
        known = [each for each in ids if each is not None]
        if known:
            found[role] = known[0]
    for role in ("eos", "mask") if is_masked else ("eos",):
        if role not in found:
            raise LptError(
                f"The tokenizer in {folder} has no {role}_token. Name it in tokenizer_config.json."
            )
    return dict.fromkeys(("bos", "pad", "eos", "unk"), found["eos"]) | found


def write_tokenizer(tokenizer: Any, special_ids: dict[str, int], rows: int, folder: Path, out: Path) -> None:
    """As tokenizer.json if that alone gives the same ids: it is faster, and needs no `transformers`."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    ids = tokenizer.encode(PROBE, add_special_tokens=False)
    with blaming(str(folder)):
        if backend is not None and backend.encode(PROBE, add_special_tokens=False).ids == ids:
            write_huggingface_tokenizer(out, backend, special_ids, rows)
        else:
            write_dictionary(out, tokenizer.get_vocab(), special_ids, rows)
            names = [name for name in ("config.json", *side_files(folder)) if "/" not in name]
            write_own_class_tokenizer(out, [folder / name for name in names])


def _check_case(tokenizer: Any, folder: Path) -> None:
    is_chosen = "do_lower_case" in read_settings(folder / "tokenizer_config.json")
    if is_chosen or not getattr(tokenizer, "do_lower_case", False):
        return
    tokens = tokenizer.get_vocab()
    if sum(token.istitle() for token in tokens) > len(tokens) / 20:
        raise LptError(
            f"The vocabulary in {folder} looks cased, but transformers would lower-case the text. In a copy "
            'of that folder, put {"do_lower_case": false} in tokenizer_config.json, or true if that is meant.'
        )
