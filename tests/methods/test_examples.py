"""The plug-ins in examples/: from bare fairseq-train, from an experiment file, and killed."""

import json
import shutil
import signal

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lpt_fairseq as lpt
from lpt_fairseq.data import rng
from lpt_fairseq.data.masked_lm import MaskedLM
from lpt_fairseq.data.memory import Memory, StepExamples
from lpt_fairseq.files import file_digest
from tests.example_data import EXAMPLES
from tests.experiment.workshop import folder_of, jobs_of, losses, plan_of, write_experiment
from tests.toy import NO_DROPOUT, VOCABULARY, same_weights, stock_model, weights
from tests.warm import run_fairseq

FILES = ["middle_layer_kd.py", "freeze_lower_layers.py", "hardest_examples.py"]
# Kills its own process, once, at a hook of the update or of the choice that the variable names.
KILLER = """
import os, pathlib, signal
from lpt_fairseq.extend import Adaptation, Candidates, register_adaptation

def die_once(moment):
    mark = pathlib.Path(os.environ.get("KILL_MARKS", "/nowhere"), moment)
    if mark.exists():
        mark.unlink()
        os.kill(os.getpid(), signal.SIGKILL)

@register_adaptation("killer")
class Killer(Adaptation):
    def after_update(self, step, last):
        die_once(f"update{step.updates}")

if "KILL_MARKS" in os.environ:
    losses = Candidates.losses
    Candidates.losses = lambda *arguments: die_once("choosing") or losses(*arguments)
"""


@pytest.fixture
def file(tmp_path):
    for name in FILES:
        shutil.copy(EXAMPLES / name, tmp_path)
    (tmp_path / "killer.py").write_text(KILLER)
    return write_experiment(tmp_path)


def test_the_term_is_the_distance_at_the_layer_that_its_flag_names(toy, tmp_path, caplog, samples):
    caplog.set_level("INFO")
    options = ("--plugins", EXAMPLES / FILES[0], "--loss-terms", "middle_layer_kd", "--teacher", toy.teacher)
    toy.train(tmp_path, *options, *NO_DROPOUT, "--max-update", 1, "--distilled-layer", 2)
    tokens = samples[0]["net_input"]["src_tokens"]
    student, teacher = (
        stock_model(path)(tokens, return_all_hiddens=True)[1]["inner_states"][2][VOCABULARY.pad != tokens.T]
        for path in (toy.model, toy.teacher)
    )
    (log,) = [json.loads(record.message) for record in caplog.records if record.name == "train_inner"]
    expected = F.mse_loss(student, teacher).item()
    assert float(log["middle_layer_kd"]) * np.log(2) == pytest.approx(expected, abs=1e-3)


def test_the_adaptation_trains_only_what_is_above_the_frozen_layers(toy, tmp_path):
    after = weights(toy.train(tmp_path, "--plugins", EXAMPLES / FILES[1], "--adaptations", "freeze_lower"))
    changed = {name for name, weight in weights(toy.model).items() if not weight.equal(after[name])}
    upper = {name for name in after if "layers.1." in name or "lm_head" in name}
    assert changed == upper - {"encoder.lm_head.weight"}  # that is the embeddings


def test_the_policy_keeps_the_examples_with_the_highest_loss(toy, tmp_path):
    options = ("--plugins", EXAMPLES / FILES[2], "--memory-policy", "hardest", "--scored-per-kept", 100)
    trained = toy.train(tmp_path, *options, "--write-memory", tmp_path / "memory", "--memory-size", 5)
    shutil.copy(toy.stream / "dict.txt", tmp_path)
    model, candidates = stock_model(toy.model), StepExamples(toy.step("a"), 16, key=0)
    model.load_state_dict(weights(trained))

    def loss(number):
        keys = rng.bits(rng.key("mask", "memory policy"), np.array([number]))
        batch = MaskedLM(VOCABULARY).batch(candidates.read(np.array([number])), keys)
        return F.cross_entropy(model(batch.tokens)[0].mT, batch.target, ignore_index=VOCABULARY.pad).item()

    hardest = sorted(range(len(candidates)), key=loss, reverse=True)[:5]
    kept = Memory.read(tmp_path / "memory").examples(16)
    assert [kept[n].tolist() for n in range(5)] == [
        each.tolist() for each in candidates.read(np.array(hardest))
    ]


