"""What makes a job start sooner must change nothing."""

import sys

import pytest
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import OmegaConf

from lpt_fairseq.compat.options import config_from
from lpt_fairseq.tasks.command_line import parse_options
from lpt_fairseq.tasks.downstream.command import finetune_argv
from tests.toy import run


def assert_composed_as_by_hydra(argv):
    args = parse_options(argv)
    expected = OmegaConf.to_container(convert_namespace_to_omegaconf(args))
    assert repr(OmegaConf.to_container(config_from(args))) == repr(expected)  # 1 is not 1.0


@pytest.mark.parametrize(
    "more",
    [
        ["--save-dir", "it's ${a}, b=c\\", "--update-freq", "2,3", "--time-step", "007"],
        ["--task", "lifelong_clm", "--arch", "lifelong_model", "--optimizer", "adam", "--seed", 5],
    ],
)
def test_a_pretraining_config_is_hydras(toy, more):
    assert_composed_as_by_hydra(toy.argv("out", *more))


def test_a_fine_tuning_config_is_hydras(toy, tmp_path):
    argv = finetune_argv(
        tmp_path,
        toy.model,
        tmp_path,
        kind="tagging",
        metric=None,
        seed=2,
        options={},
        arch="lifelong_roberta",
    )
    assert_composed_as_by_hydra(argv)


def test_training_imports_no_slow_library_and_fairseqs_other_tasks_get_theirs(toy, tmp_path):
    script = """
import sys
import lpt_fairseq.compat.importing
from lpt_fairseq.tasks.training import train
train(sys.argv[1:])
assert not {"sklearn", "scipy.stats", "torch._dynamo"} & sys.modules.keys()

from fairseq.criterions import sentence_prediction
if hasattr(sentence_prediction, "f1_score"):  # conda-forge's build has no such metric
    assert sentence_prediction.f1_score([1, 1, 0, 0], [1, 0, 1, 0]) == 0.5
"""
    done = run(sys.executable, "-c", script, *toy.argv(tmp_path, "--adaptations", "laplace"))
    assert done.returncode == 0, done.stderr
