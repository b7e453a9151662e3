"""Making `transformers`' modules from a description, without the model's folder."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.description import Description, Head
from lpt_fairseq.models.huggingface.text_part import is_multimodal
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

LANGUAGE_MODELS = {"mlm": "AutoModelForMaskedLM", "clm": "AutoModelForCausalLM"}


def build_module(
    description: Description, class_name: str, settings: Mapping[str, Any], *, blank: bool
) -> Any:
    """A model of this class, in fp32. `settings` change its config, and `blank` weights are undefined."""
    from transformers.initialization import no_init_weights

    with (
        calling_transformers(f"this model as {class_name}") as library,
        _config(library, description) as config,
    ):
        for key, value in settings.items():
            setattr(config, key, value)
            if is_multimodal(config):
                setattr(config.text_config, key, value)
        model_class = class_for(class_name, config)
        with no_init_weights() if blank else nullcontext():  # drawing them takes seconds
            if class_name.startswith("Auto"):
                trust = trusts_remote_code()
                module = model_class.from_config(config, dtype=torch.float32, trust_remote_code=trust)
            else:
                module = model_class._from_config(config, dtype=torch.float32)
        module.tie_weights()
    return module


def class_for(class_name: str, config: Any) -> Any:
    """Many text-and-image decoders are not listed as causal language models, though they are."""
    import transformers

    is_listed = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if class_name == LANGUAGE_MODELS["clm"] and not is_listed and writes_about_images(config):
        return transformers.AutoModelForImageTextToText
    return getattr(transformers, class_name)


def writes_about_images(config: Any) -> bool:
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

    return type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


@contextmanager
def _config(library: Any, description: Description) -> Iterator[Any]:
    """Read from a folder, because a model's own code is looked for beside its config."""
    with TemporaryDirectory() as scratch:
        (Path(scratch) / "config.json").write_text(json.dumps(description.origin["config"]))
        for name, content in description.original_files.items():
            if name.endswith(".py"):
                (Path(scratch) / Path(name).name).write_bytes(content)
        yield library.AutoConfig.from_pretrained(scratch, trust_remote_code=trusts_remote_code())


def dropout_keys(config: Mapping[str, Any]) -> dict[str, str]:
    """A config's dropout rates, each with its place: "hidden", "attention" or "head"."""
    places = {}
    for key, value in config.items():
        if not re.search("dropout|pdrop", key) or type(value) not in (int, float, type(None)):
            continue
        if re.search("classif|summary|cls|pooler|qa_", key):
            places[key] = "head"
        elif value is not None:
            places[key] = "attention" if re.search("attention|attn", key) else "hidden"
    return places


def classifier_class(head: Head) -> str:
    return (
        "AutoModelForTokenClassification" if head.kind == "tagging" else "AutoModelForSequenceClassification"
    )


def label_settings(head: Head) -> dict[str, Any]:
    """What a config says of a downstream head."""
    settings: dict[str, Any] = {
        "id2label": dict(enumerate(head.labels)),
        "label2id": {label: index for index, label in enumerate(head.labels)},
    }
    if head.kind == "multilabel":
        settings["problem_type"] = "multi_label_classification"
    if head.kind == "regression":
        settings["problem_type"] = "regression"
    return settings


def own_model(description: Description, language_model: Any) -> Any:
    """A model that came without an LM head, in its own class again, around the language model's body."""
    assert description.published is not None
    with torch.random.fork_rng(devices=[]):
        model = build_module(description, description.published.own_class, {}, blank=True)
    model.load_state_dict(description.origin["spare"], strict=False)
    model.requires_grad_(False).eval()
    body = language_model.base_model
    for name, part in [*body.named_children(), *body.named_parameters(recurse=False)]:
        if not hasattr(model.base_model, name):
            raise LptError(
                f"{type(model).__name__} has another body than its language model, so training doesn't "
                "reach it. If an earlier release imported this model, start a new run with it. Otherwise "
                "choose a text-only model."
            )
        setattr(model.base_model, name, part)
    return model.to(language_model.device, language_model.dtype)
