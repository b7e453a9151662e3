"""Whole runs of decoders, embedders and classifiers, and of `lora`."""

import json
import math
import shutil

import pytest
import torch
import transformers

import lpt_fairseq as lpt
from lpt_fairseq.models.store import read_checkpoint
from tests.experiment.workshop import TOPICS, folder_of, jobs_of, plan_of
from tests.published import save_embedder, save_published
from tests.toy import weights

pytestmark = pytest.mark.usefixtures("warm")
TEXTS = ["ab cd e", "ghi jk l gh ij", "a"]


def values(run, metric):
    rows = [row for row in run.results() if row["metric"] == metric]
    return {(row["method"], row["after"], row["dataset"]): row["value"] for row in rows}


def test_a_decoder_goes_through_the_methods_the_report_and_classification(file):
    save_published(file.parent / "decoder", "gpt2")
    methods = "methods=[naive, memory_kd, ewc, joint, seed_logit_kd, contrastive_kd]"
    tuning = "finetune={seeds: [1], max_epoch: 2, lr: 1e-2, keep_weights: true}"
    topics = TOPICS.replace("path: topics", "path: topics, after: [a]")
    settings = ["model=decoder", methods, topics, tuning, "train.ewc_examples=4"]
    run = lpt.run(file, file.parent / "run", settings)

    losses, perplexities = values(run, "clm_loss"), values(run, "perplexity")
    assert len({loss for (_, after, on), loss in losses.items() if (after, on) == ("b", "a")}) == 6
    assert losses["naive", "b", "b"] < losses["base", "base", "b"]
    assert perplexities == pytest.approx({key: math.exp(loss) for key, loss in losses.items()})
    report = (run.folder / "report.md").read_text()
    assert "Causal-LM loss" in report and f"{perplexities['naive', 'b', 'a']:.1f}" in report
    assert folder_of(run.folder, "train naive b").result()["curve"]

    choice = {"method": "naive", "step": "a", "dataset": "topics"}
    assert run.export(file.parent / "out", **choice) == "GPT2ForSequenceClassification"
    texts = [
        json.loads(line)["text"] for line in (file.parent / "topics/test.jsonl").read_text().splitlines()
    ]
    theirs = transformers.pipeline("text-classification", str(file.parent / "out"))(texts, batch_size=4)
    ours = run.predict(file.parent / "topics/test.jsonl", **choice)
    assert [row["predicted"] for row in ours] == [row["label"] for row in theirs]

    later = {
        "continue_from": {"run": str(run.folder), "method": "memory_kd"},
        "stream": [{"name": "c", "files": [str(file.parent / "c.txt")], "updates": 2}],
        "methods": ["memory_kd"],
        "train": {"tokens_per_sample": 16, "batch_size": 4},
        "local": {"ranks": 2},
    }
    continued = values(lpt.run(later, file.parent / "later"), "clm_loss")
    assert continued["memory_kd", "b", "a"] == losses["memory_kd", "b", "a"]
    assert continued["memory_kd", "c", "c"] < continued["base", "base", "c"]


