import csv
import json
import shutil
import statistics
import sys
from dataclasses import replace

import fairseq_cli.train
import fairseq_cli.validate
import pytest
import torch
import transformers
from sklearn.metrics import f1_score

from lpt_fairseq.cli import main
from lpt_fairseq.compat.checkpoints import load_state
from lpt_fairseq.compat.trainer import forget_earlier_runs
from lpt_fairseq.corpora.labelled.metrics import score
from lpt_fairseq.corpora.labelled.prepare import open_labelled
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import USER_DIR
from lpt_fairseq.models.io.convert import import_model
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.models.store import read_checkpoint, write_model_folder
from lpt_fairseq.tasks.downstream.command import finetune_argv
from lpt_fairseq.tasks.downstream.finetune import finetune
from lpt_fairseq.tasks.downstream.predict import Predictor
from lpt_fairseq.tasks.training import train
from tests.models.io.samples import save_model, scramble
from tests.toy import program, run, same_weights

OPTIONS = {"lr": 3e-3, "max_epoch": 12, "patience": 0, "dropout": 0, "tokens_per_sample": 16, "cpu": True}
JOBS = [("classification", "bert"), ("tagging", "bert"), ("multilabel", "roberta")]


def splits_of(sets, kind):
    return open_labelled(LabelledSource(sets / kind, kind)).splits


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module", params=JOBS, ids="-".join)
def job(request, sets, models, tmp_path_factory):
    kind, model = request.param
    out = tmp_path_factory.mktemp(kind)
    return (
        kind,
        out,
        finetune(sets / kind, models / model, out, kind=kind, options=OPTIONS, keep_weights=True),
    )


def test_an_easy_set_is_learned(job):
    assert min(job[2]["test"].values()) > 90


def test_the_exported_model_gives_the_same_outputs_in_transformers(job, sets, tmp_path):
    kind, out, _ = job
    assert main(["export", str(out / "model"), str(tmp_path / "hf")]) == 0
    unit = "Token" if kind == "tagging" else "Sequence"
    model, report = getattr(transformers, f"AutoModelFor{unit}Classification").from_pretrained(
        tmp_path / "hf", output_loading_info=True
    )
    assert not any(report.values())
    tokenizer, predictor = (
        transformers.AutoTokenizer.from_pretrained(tmp_path / "hf"),
        Predictor(out / "model"),
    )
    assert tuple(model.config.id2label.values()) == predictor.head.labels
    examples = [example for example in splits_of(sets, kind)["test"] if len("".join(example.text)) < 14]
    for (text, *_), ours in zip(examples, predictor.outputs(examples), strict=True):
        batch = tokenizer(list(text) if kind == "tagging" else text, is_split_into_words=kind == "tagging")
        logits = model(torch.tensor([batch["input_ids"]])).logits
        if kind == "tagging":
            logits = logits[0, [batch.word_to_tokens(word).start for word in range(len(text))]]
        theirs = logits[0] if kind == "multilabel" else logits.argmax(-1)
        assert ours == pytest.approx(theirs.tolist(), abs=1e-4)


