"""Devices, and faults of the machine, as far as a CPU can show them."""

import tempfile
from types import SimpleNamespace

import pytest
import torch

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.compat.trainer import step_unless_overflowed
from lpt_fairseq.jobs.starting import ImportModel
from lpt_fairseq.models.io import source
from tests.experiment.workshop import folder_of, losses, plan_of


def test_the_device_is_in_no_key_and_a_missing_gpu_stops_the_run_at_once(file, monkeypatch):
    assert plan_of(file, "train.device=cpu").jobs == plan_of(file).jobs
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for device, message in (("cuda", "torch finds none"), ("cdua", "Did you mean 'cuda'")):
        with pytest.raises(lpt.LptError, match=message):
            lpt.run(file, file.parent / "run", {"train.device": device})
    assert not (file.parent / "run").exists()


def test_two_ranks_on_one_gpu_are_refused_at_once(file, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=16e9))
    on_slurm = {"slurm": {"gpus_per_node": 1, "ranks_per_node": 2}}
    for cluster, changes in (("local", {"local.ranks": 2}), ("slurm", on_slurm)):
        with pytest.raises(lpt.LptError, match=r"can't share a GPU\. Lower it to 1"):
            lpt.run(file, file.parent / "run", changes, cluster=cluster, dry_run=True)
    lpt.run(file, file.parent / "run", {"local.ranks": 2, "train.device": "cpu"}, dry_run=True)


def test_the_report_names_the_device(reference):
    assert (
        torch.cuda.is_available()
        or "Device and precision: CPU, float32." in (reference / "report.md").read_text()
    )


@pytest.mark.parametrize("factor", [1, torch.inf])
def test_an_overflow_is_no_update(factor):
    weight, scaler = torch.ones(1, requires_grad=True), torch.amp.GradScaler("cpu")
    inner = torch.optim.SGD([weight], lr=1)
    scaler.scale((weight * factor).sum()).backward()
    optimizer = SimpleNamespace(_grad_scaler=scaler, step=lambda: (scaler.step(inner), scaler.update()))
    assert step_unless_overflowed(optimizer) == (weight.item() == 0) == (factor == 1)


def test_a_long_temporary_folder_is_named_by_the_run_and_the_doctor(file, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert main(["doctor"]) == 0
    monkeypatch.setattr(tempfile, "tempdir", str(file.parent / ("x" * 99)))
    with pytest.raises(lpt.LptError, match="Set TMPDIR"):
        lpt.run(file, file.parent / "run")
    assert main(["doctor"]) == 1
    assert "FAULT  files: The path of the temporary folder" in capsys.readouterr().out


def test_gpt2s_vocabulary_is_fetched_before_a_node_without_a_network_needs_it(tmp_path, monkeypatch):
    fetched = []
    monkeypatch.setattr(source, "download", lambda name, only: fetched.append(name) or tmp_path)
    (tmp_path / "dict.txt").write_text("".join(f"{number} 1\n" for number in range(20)))
    ImportModel(content="a", files=[str(tmp_path / "dict.txt")]).fetched()
    assert fetched == ["openai-community/gpt2"]


SMALL_DEVICE = """
import torch
from lpt_fairseq.extend import Term, register_term

@register_term("small_device")
class SmallDevice(Term):
    needs_teacher = False
    compares_examples = {compares}

    def __call__(self, passes):
        if len(passes.batch) > 1 and passes.batch.nth_update > 2:
            raise torch.OutOfMemoryError
        return passes.student.sentences.sum() * 0
"""


def run_on_a_small_device(file, name, batch_size, compares=False):
    file.with_name("small.py").write_text(SMALL_DEVICE.format(compares=compares))
    train = {"batch_size": batch_size, "global_batch_size": 4, "save_interval_updates": 2}
    train |= {"dropout": 0, "attention_dropout": 0}
    changes = {f"train.{key}": value for key, value in train.items()}
    changes |= {"plugins": ["small.py"], "methods": [{"name": "naive", "loss_terms": {"small_device": 1}}]}
    lpt.run(file, file.parent / name, changes)
    return file.parent / name


def test_a_micro_batch_that_does_not_fit_is_halved_and_the_whole_batch_is_kept(file, warm):
    fitted, small = (run_on_a_small_device(file, f"run{size}", size) for size in (4, 1))
    assert losses(fitted) == pytest.approx(losses(small), abs=1e-4)
    command = folder_of(fitted, "train naive a").command.read_text()
    assert "--update-freq 4 " in command and "--only-last-checkpoint" in command


def test_it_is_never_resized_for_a_term_that_compares_examples(file, warm):
    with pytest.raises(lpt.LptError):
        run_on_a_small_device(file, "run", 4, compares=True)
    assert "ran out of memory" in folder_of(file.parent / "run", "train naive a").failure()
