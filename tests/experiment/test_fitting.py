"""The plan takes the best way to train that fits the machine, from the model's config alone."""

import json
import re

import pytest
import transformers

import lpt_fairseq as lpt
from lpt_fairseq.experiment.memory_use import Load, Way
from lpt_fairseq.experiment.planner import plan_experiment
from lpt_fairseq.models.shape import Shape
from tests.experiment.workshop import jobs_of, markers, write_experiment
from tests.published import save_published, write_tokenizer

pytestmark = pytest.mark.usefixtures("warm")
LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


@pytest.fixture
def planned(tmp_path):
    """The last training job of 8 billion weights, on a node of GPUs."""
    file = write_experiment(tmp_path)
    config = transformers.LlamaConfig(**LLAMA_3_8B, architectures=["LlamaForCausalLM"], dtype="bfloat16")
    config.save_pretrained(tmp_path / "large")
    write_tokenizer(tmp_path / "large", is_decoder=True, adds_bos=True)

    def plan(gpus, gigabytes, *more):
        settings = [
            "model=large",
            "methods=[laplace]",
            "train={batch_size: 32}",
            f"train.memory_gb={gigabytes}",
        ]
        found = plan_experiment(
            file, tmp_path / "run", [*settings, f"slurm.gpus_per_node={gpus}", *more], on_slurm=True
        )
        return jobs_of(found.plan, "train")[-1], found

    return plan


def test_the_ways_come_in_their_order_and_each_is_explained(planned):
    roomy, found = planned(1, 1000)
    assert roomy.fit["way"] == "all weights" and not found.notes

    sharded, found = planned(8, 80)
    assert sharded.bookkeeping["shard"] and not sharded.is_low_rank
    assert sharded.key() == roomy.key()
    assert "sharded over 8 ranks" in found.notes[0]

    low_rank, found = planned(1, 40)
    assert low_rank.adaptations == ["laplace", "lora"] and low_rank.memory_bytes < 40e9
    assert "all weights don't fit" in found.plan.chains[0].stages[-1].choices["training"].reason
    micro_batch, parts = low_rank.split_batch(1)
    assert micro_batch < 32 and micro_batch * parts == 32

    assert planned(8, 80, "train.shard=false")[0].is_low_rank


def test_what_cannot_fit_is_refused_with_what_would(planned):
    with pytest.raises(lpt.LptError, match=r"doesn't fit the 16\.0 GB") as refusal:
        planned(1, 16)
    for_all, with_lora = re.findall(r"([\d.]+) GB (?:for all|with lora)", str(refusal.value))
    assert not planned(1, for_all)[0].is_low_rank
    assert planned(1, with_lora)[0].is_low_rank
    with pytest.raises(lpt.LptError, match="for all weights\\. "):  # ewc can't take lora
        planned(1, 80, "methods=[ewc]")


def test_passes_that_are_never_recomputed_are_counted_whole(planned):
    """One example of 2,048 tokens keeps about 20 GB for the backward pass."""
    with pytest.raises(lpt.LptError, match="doesn't fit"):
        planned(1, 48, "train.tokens_per_sample=2048")


def test_sharding_is_no_way_to_train_a_model_that_one_gpu_cannot_judge(planned):
    """All weights in float32 and the starting model take 48 GB."""
    assert planned(32, 48)[0].is_low_rank


def test_lora_shares_no_base_with_the_starting_model_once_all_weights_were_trained(planned):
    job, _ = planned(1, 40)
    shape = Shape(
        10**9, 4 * 10**9, layers=1, width=1, outside_layers=0, map_widths=1, low_rank=1, curvature=1
    )
    shared, apart = (Load(job, shape, is_rewritten, 1, True).memory_bytes(Way(1)) for is_rewritten in (0, 1))
    assert apart - shared == shape.stored_bytes


def test_a_step_that_the_disk_cannot_hold_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr("lpt_fairseq.execution.checks.free_bytes", lambda _: 50_000)
    with pytest.raises(lpt.LptError, match=r"`train naive a` needs .* of disk"):
        lpt.run(write_experiment(tmp_path), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_that_took_lora_to_fit_is_not_trained_again_on_a_larger_machine(tmp_path, monkeypatch):
    from lpt_fairseq.experiment import memory_use

    monkeypatch.setattr(memory_use.Load, "_weights", lambda load, _: 0 if load.job.is_low_rank else 2e9)
    file = write_experiment(tmp_path)
    model = save_published(tmp_path / "small", "llama")
    model.bfloat16().save_pretrained(tmp_path / "small")
    settings = [
        "model=small",
        "methods=[laplace]",
        "train.laplace_examples=4",
        "own_sample={protecting: 8, judging: 6}",
    ]
    run = lpt.run(file, tmp_path / "run", [*settings, "train.memory_gb=2"]).folder
    records = [json.loads(path.read_text()) for path in run.glob("jobs/train-*/job.json")]
    assert [record["extras"]["fit"]["way"].split(",")[0] for record in records] == ["lora", "lora"]
    assert len({path.stat().st_ino for path in run.glob("jobs/*/model/weights.safetensors")}) == 1

    finished = markers(run)
    lpt.run(file, run, settings)
    assert markers(run) == finished
