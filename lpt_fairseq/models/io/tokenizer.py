"""A Hugging Face folder's tokenizer, which is whatever `AutoTokenizer` builds from it."""

import shutil
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, processors
from torch import Tensor

from lpt_fairseq.data.tokenizers.huggingface import write_huggingface_tokenizer
from lpt_fairseq.data.tokenizers.id_order import write_dictionary
from lpt_fairseq.data.tokenizers.own_class import ARCHIVE, write_own_class_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary, is_turn_token
from lpt_fairseq.errors import LptError, blaming
from lpt_fairseq.files import write_json
from lpt_fairseq.models.checkpoint import as_tensor
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.io.config import read_config, read_settings
from lpt_fairseq.models.io.sentence_piece import sentencepiece_tokenizer
from lpt_fairseq.models.io.source import side_files
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

ENDS_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>")
PROBE = "The Größe of 12 µm cells,  don't\nsplit: 東京大学で研究する @user https://example.com 🙂"

# Reading


def load_auto_tokenizer(folder: Path, model_type: str) -> Any:
    class_name = read_settings(folder / "tokenizer_config.json").get("tokenizer_class") or "tokenizer"
    if not any(
        any(folder.glob(pattern)) for pattern in ("tokenizer.json", "*vocab*", "*.model", "*.tiktoken")
    ):
        # `transformers` 5 would make one that knows no word.
        raise LptError(f"{folder} holds no tokenizer. Save the tokenizer beside the model.")
    with calling_transformers(f"the {class_name} in {folder}") as library:
        options = {"trust_remote_code": trusts_remote_code()}
        if "model_type" not in read_config(folder):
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
        "eos": [
            *after,
            tokenizer.sep_token_id if is_masked else _end_of_text(tokenizer),
            tokenizer.eos_token_id,
        ],
        "unk": [tokenizer.unk_token_id],
        "mask": [tokenizer.mask_token_id if is_masked else None],
    }
    found = {}
    for role, ids in candidates.items():
        known = [hf_id for hf_id in ids if hf_id is not None]
        if known:
            found[role] = known[0]
    for role in ("eos", "mask") if is_masked else ("eos",):
        if role not in found:
            raise LptError(
                f"The tokenizer in {folder} has no {role}_token. Name it in tokenizer_config.json."
            )
    return dict.fromkeys(("bos", "pad", "eos", "unk"), found["eos"]) | found


def _end_of_text(tokenizer: Any) -> int | None:
    """A chat model's `eos_token` may end a turn. Its documents ended in another token."""
    if not is_turn_token(str(tokenizer.eos_token)):
        return None
    added = tokenizer.get_added_vocab()
    return next((added[token] for token in ENDS_OF_TEXT if token in added), None)


def import_tokenizer(tokenizer: Any, special_ids: dict[str, int], rows: int, folder: Path, out: Path) -> None:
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


def read_original_files(folder: Path) -> dict[str, Tensor]:
    """A folder's files beside its config and its weights, in a type that torch loads safely."""
    return {name: as_tensor((folder / name).read_bytes()) for name in side_files(folder)}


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


# Writing


def export_tokenizer(description: Description, out: Path) -> None:
    """An imported tokenizer goes out as it came in, with the model's other files. Any other is converted."""
    if "tokenizer" in description.origin:
        _write_original_files(description, out)
        return
    with description.tokenizer_folder() as folder:
        if (folder / ARCHIVE).exists():
            shutil.unpack_archive(folder / ARCHIVE, out)  # its config.json is replaced later
            return
        if (folder / "bpecodes").exists():
            shutil.copyfile(folder / "dict.txt", out / "vocab.txt")
            shutil.copyfile(folder / "bpecodes", out / "bpe.codes")
            settings = {"tokenizer_class": "BertweetTokenizer"}
        else:
            settings = _write_fast_tokenizer(folder, description.hf_ids(), out)
    write_json(out / "tokenizer_config.json", {"model_max_length": description.sizes.positions, **settings})


def _write_original_files(description: Description, out: Path) -> None:
    for name, content in description.original_files.items():
        path = out / name
        if out.resolve() not in path.resolve().parents:
            raise LptError(f"The checkpoint would write {name!r} outside the export. Use another copy.")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)


def _write_fast_tokenizer(folder: Path, hf_ids: list[int], out: Path) -> dict[str, Any]:
    """Write tokenizer.json, and return what tokenizer_config.json must say about it."""
    vocabulary = Vocabulary.read(folder / "dict.txt")
    if (folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    else:
        tokenizer = sentencepiece_tokenizer(folder / "sentencepiece.bpe.model", vocabulary.symbols)
    special_indices = (Vocabulary.bos, Vocabulary.pad, Vocabulary.eos, Vocabulary.unk, vocabulary.mask)
    bos, pad, eos, unk, mask = (str(tokenizer.id_to_token(hf_ids[index])) for index in special_indices)
    # As in RoBERTa, the mask stands for a word together with the space before it.
    tokenizer.add_special_tokens([bos, pad, eos, unk, AddedToken(mask, lstrip=True, special=True)])
    tokenizer.post_processor = processors.RobertaProcessing(
        (eos, hf_ids[Vocabulary.eos]), (bos, hf_ids[Vocabulary.bos]), add_prefix_space=False
    )
    tokenizer.save(str(out / "tokenizer.json"))
    return {
        "bos_token": bos,
        "cls_token": bos,
        "pad_token": pad,
        "eos_token": eos,
        "sep_token": eos,
        "unk_token": unk,
        "mask_token": mask,
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
    }
