"""A sentencepiece model as a `tokenizers` tokenizer, which is what Hugging Face folders hold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentencepiece import sentencepiece_model_pb2 as proto
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError

NON_PIECE_SCORE = -1e4  # the log-probability of a symbol that is not a piece, such as fairseq's padding words


def sentencepiece_tokenizer(path: Path, symbols: Sequence[str]) -> Tokenizer:
    """Splits text as the model at `path` does, and gives each piece its index in `symbols`."""
    model = proto.ModelProto.FromString(path.read_bytes())  # type: ignore[attr-defined]
    scores = {piece.piece: piece.score for piece in model.pieces if piece.type == piece.NORMAL}
    byte_fallback = model.trainer_spec.byte_fallback
    if model.trainer_spec.model_type == model.trainer_spec.UNIGRAM:
        vocabulary = [(symbol, scores.get(symbol, NON_PIECE_SCORE)) for symbol in symbols]
        tokenizer = Tokenizer(models.Unigram(vocabulary, Vocabulary.unk, byte_fallback))
    elif model.trainer_spec.model_type == model.trainer_spec.BPE:
        ids = {symbol: index for index, symbol in enumerate(symbols)}
        known_scores = {piece: score for piece, score in scores.items() if piece in ids}
        merges = _merges(known_scores)
        tokenizer = Tokenizer(
            models.BPE(
                ids, merges, unk_token=symbols[Vocabulary.unk], fuse_unk=True, byte_fallback=byte_fallback
            )
        )
    else:
        raise LptError(f"{path} is neither a unigram nor a BPE model, so it can't be converted.")

    tokenizer.normalizer = _normalizer(model.normalizer_spec)
    scheme = "always" if model.normalizer_spec.add_dummy_prefix else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Metaspace(prepend_scheme=scheme), decoders.ByteFallback()]
    )
    user_defined = {piece.piece for piece in model.pieces if piece.type == piece.USER_DEFINED}
    tokenizer.add_tokens([symbol for symbol in symbols if symbol in user_defined])
    return tokenizer


def _normalizer(spec: Any) -> normalizers.Normalizer:
    steps: list[normalizers.Normalizer] = []
    if spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        steps += [normalizers.Replace(Regex(" {2,}"), " "), normalizers.Strip()]
    return normalizers.Sequence(steps)


def _merges(scores: dict[str, float]) -> list[tuple[str, str]]:
    """BPE's merges in order of priority, which a sentencepiece model doesn't store.

    sentencepiece joins whichever two neighbours make the piece with the highest score, so every way
    to cut a piece into two others is a merge.
    """
    merges = []
    for piece in sorted(scores, key=lambda piece: -scores[piece]):
        for cut in range(1, len(piece)):
            left, right = piece[:cut], piece[cut:]
            if left in scores and right in scores:
                merges.append((left, right))
    return merges
