"""Writing a whole model as a Hugging Face folder, with the proof that it loads."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import write_json
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert.config import with_dtype
from lpt_fairseq.models.convert.loading import load_as
from lpt_fairseq.models.convert.proof import expected_outputs, prove
from lpt_fairseq.models.convert.to_huggingface import write_huggingface
from lpt_fairseq.models.convert.to_transformers import write_transformers
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.models.opening import model_with

TRIAL_CHANGE = 0.05  # of each weight's size


def write_proven(description: Description, weights: Weights, path: Path, dtype: str, out: Path) -> str:
    """Returns the name of the class that loads `out`. `path` is where the weights are from."""
    model = model_with(description, weights, path)
    class_name = write_model(model, dtype, out)
    expected = expected_outputs(model, getattr(torch, dtype))
    del model  # so that only one is in memory at a time
    prove(out, description, expected)
    return class_name


def write_model(model: Backbone, dtype: str, out: Path) -> str:
    """Returns the name of the class that its config declares."""
    if isinstance(model, HuggingFaceModel):
        config = write_transformers(model, getattr(torch, dtype), out)
    else:
        config = write_huggingface(model.description, model.state_dict(), getattr(torch, dtype), out)
    config = with_dtype(config, dtype)
    write_json(out / "config.json", config)
    if isinstance(model, HuggingFaceModel) and _declares_lost_head(model, config["architectures"][0], out):
        config["architectures"] = [type(model.module).__name__]
        write_json(out / "config.json", config)
    return config["architectures"][0]


def _declares_lost_head(model: HuggingFaceModel, declared: str, out: Path) -> bool:
    """A language model's config may name the class that it was pretrained in, whose other heads are gone."""
    is_plain = not model.published.own_class and "text_config" not in model.description.origin["config"]
    if not is_plain or declared == type(model.module).__name__:
        return False
    _, missing, _ = load_as(declared, out)
    return bool(missing)


def try_export(description: Description, weights: Weights, source: Path, scratch: Path) -> None:
    """Refuses a model whose export would fail after training. A random change stands in for the training."""
    model = model_with(description, weights, source)
    random = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data *= 1 + TRIAL_CHANGE * torch.randn(weight.shape[-1:], generator=random)
    with TemporaryDirectory(dir=scratch) as out:
        try:
            write_model(model, "float32", Path(out))
            expected = expected_outputs(model, torch.float32)
            del model
            prove(Path(out), description, expected)
        except LptError as error:
            raise LptError(
                f"The model in {source} couldn't be exported after training. In a trial, "
                f"{str(error).rstrip('.')}. Save it again with this version of transformers, in the class "
                "that you will load it in, or choose another model."
            ) from error
