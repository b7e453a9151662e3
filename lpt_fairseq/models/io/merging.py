"""A `peft` adapter as the starting model: it is merged into its base, which gives a Hugging Face folder."""

import shutil
from pathlib import Path
from typing import Any

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.frozen import computed, replace_weight
from lpt_fairseq.models.io.config import check_not_quantised, declared_class
from lpt_fairseq.models.io.loading import load_as, some_of
from lpt_fairseq.models.io.source import side_files
from lpt_fairseq.transformers_library import calling_transformers

ADAPTER = "default"  # `peft`'s name for the only one
TOLERANCE = 1e-3  # between the outputs before and after merging


def write_merged(adapter: Path, base: Path, scratch: Path) -> Path:
    """Returns the folder, which is in `scratch`. The adapter's own tokenizer and settings come first."""
    merged = scratch / "merged"
    try:
        check_not_quantised(base)
        model, missing, _ = load_as(declared_class(base), _without_adapter(base, scratch / "base"))
        for weight in model.parameters():  # `peft` merges in place
            replace_weight(weight, computed(weight))
        with calling_transformers("it"), torch.random.fork_rng(devices=[]), torch.no_grad():
            model = _merged(model, adapter)
            if getattr(model, "generation_config", None):  # saving would refuse one that is at fault
                model.generation_config = type(model.generation_config)()
            weights = {name: weight for name, weight in model.state_dict().items() if name not in missing}
            model.save_pretrained(merged, state_dict=weights)
    except LptError as error:
        raise LptError(
            f"The adapter in {adapter} can't be merged into {base}: {str(error).rstrip('.')}. Merge it "
            "yourself, with peft's merge_and_unload, and start from the model that this gives."
        ) from error

    (merged / "generation_config.json").unlink(missing_ok=True)
    shutil.copyfile(base / "config.json", merged / "config.json")  # with the dtype that it was published in
    for folder in (base, adapter):
        for name in side_files(folder):
            (merged / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(folder / name, merged / name)
    return merged


def _without_adapter(base: Path, links: Path) -> Path:
    """`transformers` would load an adapter that lies beside the model, and keep it apart."""
    links.mkdir()
    for path in base.iterdir():
        if not path.name.startswith("adapter_"):
            (links / path.name).symlink_to(path.absolute())
    return links


def _merged(model: Any, adapter: Path) -> Any:
    from peft import PeftConfig, PeftModel

    config = PeftConfig.from_pretrained(str(adapter))
    if config.is_prompt_learning:
        raise LptError("it is a learned prompt, and no change to the weights")
    adapted = PeftModel(model, config)
    report = adapted.load_adapter(str(adapter), ADAPTER, torch_device="cpu")
    unmatched = sorted([*report.missing_keys, *report.unexpected_keys])
    if unmatched:
        raise LptError(f"only one of it and a {type(model).__name__} has {some_of(unmatched)}")

    ids = torch.arange(4, 10)[None]
    expected = adapted.eval()(input_ids=ids)[0]
    model = adapted.merge_and_unload()
    if not torch.allclose(model(input_ids=ids)[0], expected, atol=TOLERANCE, rtol=TOLERANCE):
        raise LptError("merging changes its outputs")
    return model
