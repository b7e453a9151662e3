"""A peft adapter as the starting model."""

import shutil

import peft
import pytest
import torch
import transformers

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, working_in, write_json
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.starting import ImportModel
from lpt_fairseq.models.io.convert import export_model, import_model
from tests.experiment.workshop import plan_of, write_experiment
from tests.published import save_published

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
IDS = torch.arange(10, 40)[None]


def save_adapter(folder, base_name="base", **settings):
    """Writes `base` and `adapter`, and returns peft's own logits."""
    model = save_published(folder / "base", "qwen2")
    model.name_or_path = base_name
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False, **settings)
    adapted = peft.get_peft_model(model, config).eval()
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter/chat_template.jinja").write_text("the adapter's own")
    return adapted(IDS).logits


@pytest.mark.parametrize(
    ("is_beside", "settings"),
    [(True, {"use_dora": True}), (False, {"task_type": "CAUSAL_LM", "modules_to_save": ["lm_head"]})],
)
def test_it_is_merged_into_its_base(tmp_path, is_beside, settings):
    expected = save_adapter(tmp_path, "gone" if is_beside else "base", **settings)
    if is_beside:
        shutil.copytree(tmp_path / "base", tmp_path / "adapter", dirs_exist_ok=True)
    (tmp_path / "run").mkdir()
    with working_in(tmp_path):
        job = ImportModel(name="import", path=str(tmp_path / "adapter")).fetched()
    folder = JobFolder(tmp_path / "run", "import")
    with working_in(tmp_path / "run"):  # where the base's name means nothing
        job.work(folder)
    export_model(folder.model, tmp_path / "out")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(exported(IDS).logits, expected, atol=1e-4, rtol=1e-4)
    assert (tmp_path / "out/chat_template.jinja").read_text() == "the adapter's own"


def test_the_plan_goes_by_its_base_and_changes_with_it(tmp_path):
    save_adapter(tmp_path, str(tmp_path / "base"))
    file = write_experiment(tmp_path)
    file.write_text("model: adapter\nmethods: [naive]\nstream: [{name: a, files: [a.txt]}]\n")
    start = plan_of(file, "train.tokens_per_sample=16").chains[0].start
    assert start.traits.objective == "clm"
    write_json(
        tmp_path / "base/config.json", read_json(tmp_path / "base/config.json") | {"rms_norm_eps": 1e-3}
    )
    assert plan_of(file, "train.tokens_per_sample=16").chains[0].start.model != start.model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base_model_name_or_path": "/gone"}, "no model at '/gone'"),
        ({"target_modules": ["q_proj"]}, r"only one of it and a Qwen2ForCausalLM has .*merge_and_unload"),
    ],
)
def test_one_that_does_not_fit_a_base_is_refused(tmp_path, change, message):
    save_adapter(tmp_path, str(tmp_path / "base"))
    path = tmp_path / "adapter/adapter_config.json"
    write_json(path, read_json(path) | change)
    with pytest.raises(LptError, match=message):
        import_model(tmp_path / "adapter", tmp_path / "ours")
