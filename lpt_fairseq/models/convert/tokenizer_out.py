"""Writing a model's tokenizer so that `AutoTokenizer` loads it."""

import shutil
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, processors

from lpt_fairseq.data.tokenizers import fairseq_order
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.files import read_json, write_json
from lpt_fairseq.models.convert.pieces import sentencepiece_tokenizer
from lpt_fairseq.models.description import Description


def huggingface_ids(ours: Path, size: int) -> list[int]:
    """The Hugging Face id at each fairseq index, for the tokenizer in the folder `ours`."""
    if (ours / "special_tokens.json").exists():
        return list(fairseq_order(read_json(ours / "special_tokens.json"), size))
    return list(range(size))


def write_tokenizer(description: Description, ours: Path, out: Path) -> None:
    """An imported tokenizer goes out as it came in. Any other is converted from the folder `ours`."""
    if "tokenizer" in description.origin:
        for name, content in description.origin["tokenizer"].items():
            (out / Path(name).name).write_bytes(content.numpy().tobytes())
        return

    settings = {"model_max_length": description.sizes.positions}
    if (ours / "bpecodes").exists():
        shutil.copyfile(ours / "dict.txt", out / "vocab.txt")
        shutil.copyfile(ours / "bpecodes", out / "bpe.codes")
        write_json(out / "tokenizer_config.json", settings | {"tokenizer_class": "BertweetTokenizer"})
        return

    vocabulary = Vocabulary.read(ours / "dict.txt")
    if (ours / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(ours / "tokenizer.json"))
    else:
        tokenizer = sentencepiece_tokenizer(ours / "sentencepiece.bpe.model", vocabulary.symbols)
    order = huggingface_ids(ours, len(vocabulary))
    bos, pad, eos, unk, mask = (
        str(tokenizer.id_to_token(order[index]))
        for index in (Vocabulary.bos, Vocabulary.pad, Vocabulary.eos, Vocabulary.unk, vocabulary.mask)
    )
    # As in RoBERTa, the mask stands for a word together with the space before it.
    tokenizer.add_special_tokens([bos, pad, eos, unk, AddedToken(mask, lstrip=True, special=True)])
    tokenizer.post_processor = processors.RobertaProcessing(
        (eos, order[Vocabulary.eos]), (bos, order[Vocabulary.bos]), add_prefix_space=False
    )
    tokenizer.save(str(out / "tokenizer.json"))
    roles = {"bos": bos, "cls": bos, "pad": pad, "eos": eos, "sep": eos, "unk": unk, "mask": mask}
    write_json(
        out / "tokenizer_config.json",
        {
            **settings,
            **{f"{role}_token": token for role, token in roles.items()},
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
        },
    )