def test_an_embedders_head_is_fitted_alone_and_its_embeddings_are_kept_by_default(file):
    from sentence_transformers import SentenceTransformer

    original = file.parent / "embedder"
    save_embedder(original)
    methods = "methods=[naive, {name: plain, method: naive, loss_terms: {output_kd: 0}}]"
    run = lpt.run(file, file.parent / "run", ["model=embedder", methods, "new_head.updates=4"])

    description, imported = read_checkpoint(folder_of(run.folder, "import").model)
    fitted = weights(folder_of(run.folder, "train new_head a").model)
    changed = {name for name in imported if not imported[name].equal(fitted[name])}
    assert changed >= set(description.published.new_weights)
    assert all(name.startswith("module.cls.") for name in changed)

    drift = values(run, "output_drift")
    assert drift["naive", "b", "b"] < drift["plain", "b", "b"]
    assert "Drift of the embeddings" in (run.folder / "report.md").read_text()

    before = SentenceTransformer(str(original)).encode(TEXTS, convert_to_tensor=True)
    moved = {}
    for method in ("naive", "plain"):
        assert run.export(file.parent / "out", method=method) == "BertModel"  # the second replaces the first
        exported = SentenceTransformer(str(file.parent / "out"))
        moved[method] = (
            1 - torch.cosine_similarity(exported.encode(TEXTS, convert_to_tensor=True), before)
        ).sum()
    assert 0 < moved["naive"] < moved["plain"]
    assert exported.prompts["query"] == "query: "

    (original / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    assert not plan_of(file, "model=embedder").jobs.keys() & {path.name for path in run.folder.glob("jobs/*")}


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("gpt2", ["methods=[adapter]"], "methods.adapter: Adapters are built into our own encoder"),
        ("gpt2", ["train.mask_prob=0.3"], "A decoder predicts every token"),
        ("gpt2", ["train.tokens_per_sample=81"], "at most 80 tokens"),
        ("gpt2", ["methods=[{name: naive, loss_terms: {output_kd: 1}}]"], "use logit_kd"),
        ("gpt2", ["methods=[{name: ewc, adaptations: [lora]}]"], "Choose one of the two"),
        ("modernbert", ["methods=[contrastive_kd]"], "this model has none"),
    ],
)
def test_what_has_no_meaning_for_a_model_is_refused_before_any_work(file, kind, settings, message):
    save_published(file.parent / "own", kind)
    with pytest.raises(lpt.LptError, match=message):
        lpt.run(file, file.parent / "run", ["model=own", *settings])
    assert not (file.parent / "run").exists()


@pytest.mark.parametrize(("tied", "arch"), [(True, "lifelong_roberta"), (False, "lifelong_model")])
def test_planning_knows_which_berts_our_encoder_holds(file, tied, arch):
    save_published(file.parent / "own", "bert", tie_word_embeddings=tied)
    assert {job.arch for job in jobs_of(plan_of(file, "model=own"), "train")} == {arch}


def test_a_models_own_dropout_is_no_other_job_and_another_rate_is(file):
    save_published(file.parent / "own", "modernbert")
    plain, dropping = plan_of(file, "model=own"), plan_of(file, "model=own", "train.dropout=0.1")
    assert jobs_of(plain, "train")[0].name != jobs_of(dropping, "train")[0].name
    assert jobs_of(dropping, "train")[0].options["dropout"] == 0.1


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_lora_exports_merged_weights_or_an_adapter_that_gives_the_same_logits(file, kind):
    from peft import PeftModel

    original = save_published(file.parent / "own", kind, tie_word_embeddings=True)
    methods = "methods=[{name: memory_kd, adaptations: [lora]}]"
    run = lpt.run(file, file.parent / "run", ["model=own", methods, "train.lora_rank=2"])
    run.export(file.parent / "merged")
    merged = type(original).from_pretrained(file.parent / "merged")

    ranks = set()
    for name, weight in merged.state_dict().items():
        change = weight - original.state_dict()[name]
        if weight.dim() == 2 and (".layer." in name or ".h." in name):
            ranks.add(int(torch.linalg.matrix_rank(change, atol=1e-5)))
        else:
            assert change.abs().max() < 1e-6, name
    assert ranks == {4}  # two steps of rank 2

    assert run.export(file.parent / "adapter", adapter=True) == "PeftModel"
    ids = torch.arange(5, 15)[None]
    adapted = PeftModel.from_pretrained(original, file.parent / "adapter")
    torch.testing.assert_close(adapted(input_ids=ids).logits, merged(ids).logits, atol=1e-4, rtol=0)
    with pytest.raises(lpt.LptError, match="not trained with lora"):
        run.export(file.parent / "none", adapter=True, step="base")
    shutil.rmtree(run.folder)