def test_a_moved_folder_predicts_on_plain_text_in_the_users_labels(job, sets, tmp_path, capsys):
    kind, out, _ = job
    moved, examples = shutil.copytree(out / "model", tmp_path / "moved"), splits_of(sets, kind)["test"]
    lines = (" ".join(text) if kind == "tagging" else text for text, *_ in examples)
    (tmp_path / "new.txt").write_text("\n\n".join(lines))
    assert main(["predict", str(moved), str(tmp_path / "new.txt")]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    labels = [[row["predicted"]] if kind == "classification" else row["predicted"] for row in rows]
    right = sum(set(ours) == set(example.labels) for ours, example in zip(labels, examples, strict=True))
    assert right > len(examples) / 2

    assert main(["predict", str(moved), str(tmp_path / "new.txt"), "--out", str(tmp_path / "out.csv")]) == 0
    cells = [row["predicted"] for row in read_csv(tmp_path / "out.csv")]
    assert cells == [row["predicted"] for row in read_csv(out / "predictions.csv")]
    assert not any(cell.startswith("=") for cell in cells)


def test_the_best_dev_epoch_is_scored_and_only_its_predictions_are_kept(sets, models, tmp_path, monkeypatch):
    """With made-up dev scores, patience ends the run, and test is scored as if it had ended at the peak."""
    data, model = sets / "classification", models / "bert"
    short = finetune(
        data, model, tmp_path / "short", kind="classification", options=OPTIONS | {"max_epoch": 1}
    )
    dev_scores = iter([60.0, 50.0, 40.0, 99.0])
    monkeypatch.setattr(
        "lpt_fairseq.corpora.labelled.metrics.score", lambda *_: {"macro_f1": next(dev_scores)}
    )
    (tmp_path / "long" / "checkpoints").mkdir(parents=True)
    (tmp_path / "long" / "checkpoints" / "checkpoint_last.pt").write_text("left by a killed job")
    long = finetune(data, model, tmp_path / "long", kind="classification", options=OPTIONS | {"patience": 2})
    assert long == {"epoch": 1, "dev": {"macro_f1": 60}, "test": short["test"]}
    assert list(dev_scores) == [99]
    assert [path.name for path in (tmp_path / "long").iterdir()] == ["predictions.csv"]

    rows = read_csv(tmp_path / "long" / "predictions.csv")
    assert {row["label"] for row in rows} == {"'=1+1", "<script>", "Größe, groß"}
    recomputed = f1_score([row["label"] for row in rows], [row["predicted"] for row in rows], average="macro")
    assert long["test"]["macro_f1"] == pytest.approx(100 * recomputed) and recomputed < 0.9


def test_fusion_trains_with_the_base_and_scores_the_same_after_a_reload(sets, models, tmp_path):
    description = replace(read_checkpoint(models / "bert")[0], adapters=("a", "b"))
    before = scramble(LifelongRoberta(description)).state_dict()
    write_model_folder(tmp_path / "adapted", description, before)
    settings = {"kind": "multilabel", "options": OPTIONS | {"max_epoch": 1}, "keep_weights": True}
    result = finetune(sets / "multilabel", tmp_path / "adapted", tmp_path / "first", **settings)

    tuned, after = read_checkpoint(tmp_path / "first" / "model")
    changed = {name for name in before if not before[name].equal(after[name])}
    assert tuned.fused and "encoder.sentence_encoder.layers.0.fc1.weight" in changed
    assert not any(name.startswith("adapters.") for name in changed)
    assert not after["fusion.0.value.weight"].equal(torch.eye(64))
    predictor, dev = Predictor(tmp_path / "first" / "model"), splits_of(sets, "multilabel")["dev"]
    assert score("multilabel", predictor.head.labels, dev, predictor.outputs(dev)) == result["dev"]

    finetune(sets / "multilabel", tmp_path / "adapted", tmp_path / "again", **settings)
    assert same_weights(tmp_path / "first" / "model", tmp_path / "again" / "model")


def test_bare_fairseq_commands_train_and_validate_on_a_users_files(
    sets, models, tmp_path, monkeypatch, caplog
):
    for split in ("train", "test"):
        rows = [json.loads(line) for line in (sets / "tagging" / f"{split}.jsonl").read_text().splitlines()]
        rows[0]["tags"][0] = "B-ONLY" + split
        sentences = (zip(row["tokens"], row["tags"], strict=True) for row in rows)
        (tmp_path / f"{split}.txt").write_text("\n\n".join("\n".join(map(" ".join, s)) for s in sentences))
    common = [tmp_path, "--user-dir", USER_DIR, "--task", "lifelong_tagging", "--batch-size", 16, "--cpu"]
    common += ["--log-format", "json"]
    training = [*common, "--arch", "lifelong_roberta", "--criterion", "lifelong_downstream", "--lr", 1e-2]
    training += ["--finetune-from-model", models / "bert" / "model.pt", "--optimizer", "lifelong_adamw"]
    training += ["--max-epoch", 1, "--valid-subset", "valid,test", "--save-dir", tmp_path / "saved"]
    training += ["--best-checkpoint-metric", "micro_f1", "--maximize-best-checkpoint-metric"]
    validation = [*common, "--path", tmp_path / "saved" / "checkpoint_best.pt", "--valid-subset", "test"]
    caplog.set_level("INFO")
    monkeypatch.setattr(fairseq_cli.validate, "reset_logging", lambda: None)  # it would drop caplog's handler
    forget_earlier_runs()
    for command, argv in ((fairseq_cli.train, training), (fairseq_cli.validate, validation)):
        monkeypatch.setattr(sys, "argv", ["fairseq", *map(str, argv)])
        command.cli_main()
    assert "carved from train" in caplog.text
    during, after = (json.loads(message) for message in caplog.messages if '"test_micro_f1"' in message)
    assert during["test_micro_f1"] == after["test_micro_f1"] and during["test_loss"] == after["test_loss"]


def test_two_ranks_score_all_of_dev_as_one_does(sets, models, tmp_path):
    options = OPTIONS | {"max_epoch": 1, "batch_size_valid": 7}  # three batches, so one rank runs out
    argv = finetune_argv(sets / "multilabel", models / "bert", tmp_path, kind="multilabel", options=options)
    launch = ("--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    launch += ("--local-addr", "127.0.0.1", "--no-python")
    process = run(program("torchrun"), *launch, program("fairseq-train"), *argv)
    assert process.returncode == 0, process.stderr
    assert "training on 2 devices" in process.stdout + process.stderr
    best, dev = tmp_path / "checkpoints" / "checkpoint_best.pt", splits_of(sets, "multilabel")["dev"]
    predictor = Predictor(best)
    alone = score("multilabel", predictor.head.labels, dev, predictor.outputs(dev))
    assert load_state(best)["task_state"]["validated"]["valid"] == pytest.approx(alone)


def test_a_head_starts_from_berts_pooler_and_the_labels_frequencies(sets, tmp_path):
    original = save_model(tmp_path / "original", "bert", transformers.AutoModelForPreTraining)
    import_model(tmp_path / "original", tmp_path / "ours")
    options = OPTIONS | {"lr": 1e-9, "max_update": 1}
    finetune(
        sets / "multilabel",
        tmp_path / "ours",
        tmp_path,
        kind="multilabel",
        options=options,
        keep_weights=True,
    )
    description, weights = read_checkpoint(tmp_path / "model")
    torch.testing.assert_close(weights["head.dense.weight"], original.bert.pooler.dense.weight)
    examples = splits_of(sets, "multilabel")["train"]
    shares = [sum(label in e.labels for e in examples) / len(examples) for label in description.head.labels]
    assert weights["head.out_proj.bias"].sigmoid().tolist() == pytest.approx(shares, rel=0.01)


def test_misuse_is_refused_with_the_cure(sets, models, tmp_path):
    arguments = (sets / "tagging", models / "bert", tmp_path)
    with pytest.raises(LptError, match="sets save_dir itself"):
        finetune_argv(*arguments, kind="tagging", options={"save_dir": "elsewhere"})
    with pytest.raises(LptError, match="needs --criterion lifelong_downstream"):
        train([*finetune_argv(*arguments, kind="tagging"), "--criterion", "cross_entropy"])
    with pytest.raises(LptError, match="is not fine-tuned"):
        Predictor(models / "bert")


@pytest.mark.parametrize("model", ["bert", "roberta"])
def test_a_regression_on_pairs_is_learned_predicted_and_exported(sets, models, tmp_path, model, capsys):
    options = OPTIONS | {"tokens_per_sample": 32}
    found = finetune(
        sets / "regression", models / model, tmp_path, kind="regression", options=options, keep_weights=True
    )
    rows = read_csv(tmp_path / "predictions.csv")
    gold, predicted = ([float(row[name]) for row in rows] for name in ("label", "predicted"))
    assert found["test"]["pearson"] == pytest.approx(100 * statistics.correlation(gold, predicted), abs=1e-3)
    assert found["test"]["pearson"] > 90

    assert main(["predict", str(tmp_path / "model"), str(sets / "regression/test.jsonl")]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith('{"text"')]
    assert [json.loads(line)["predicted"] for line in lines] == pytest.approx(predicted)
    assert main(["predict", str(tmp_path / "model"), str(sets / "classification/test.jsonl")]) == 1
    assert "reads pairs of texts" in capsys.readouterr().err

    assert main(["export", str(tmp_path / "model"), str(tmp_path / "hf")]) == 0
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "hf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    for row, ours in zip(rows, predicted, strict=True):
        logits = theirs(**tokenizer(row["text"], row["text_pair"], return_tensors="pt")).logits
        assert logits.item() == pytest.approx(ours, abs=1e-4)
