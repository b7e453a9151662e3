"""An adapter names the model that it must be loaded on, and on that model it is the trained one."""

import json
from dataclasses import replace
from unittest.mock import Mock

import huggingface_hub
import peft
import pytest
import torch
import transformers

from lpt_fairseq.cli import main
from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.models.checkpoint import write_checkpoint
from lpt_fairseq.models.io.convert import export_model, import_model
from lpt_fairseq.models.io.model_card import adapter_usage
from lpt_fairseq.models.io.source import RunsBase
from lpt_fairseq.models.linear_maps import is_transposed, linear_maps
from lpt_fairseq.models.low_rank import STATE_NAME
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.runs.adapter_base import adapter_base
from lpt_fairseq.runs.plan import Chain, Stage, State
from tests.models.huggingface.test_architectures import train_one
from tests.models.io.samples import save_model
from tests.published import save_embedder, save_multimodal, save_published

IDS = torch.arange(10, 30)[None]
AUTO_CLASSES = {
    None: peft.AutoPeftModel,
    "CAUSAL_LM": peft.AutoPeftModelForCausalLM,
    "SEQ_CLS": peft.AutoPeftModelForSequenceClassification,
    "FEATURE_EXTRACTION": peft.AutoPeftModelForFeatureExtraction,
}


@pytest.fixture(autouse=True)
def offline_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # or else peft asks the hub for a tokenizer
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@torch.no_grad()
def lora_step(start, checkpoint, earlier_steps=()):
    """Writes what a step with lora would."""
    model = load_model(start)
    name, linear_map = next(
        (name, part) for name, part in linear_maps(model).items() if part in set(model.layers.modules())
    )
    weight = linear_map.weight.T if is_transposed(linear_map) else linear_map.weight
    down, up = 0.3 * torch.randn(2, weight.shape[1]), 0.3 * torch.randn(weight.shape[0], 2)
    weight += 2 * up @ down
    state = {"scale": torch.tensor(2.0), f"{name}/down": down, f"{name}/up": up}
    description = model.description
    for adaptations in [*earlier_steps, [STATE_NAME]]:
        description = description.after_step_with(adaptations)
    write_checkpoint(checkpoint, replace(description, term_states={STATE_NAME: state}), model.state_dict())
    return checkpoint


def config_in(folder):
    return json.loads((folder / "adapter_config.json").read_text())


def assert_gives_the_merged_model(adapted, merged_folder):
    class_name = json.loads((merged_folder / "config.json").read_text())["architectures"][0]
    merged = getattr(transformers, class_name).from_pretrained(merged_folder)
    torch.testing.assert_close(adapted(input_ids=IDS)[0], merged(input_ids=IDS)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("save", "task_type"),
    [
        (lambda folder: save_published(folder, "gpt2"), "CAUSAL_LM"),
        (lambda folder: save_model(folder, "roberta"), None),
        (lambda folder: save_multimodal(folder, "qwen3_5", is_tied=True), None),
        (
            lambda folder: save_published(
                folder, "distilbert", transformers.AutoModelForSequenceClassification
            ),
            "SEQ_CLS",
        ),
        (save_embedder, "FEATURE_EXTRACTION"),
    ],
)
def test_peft_finds_the_base_and_its_class_by_itself(tmp_path, save, task_type):
    save(tmp_path / "mine")
    import_model("mine", tmp_path / "ours")
    checkpoint = lora_step(tmp_path / "ours", tmp_path / "lora.pt")
    export_model(checkpoint, tmp_path / "adapter", adapter=True)
    export_model(checkpoint, tmp_path / "merged")
    config = config_in(tmp_path / "adapter")
    assert (config["base_model_name_or_path"], config["task_type"]) == ("./mine", task_type)
    assert_gives_the_merged_model(AUTO_CLASSES[task_type].from_pretrained("adapter"), tmp_path / "merged")


@pytest.fixture
def from_the_hub(tmp_path):
    snapshot = tmp_path / "models--someone--tiny/snapshots/abc"
    save_published(snapshot, "llama")
    import_model(snapshot, tmp_path / "ours")
    return tmp_path / "ours/model.pt"


