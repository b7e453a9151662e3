"""A Hugging Face folder's tokenizer, built as `transformers` builds it from whichever files it has."""

import logging
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.convert.pieces import sentencepiece_tokenizer, xlm_roberta_symbols
from lpt_fairseq.models.convert.source import read_settings

logger = logging.getLogger(__name__)

SETTING_OF_ROLE = {
    "bos": "cls_token",
    "pad": "pad_token",
    "eos": "sep_token",
    "unk": "unk_token",
    "mask": "mask_token",
}
USUAL_TOKENS = {
    "bos": ("[CLS]", "<s>"),
    "pad": ("[PAD]", "<pad>"),
    "eos": ("[SEP]", "</s>"),
    "unk": ("[UNK]", "<unk>"),
    "mask": ("[MASK]", "<mask>"),
}
ADDED_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_tokenizer(folder: Path) -> tuple[Tokenizer, dict[str, int]]:
    """The tokenizer with its added tokens, and the ids of bos, pad, eos, unk and mask."""
    settings = read_settings(folder / "special_tokens_map.json")
    settings |= read_settings(folder / "tokenizer_config.json")
    try:
        tokenizer = _build(folder, settings)
    except LptError:
        raise
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise LptError(f"The tokenizer in {folder} is damaged: {error}") from error
    _apply_settings(tokenizer, settings)
    _add_tokens(tokenizer, folder, settings)
    special_ids = {role: _special_id(tokenizer, role, settings, folder) for role in USUAL_TOKENS}
    already_added = tokenizer.get_added_tokens_decoder()
    missing_ids = [token_id for token_id in special_ids.values() if token_id not in already_added]
    tokenizer.add_special_tokens([tokenizer.id_to_token(token_id) for token_id in missing_ids])
    return tokenizer, special_ids


def byte_level_tokenizer(model: models.BPE) -> Tokenizer:
    """GPT-2's and RoBERTa's kind of tokenizer."""
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _build(folder: Path, settings: dict[str, Any]) -> Tokenizer:
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    if (folder / "vocab.json").exists() and (folder / "merges.txt").exists():
        model = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
        return byte_level_tokenizer(model)
    if (folder / "vocab.txt").exists():
        return _wordpiece(folder / "vocab.txt", settings)
    model_file = folder / "sentencepiece.bpe.model"
    if model_file.exists():
        return sentencepiece_tokenizer(model_file, xlm_roberta_symbols(model_file))
    raise LptError(
        f"{folder} holds no tokenizer. It needs tokenizer.json, vocab.txt, vocab.json with "
        "merges.txt, or sentencepiece.bpe.model: save the tokenizer beside the model."
    )


def _wordpiece(path: Path, settings: dict[str, Any]) -> Tokenizer:
    tokens = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    capitalised = sum(token.istitle() for token in tokens)
    if "do_lower_case" not in settings and capitalised > len(tokens) / 20:
        logger.warning(
            "%s looks cased, but text will be lower-cased, as transformers does by default. To keep "
            'the case, put {"do_lower_case": false} in a tokenizer_config.json beside it.',
            path,
        )
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    unknown = _token_text(settings.get("unk_token")) or "[UNK]"
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=unknown))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _apply_settings(tokenizer: Tokenizer, settings: dict[str, Any]) -> None:
    """Where tokenizer_config.json and tokenizer.json disagree, the former wins."""
    normalizer = tokenizer.normalizer
    if isinstance(normalizer, normalizers.BertNormalizer):
        normalizer.lowercase = settings.get("do_lower_case", normalizer.lowercase)
        normalizer.strip_accents = settings.get("strip_accents", normalizer.strip_accents)
        normalizer.handle_chinese_chars = settings.get(
            "tokenize_chinese_chars", normalizer.handle_chinese_chars
        )
    pre_tokenizer = tokenizer.pre_tokenizer
    if isinstance(pre_tokenizer, pre_tokenizers.ByteLevel):
        pre_tokenizer.add_prefix_space = settings.get("add_prefix_space", pre_tokenizer.add_prefix_space)


def _add_tokens(tokenizer: Tokenizer, folder: Path, settings: dict[str, Any]) -> None:
    """Add the tokens that added_tokens.json and the settings list, and check that each gets its id."""
    listed = {}
    for text, token_id in read_settings(folder / "added_tokens.json").items():
        listed[token_id] = AddedToken(text)
    for token_id, entry in settings.get("added_tokens_decoder", {}).items():
        flags = {flag: entry[flag] for flag in ADDED_TOKEN_FLAGS if flag in entry}
        listed[int(token_id)] = AddedToken(entry["content"], **flags)

    already_added = tokenizer.get_added_tokens_decoder()
    for token_id, token in sorted(listed.items()):
        if token_id not in already_added:
            tokenizer.add_tokens([token])
        actual_id = tokenizer.token_to_id(token.content)
        if actual_id != token_id:
            raise LptError(
                f"{folder}: the added token {token.content!r} should have id {token_id}, but the "
                f"vocabulary gives it {actual_id}. Save the tokenizer again."
            )


def _special_id(tokenizer: Tokenizer, role: str, settings: dict[str, Any], folder: Path) -> int:
    named = _token_text(settings.get(SETTING_OF_ROLE[role]))
    candidates = (named,) if named else USUAL_TOKENS[role]
    for token in candidates:
        token_id = tokenizer.token_to_id(token)
        if token_id is not None:
            return int(token_id)
    raise LptError(
        f"The tokenizer in {folder} has no {' or '.join(candidates)}. "
        f"Name its {SETTING_OF_ROLE[role]} in tokenizer_config.json."
    )


def _token_text(token: str | dict[str, Any] | None) -> str | None:
    """The settings give a token either as its text, or as an object with its text and flags."""
    return token["content"] if isinstance(token, dict) else token
