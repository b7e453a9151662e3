"""What goes wrong only on a GPU, as far as a CPU can show it."""

import multiprocessing
import os
import signal
import sys

import pytest
import torch

from lpt_fairseq.data.loading import UpdateIterator
from lpt_fairseq.errors import LptError
from lpt_fairseq.execution import children
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.preemption import loader_setup, work_through_warnings
from tests.toy import run
from tests.warm import run_warm


class Numbers(list):
    per_update = 1

    def numbers_in(self, epoch):
        return range(len(self))


def load_through_a_warning():
    work_through_warnings()
    batches = UpdateIterator(Numbers(range(50)), epoch=1, rank=0, ranks=1, workers=1).next_epoch_itr()
    first = next(batches)
    (loader,) = multiprocessing.active_children()
    for process in (os.getpid(), loader.pid):
        os.kill(process, signal.SIGTERM)
    assert [first, *batches] == list(range(50))
    loader.kill()


def test_a_jobs_loader_works_on_through_a_warning_of_preemption():
    ended = run_warm(f"{__name__}:load_through_a_warning")
    assert ended.returncode == 0, ended.stdout
    assert loader_setup() is None  # any other program would wait for ever for its loaders to end


WITH_A_MIG_SLICE = """
import importlib, sys, torch
asked = []
torch.cuda._is_compiled = lambda: True
torch._C._cuda_getDeviceCount = lambda: asked.append(1) or 1
for module in sys.argv[1:]:
    importlib.import_module(module)
assert not asked, "CUDA was started"
assert torch.cuda.device_count() == 1 and asked
"""


def test_the_process_that_jobs_are_forked_from_never_starts_cuda():
    from lpt_fairseq.jobs.train import Train

    job = Train(step="a", model="model", data="data")
    modules = children._modules_to_preload([job])
    ended = run(sys.executable, "-c", WITH_A_MIG_SLICE, *modules, CUDA_VISIBLE_DEVICES="MIG-0")
    assert ended.returncode == 0, ended.stderr


def test_no_model_runs_on_cudnns_attention(toy):
    torch.backends.cuda.enable_cudnn_sdp(True)
    load_model(toy.model)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_the_curvature_alone_is_computed_in_tf32(toy, tmp_path, monkeypatch):
    from lpt_fairseq.methods import curvature

    seen, add = [], curvature._Sums.add
    monkeypatch.setattr(
        curvature._Sums, "add", lambda *args: seen.append(torch.backends.cuda.matmul.allow_tf32) or add(*args)
    )
    toy.train(tmp_path, "--max-update", 1, "--adaptations", "laplace", "--laplace-examples", 2)
    assert seen and all(seen)
    assert not torch.backends.cuda.matmul.allow_tf32


def test_running_out_of_memory_while_saving_is_not_called_a_full_disk(toy, tmp_path, monkeypatch):
    def run_out(_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("fairseq.trainer.Trainer.state_dict", run_out)
    with pytest.raises(LptError, match="out of memory while saving"):
        toy.train(tmp_path, "--max-update", 1)