def test_the_hubs_model_is_named_only_while_nothing_but_lora_has_changed_it(tmp_path, from_the_hub, capsys):
    out = tmp_path / "adapter"
    checkpoint = lora_step(from_the_hub, tmp_path / "lora.pt")
    assert main(["export", str(checkpoint), str(out), "--adapter", "--dtype", "bfloat16"]) == 0
    assert "`someone/tiny`" in capsys.readouterr().out
    assert config_in(out)["base_model_name_or_path"] == "someone/tiny"
    assert config_in(out)["revision"] == "abc" and "revision is `abc`" in (out / "README.md").read_text()
    assert "base_model: someone/tiny" in (out / "README.md").read_text()
    assert not (out / "base").exists()

    checkpoint = lora_step(from_the_hub, tmp_path / "lora.pt", earlier_steps=[[]])
    export_model(checkpoint, out, adapter=True)
    export_model(checkpoint, tmp_path / "merged")
    assert config_in(out)["base_model_name_or_path"] == "./base"
    assert "base_model:" not in (out / "README.md").read_text()
    base = transformers.AutoModelForCausalLM.from_pretrained(out / "base")
    assert_gives_the_merged_model(peft.PeftModel.from_pretrained(base, out), tmp_path / "merged")


def test_an_adapter_that_is_not_the_whole_change_fails_its_proof(tmp_path, from_the_hub):
    model = load_model(from_the_hub)
    model.module.model.norm.weight.data *= 2
    write_checkpoint(tmp_path / "changed.pt", model.description, model.state_dict())
    checkpoint = lora_step(tmp_path / "changed.pt", tmp_path / "lora.pt")
    in_run = RunsBase(from_the_hub, "base", "--step base", is_published=True)
    with pytest.raises(LptError, match="its outputs differ"):
        export_model(checkpoint, tmp_path / "adapter", adapter=True, in_run=in_run)


def test_training_keeps_the_record_that_tells_whether_the_published_model_is_the_base(toy, tmp_path):
    save_published(tmp_path / "mine", "llama")
    import_model(tmp_path / "mine", tmp_path / "ours")
    full = train_one(toy, tmp_path / "ours", tmp_path / "full")
    for start, base in [(tmp_path / "ours/model.pt", "./mine"), (full, "./base")]:
        trained = train_one(
            toy, tmp_path / "ours", tmp_path / base[2:] / "lora", "--adaptations", "lora", start=start
        )
        export_model(trained, tmp_path / "adapter", adapter=True)
        assert config_in(tmp_path / "adapter")["base_model_name_or_path"] == base


def test_after_a_full_step_of_a_run_the_adapter_names_that_steps_export(tmp_path, from_the_hub):
    jobs = {"import": Mock(hub_name="someone/tiny", users_files=[])}
    stages = []
    for step, adaptations in [("q0", ["lora"]), ("q1", []), ("q2", ["lora"])]:
        jobs[step] = Mock(spec=Train, adaptations=adaptations)
        stages.append(Stage(step, "data", model=step))
    chain = Chain("updated", "continual", "", 1, State("import", "import"), stages, {})
    assert adapter_base(tmp_path, Mock(jobs=jobs), chain, stages[0], {}).is_published
    in_run = adapter_base(tmp_path, Mock(jobs=jobs), chain, stages[2], {"seed": 1})
    assert in_run.checkpoint == JobFolder(tmp_path, "q1").weights

    model = load_model(from_the_hub)
    model.module.model.norm.weight.data *= 2
    write_checkpoint(in_run.checkpoint, model.description.after_step_with([]), model.state_dict())
    checkpoint = lora_step(in_run.checkpoint, tmp_path / "lora.pt")
    out = tmp_path / "adapter"
    export_model(checkpoint, out, adapter=True, in_run=in_run)
    assert "`lpt export RUN ./after-q1 --step q1 --seed 1 --dtype float32`" in adapter_usage(out)
    assert "base_model:" not in (out / "README.md").read_text()
    export_model(in_run.checkpoint, tmp_path / "after-q1")
    export_model(checkpoint, tmp_path / "merged")
    assert_gives_the_merged_model(peft.AutoPeftModelForCausalLM.from_pretrained(out), tmp_path / "merged")
