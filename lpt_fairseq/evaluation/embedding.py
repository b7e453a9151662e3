"""An embedder as its users run it: in sentence-transformers, with its own prompts, pooling and modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel

BATCH_SIZES = {"cpu": 8, "cuda": 32}  # on a processor, padding costs more than a large batch saves


class Embedder:
    def __init__(self, model: ScoredModel) -> None:
        from sentence_transformers import SentenceTransformer

        backbone: Any = model.backbone
        with model.published_folder() as folder, calling_transformers(f"{model.name} as an embedder"):
            backbone.own_model.save_pretrained(folder)
            self._model = SentenceTransformer(
                str(folder),
                device=str(backbone.device),
                local_files_only=True,
                trust_remote_code=trusts_remote_code(),
            )
        self._options: dict[str, Any] = {
            "batch_size": BATCH_SIZES[backbone.device.type],
            "convert_to_tensor": True,
            "show_progress_bar": False,
        }

    def queries(self, texts: Sequence[str]) -> Any:
        """[texts, width]"""
        return self._model.encode_query(list(texts), **self._options)

    def passages(self, texts: Sequence[str]) -> Any:
        return self._model.encode_document(list(texts), **self._options)

    def similarities(self, queries: Tensor, passages: Tensor) -> Tensor:
        """[queries, passages], by the model's own measure, which is most often the cosine."""
        return self._model.similarity(queries, passages)
