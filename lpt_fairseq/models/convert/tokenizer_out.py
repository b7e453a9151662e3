"""Writing a model's tokenizer so that `AutoTokenizer` loads it."""

import shutil
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, processors

from lpt_fairseq.data.tokenizers.id_order import IdOrder
from lpt_fairseq.data.tokenizers.own_class import ARCHIVE
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import write_json
from lpt_fairseq.models.convert.pieces import sentencepiece_tokenizer
from lpt_fairseq.models.description import Description


def huggingface_ids(tokenizer_folder: Path, size: int) -> list[int]:
    """The Hugging Face id at each fairseq index."""
    if (tokenizer_folder / "special_tokens.json").exists():
        return IdOrder(tokenizer_folder, size).hf_ids
    return list(range(size))


def write_tokenizer(description: Description, tokenizer_folder: Path, out: Path) -> None:
    """An imported tokenizer goes out as it came in. Any other is converted from `tokenizer_folder`."""
    if "tokenizer" in description.origin:
        write_original_files(description, out)
        return
    if (tokenizer_folder / ARCHIVE).exists():
        shutil.unpack_archive(tokenizer_folder / ARCHIVE, out)  # its config.json is replaced later
        return

    settings: dict[str, Any] = {"model_max_length": description.sizes.positions}
    if (tokenizer_folder / "bpecodes").exists():
        shutil.copyfile(tokenizer_folder / "dict.txt", out / "vocab.txt")
        shutil.copyfile(tokenizer_folder / "bpecodes", out / "bpe.codes")
        settings["tokenizer_class"] = "BertweetTokenizer"
    else:
        settings |= _write_fast_tokenizer(tokenizer_folder, out)
    write_json(out / "tokenizer_config.json", settings)


def write_original_files(description: Description, out: Path) -> None:
    for name, content in description.original_files.items():
        path = out / name
        if out.resolve() not in path.resolve().parents:
            raise LptError(f"The checkpoint would write {name!r} outside the export. Use another copy.")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)


def _write_fast_tokenizer(tokenizer_folder: Path, out: Path) -> dict[str, Any]:
    """Write tokenizer.json, and return what tokenizer_config.json must say about it."""
    vocabulary = Vocabulary.read(tokenizer_folder / "dict.txt")
    if (tokenizer_folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(tokenizer_folder / "tokenizer.json"))
    else:
        tokenizer = sentencepiece_tokenizer(tokenizer_folder / "sentencepiece.bpe.model", vocabulary.symbols)
    hf_ids = huggingface_ids(tokenizer_folder, len(vocabulary))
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