def test_all_three_survive_kills_under_bare_fairseq_train(toy, file):
    folder = file.parent
    options = ["--plugins", ":".join(str(folder / name) for name in [*FILES, "killer.py"])]
    options += ["--loss-terms", "middle_layer_kd", "--distilled-layer", 2, "--teacher", toy.teacher]
    options += ["--adaptations", "freeze_lower,killer", "--frozen-layers", 1, "--save-interval-updates", 2]
    options += ["--memory-policy", "hardest", "--memory-size", 5, "--scored-per-kept", 3]
    whole = toy.train(folder / "whole", *options, "--write-memory", folder / "whole/memory")

    (folder / "update3").touch()
    (folder / "choosing").touch()
    argv = toy.argv(folder / "killed", *options, "--write-memory", folder / "killed/memory")
    attempts = [run_fairseq("train", *argv, KILL_MARKS=str(folder)) for _ in range(3)]
    statuses = [attempt.returncode for attempt in attempts]
    assert statuses == [-signal.SIGKILL, -signal.SIGKILL, 0], attempts[-1].stdout
    assert same_weights(folder / "killed/checkpoint_last.pt", whole)
    assert file_digest(folder / "killed/memory/step0.bin") == file_digest(folder / "whole/memory/step0.bin")


def test_all_three_run_from_an_experiment_file_and_survive_kills(file, monkeypatch, warm):
    methods = [
        {"method": name, "adaptations": "killer"} for name in ("middle_layer_kd", "frozen", "er_hardest")
    ]
    settings = {
        "plugins": [*FILES, "killer.py"],
        "methods": [*methods, "naive", "er"],
        "model.layers": 2,
        "train.distilled_layer": 2,
        "train.scored_per_kept": 3,
        "train.save_interval_updates": 2,
    }
    whole = lpt.run(file, file.parent / "whole", settings).folder
    final = [loss for (_, _, after, on), loss in losses(whole).items() if (after, on) == ("b", "a")]
    assert len(set(final)) == 5
    assert "--distilled-layer 2" in folder_of(whole, "train middle_layer_kd b").command.read_text()

    killed = shutil.copytree(whole, file.parent / "killed")
    settings["methods"] = methods
    monkeypatch.setenv("KILL_MARKS", str(file.parent))
    for moment, label in [
        ("choosing", "memory"),
        ("update5", "train middle_layer_kd b"),
        ("update3", "train frozen b"),
    ]:
        if label == "memory":
            lost = folder_of(killed, "train er_hardest b").record()["inputs"]["memory"]
        else:
            lost = folder_of(killed, label).path.name
        shutil.rmtree(killed / "jobs" / lost)
        (file.parent / moment).touch()
        with pytest.raises(lpt.LptError, match=f"{label}.*Its process was killed"):
            lpt.run(file, killed, settings)
    lpt.run(file, killed, settings)
    for memory in whole.glob("jobs/*/memory/*.bin"):
        assert file_digest(killed / memory.relative_to(whole)) == file_digest(memory)
    for model in whole.glob("jobs/train-*/model/model.pt"):
        torch.testing.assert_close(weights(killed / model.relative_to(whole)), weights(model), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("override", "redone"),
    [
        ("train.distilled_layer=0", set()),  # its default
        ("train.distilled_layer=1", {"train middle_layer_kd b"}),
        ("train.frozen_layers=0", {"train frozen b"}),
        ("train.scored_per_kept=2", {"memory a", "train er_hardest b", "memory b"}),
    ],
)
def test_an_option_is_in_the_keys_of_the_jobs_that_it_reaches(file, override, redone):
    common = f"plugins={FILES}", "methods=[middle_layer_kd, frozen, er_hardest]"
    before, after = plan_of(file, *common), plan_of(file, *common, override)
    jobs = [*jobs_of(after, "train"), *jobs_of(after, "memory")]
    assert {job.label for job in jobs if job.name not in before.jobs} == redone


def test_a_wrong_value_or_an_unlisted_plug_in_is_refused_before_any_work(file):
    with pytest.raises(lpt.LptError, match=r"train\.frozen_layers must be at least 0, not -1"):
        plan_of(file, f"plugins={FILES}", "train.frozen_layers=-1")
    with pytest.raises(lpt.LptError, match=r"Jobs can't find FreezeLowerLayers.*under `plugins`"):
        plan_of(file, "methods=[frozen]")


def test_a_new_version_of_a_component_has_its_jobs_done_again(file, monkeypatch):
    from lpt_fairseq.methods.terms.logit_kd import LogitKD

    before = plan_of(file, "methods=[logit_kd]")
    monkeypatch.setattr(LogitKD, "version", 2)
    after = plan_of(file, "methods=[logit_kd]")
    assert [job.name in before.jobs for job in jobs_of(after, "train")] == [True, False]
