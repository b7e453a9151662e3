"""A `transformers` model as a backbone. Its weights stay as published, and ids are translated for it."""

from collections.abc import Callable
from functools import cached_property
from itertools import takewhile
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lpt_fairseq.data.batch import Batch
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.backbone import Backbone, Projection
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.huggingface import balancing, building, head
from lpt_fairseq.models.huggingface.packing import Rows, one_document_a_row, short_rows_joined
from lpt_fairseq.models.huggingface.text_part import (
    freeze_all_but_text,
    is_multimodal,
    text_body,
    text_layers,
)

PREFIX = "module."  # of the weights' names, before `transformers`' own


class HuggingFaceModel(Backbone):
    """`module` is the language model or, with a downstream head, `transformers`' classifier."""

    hf_ids: Tensor  # by fairseq's index

    def __init__(self, description: Description, dropouts: dict[str, float]) -> None:
        super().__init__()
        assert description.published is not None
        self.description = description
        self.published = description.published
        self.register_buffer("hf_ids", torch.tensor(description.hf_ids()), persistent=False)

        places = building.dropout_keys(description.origin["all_settings"])
        settings: dict[str, Any] = {
            key: dropouts[place] for key, place in places.items() if place in dropouts
        }
        settings["use_cache"] = False
        if description.head is None:
            language_model = building.LANGUAGE_MODELS[self.published.objective]
            self.module = building.build_module(description, language_model, settings, blank=True)
            # Without a layout it may be resuming, with an optimizer that holds every weight.
            if is_multimodal(self.module.config) and "layout" in description.origin:
                freeze_all_but_text(self.module)
        else:
            self.module = self._classifier(settings)
        self.train()

    def _classifier(self, settings: dict[str, Any]) -> Any:
        description = self.description
        assert description.head is not None
        settings |= {"problem_type": None} | building.label_settings(description.head)
        settings["pad_token_id"] = int(self.hf_ids[Vocabulary.pad])  # by it, a decoder finds its last token
        module = building.build_module(
            description, building.classifier_class(description.head), settings, blank=False
        )
        # The language model has no use for a pooler, but a classifier starts from the published one.
        prefix = module.base_model_prefix + "."
        spare = {name.removeprefix(prefix): weight for name, weight in description.origin["spare"].items()}
        module.base_model.load_state_dict(spare, strict=False)
        return module

    def upgrade_state_dict(self, weights: Weights) -> None:
        """fairseq calls this before a strict load. A downstream head is new, and the LM head is dropped."""
        if self.description.head is not None:
            self._check_body_is_in(weights)
            wanted = {name: weights.get(name, weight) for name, weight in self.state_dict().items()}
            weights.clear()
            weights.update(wanted)

    def _check_body_is_in(self, weights: Weights) -> None:
        in_layers = set(self.layers.parameters())
        for name, weight in self.named_parameters():
            if weight in in_layers and name not in weights:
                raise LptError(
                    f"{type(self.module).__name__} has another body than this language model, so it would "
                    "start from random weights. Fine-tune a text-only model."
                )

    # Its parts

    @property
    def body(self) -> Any:
        return self.module.get_submodule(self.published.body)

    @property
    def layers(self) -> nn.ModuleList:
        return text_layers(self.module)

    @property
    def embeddings(self) -> nn.ModuleList:
        layers = self.layers
        before = takewhile(lambda part: part is not layers, text_body(self.module).modules())
        return nn.ModuleList(part for part in before if not any(part.children()))

    @property
    def projection(self) -> Projection | None:
        if self.published.own_head:
            return None
        product = self.module.get_output_embeddings()
        return Projection(product.weight, product.bias)

    @property
    def label_projection(self) -> nn.Linear:
        labels = self.module.config.num_labels
        in_body = set(self.module.base_model.modules())
        products = [part for part in self.module.modules() if isinstance(part, nn.Linear)]
        return [part for part in products if part not in in_body and part.out_features == labels][-1]

    @cached_property
    def own_model(self) -> Any:
        """For a model that came without an LM head. It shares the body, and is not among the modules."""
        return building.own_model(self.description, self.module)

    def recompute_layers(self) -> None:
        if not self.module.supports_gradient_checkpointing:
            raise LptError(
                f"{type(self.module).__name__} has no gradient checkpointing. Leave that option out."
            )
        self.module.gradient_checkpointing_enable({"use_reentrant": False})

    # Its passes

    def inputs(self, src_tokens: Tensor) -> dict[str, Tensor]:
        return {"input_ids": self.hf_ids[src_tokens], "attention_mask": (src_tokens != Vocabulary.pad).long()}

    def _laid_out(self, src_tokens: Tensor, places: Tensor | None) -> Rows:
        if places is not None and self.published.packing == "rows":
            return one_document_a_row(src_tokens, places)
        if places is None and self.published.packing == "positions":
            return short_rows_joined(src_tokens)
        return Rows(src_tokens, places)

    def _run_body(self, rows: Rows, **options: Any) -> Any:
        inputs = self.inputs(rows.tokens)
        if self.published.objective == "clm":
            del inputs["attention_mask"]  # nothing attends to padding on the right, and no mask is faster
        if rows.places is not None:
            inputs["position_ids"] = rows.places
        return self.body(**inputs, return_dict=True, **options)

    def features(
        self, src_tokens: Tensor, real: Tensor, read: Tensor, places: Tensor | None = None
    ) -> Tensor:
        rows = self._laid_out(src_tokens, places)
        return rows.at(self._run_body(rows)[0], read)

    def layer_outputs(self, src_tokens: Tensor, real: Tensor, places: Tensor | None = None) -> list[Tensor]:
        rows = self._laid_out(src_tokens, places)
        output = self._run_body(rows, output_hidden_states=True)
        layers = [*output.hidden_states[:-1], output[0]]  # the last, after any final norm
        return [rows.at(states, real) for states in layers]

    def balancing_loss(self, batch: Batch, run_pass: Callable[[], object]) -> Tensor | None:
        weight = balancing.balancing_weight(self.module)
        if not weight:
            return None
        outputs = []
        with self.body.register_forward_hook(lambda _, __, output: outputs.append(output)):
            run_pass()
        is_real = self._laid_out(batch.tokens, batch.places).tokens != Vocabulary.pad
        return weight * balancing.balancing_loss(self.module, self.body, outputs[0], is_real)

    def head_transform(self, features: Tensor) -> Tensor:
        run_head = head.head_logits if self.published.own_head else head.projection_input
        return run_head(self.module, self.body, features)

    def logit_columns(self, indices: Tensor) -> Tensor:
        return self.hf_ids[indices]

    def as_tokenizer_frames(self, src_tokens: Tensor) -> Tensor:
        """Rows of `<s> ... </s>`, less the ends that the model's tokenizer doesn't add."""
        if not self.published.adds_eos:
            last = (src_tokens != Vocabulary.pad).sum(1, keepdim=True) - 1
            is_empty = last == 1  # such a text keeps its `</s>`, since a model can't read nothing
            src_tokens = src_tokens.scatter(1, last, torch.where(is_empty, Vocabulary.eos, Vocabulary.pad))
        return src_tokens if self.published.adds_bos else src_tokens[:, 1:]

    def label_logits(self, src_tokens: Tensor, real: Tensor, read: Tensor) -> Tensor:
        logits = self.module(**self.inputs(self.as_tokenizer_frames(src_tokens)), return_dict=True).logits
        if logits.dim() == 2:  # [examples, labels]
            return logits
        dropped = src_tokens.shape[1] - logits.shape[1]
        return Rows(src_tokens).at(F.pad(logits, (0, 0, dropped, 0)), read)
