"""Our evaluators and `lpt ask`, against transformers, lm-eval, sentence-transformers and scikit-learn."""

import json
import random
from functools import cache

import numpy as np
import pytest
import torch
import transformers
import yaml
from sklearn.metrics import ndcg_score

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.evaluation.kinds import evaluator_of
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.evaluation.questions import REPLY_TOKENS
from lpt_fairseq.evaluation.replies import Reply, Respondent
from lpt_fairseq.models.io.convert import import_model
from tests.experiment.workshop import LETTERS, plan_of, sentence, write_experiment
from tests.published import save_chat_model, save_embedder, save_published

RNG = random.Random(0)
TEXTS = [sentence(RNG, LETTERS["a"])[: RNG.randint(3, 14)].strip() for _ in range(48)]
CHOICES = [{"question": TEXTS[n], "choices": TEXTS[12 + n :: 12], "label": n % 3} for n in range(12)]
CHOICES[0] |= {"question": "far too long " * 20 + "?", "choices": ["a", "b", "c"]}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By kind: the folder as it is published, and the model as an evaluator gets it."""

    @cache
    def model(kind):
        folder = tmp_path_factory.mktemp("model") / kind
        if kind == "chat":
            save_chat_model(folder)
        elif kind == "embedder":
            save_embedder(folder)
            add_dense_module(folder)
        else:
            save_published(folder, kind, initializer_range=0.7)
        import_model(folder, folder.with_name("imported"))
        return folder, ScoredModel(folder.with_name("imported") / "model.pt")

    return model


def add_dense_module(folder):
    from safetensors.torch import save_file

    dense = {"idx": 2, "name": "2", "path": "2_Dense", "type": "sentence_transformers.models.Dense"}
    (folder / "modules.json").write_text(
        json.dumps([*json.loads((folder / "modules.json").read_text()), dense])
    )
    (folder / "2_Dense").mkdir()
    (folder / "2_Dense/config.json").write_text('{"in_features": 16, "out_features": 6, "bias": false}')
    save_file({"linear.weight": torch.randn(6, 16)}, folder / "2_Dense/model.safetensors")


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_task(folder, name, records, **settings):
    write_lines(folder / f"{name}.jsonl", records)
    files = {"data_files": {"test": f"{name}.jsonl"}, "cache_dir": str(folder / "cache")}
    task = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(task | settings))
    return folder / f"{name}.yaml"


def measured(kind, model, file, max_items=None):
    from lpt_fairseq.corpora.source import Source

    evaluator = evaluator_of(kind)()
    return evaluator.measure(model, evaluator.read_set(Source([file]), None, max_items))


def load(folder, auto=transformers.AutoModelForCausalLM):
    return auto.from_pretrained(folder).requires_grad_(False), transformers.AutoTokenizer.from_pretrained(
        folder
    )


def greedy(model, ids, count, ends=()):
    """One prompt at a time, with no cache and no padding."""
    written = []
    while len(written) < count:
        token = model(torch.tensor([ids + written])).logits[0, -1].argmax().item()
        if token in ends:
            break
        written.append(token)
    return written


@pytest.mark.parametrize("kind", ["gpt2", "llama"])  # the second adds a start token
def test_choices_and_cloze_equal_lm_eval_item_by_item(models, tmp_path, kind):
    _, model = models(kind)
    task = write_task(
        tmp_path,
        "choices",
        CHOICES,
        output_type="multiple_choice",
        doc_to_text="Question: {{question}}\nAnswer:",
        doc_to_choice="choices",
        doc_to_target="label",
    )
    ours, theirs = measured("choices", model, task.with_suffix(".jsonl")), measured("harness", model, task)
    assert 0 < ours["accuracy"].mean < 100
    for metric in ("accuracy", "accuracy_by_length"):
        assert ours[metric].totals.tolist() == theirs[metric].totals.tolist()

    gaps = [{"context": TEXTS[n], "answer": TEXTS[n + 12]} for n in range(12)]
    settings = {"doc_to_text": "context", "doc_to_target": " {{answer}}"}
    task = write_task(tmp_path, "cloze", gaps, output_type="loglikelihood", **settings)
    ours, theirs = (
        measured("cloze", model, task.with_suffix(".jsonl"), 9),
        measured("harness", model, task, 9),
    )
    assert len(ours["answer_loss"].totals) == 9
    assert ours["answer_loss"].totals == pytest.approx(theirs["answer_loss"].totals, abs=1e-3)


def test_a_harness_task_brings_its_own_metrics_to_the_plan_and_its_documents_must_stay(models, tmp_path):
    folder, model = models("gpt2")
    file = write_experiment(tmp_path)
    settings = {"doc_to_text": "question", "doc_to_choice": "choices", "doc_to_target": "label"}
    metrics = [{"metric": "mcc"}, {"metric": "acc"}]
    task = write_task(
        tmp_path, "task", CHOICES, output_type="multiple_choice", metric_list=metrics, **settings
    )
    entry = "evaluate=[{name: own, kind: harness, files: [task.yaml], limits: {accuracy: 7}}]"
    (planned,) = plan_of(file, f"model={folder}", entry).variants[0].sets
    assert [(metric.name, metric.limit) for metric in planned.metrics] == [("accuracy", 7), ("mcc", None)]

    harness = evaluator_of("harness")()
    items = harness.read_task(str(task))
    assert harness.describe(items)[1] == (TEXTS[1], CHOICES[1]["choices"][1])
    assert harness.measure(model, items)["mcc"].interval().low is None  # it is no mean over the items
    write_lines(task.with_suffix(".jsonl"), CHOICES[1:])
    with pytest.raises(lpt.LptError, match="have changed since they were read"):
        harness.measure(model, items)


def test_a_masked_model_fills_gaps_and_chooses_by_pseudo_likelihood(models, tmp_path):
    folder, model = models("distilbert")
    published, tokenizer = load(folder, transformers.AutoModelForMaskedLM)

    def nats(before, answer, after, one_by_one):
        ids = torch.tensor(tokenizer(f"{before} {answer}{after}").input_ids)
        places = range(
            len(tokenizer(before).input_ids) - 1, len(tokenizer(f"{before} {answer}").input_ids) - 1
        )
        total = 0
        for masked in [[place] for place in places] if one_by_one else [list(places)]:
            logits = published(ids.index_fill(0, torch.tensor(masked), tokenizer.mask_token_id)[None]).logits
            total += torch.nn.functional.cross_entropy(logits[0, masked], ids[masked], reduction="sum").item()
        return total

    gaps = [{"text": f"{TEXTS[n]} [MASK] {TEXTS[n + 1]}", "answer": TEXTS[n + 2]} for n in range(6)]
    ours = measured("cloze", model, write_lines(tmp_path / "gaps.jsonl", gaps))["answer_loss"]
    expected = [nats(TEXTS[n], TEXTS[n + 2], f" {TEXTS[n + 1]}", False) for n in range(6)]
    assert ours.totals == pytest.approx(expected, abs=1e-3)

    ours = measured("choices", model, write_lines(tmp_path / "choices.jsonl", CHOICES[1:5]))["answer_loss"]
    prompts = [
        (f"Question: {item['question']}\nAnswer:", item["choices"][item["label"]]) for item in CHOICES[1:5]
    ]
    assert ours.totals == pytest.approx([nats(*prompt, "", True) for prompt in prompts], abs=1e-3)

    logits = published(**tokenizer("ab[MASK] cd", return_tensors="pt")).logits[
        0, len(tokenizer("ab").input_ids) - 1
    ]
    probabilities, columns = logits.softmax(-1).topk(5)
    words, found = zip(*lpt.ask(folder, "ab [MASK] cd").fillings, strict=True)
    assert found == pytest.approx(probabilities.tolist(), abs=1e-4)
    assert list(words) == [tokenizer.decode([column]).strip() for column in columns]


def test_questions_go_through_the_chat_template_in_batches(models, tmp_path):
    folder, model = models("chat")
    published, tokenizer = load(folder)
    ends = tokenizer.convert_tokens_to_ids(["<|end|>", "<|turn|>"])
    prompts = [tokenizer(f"Q:{question}<|turn|>A:").input_ids for question in TEXTS[:5]]
    room = min(REPLY_TOKENS, published.config.max_position_embeddings // 2)
    replies = [tokenizer.decode(greedy(published, ids, room, ends)).strip() for ids in prompts]
    items = [{"question": question, "answer": "xyz xyz"} for question in TEXTS[:5]]
    items[0]["answer"] = replies[0].upper()

    scores = measured("questions", model, write_lines(tmp_path / "questions.jsonl", items))
    assert scores["accuracy"].given == replies
    assert scores["exact_match"].totals.tolist() == [100, 0, 0, 0, 0]
    answer = tokenizer("xyz xyz").input_ids
    labels = torch.tensor([[-100] * len(prompts[1]) + answer])
    loss = published(torch.tensor([prompts[1] + answer]), labels=labels).loss.item()
    assert scores["answer_loss"].totals[1] == pytest.approx(loss * len(answer), abs=1e-3)


@pytest.mark.parametrize(("token", "has_ended"), [("<|turn|>", True), ("<|end|>", False)])
def test_a_turn_ends_where_transformers_would_stop(tmp_path, monkeypatch, token, has_ended):
    save_chat_model(tmp_path / "chat")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "chat")
    stops_at = tokenizer.convert_tokens_to_ids("<|turn|>")
    transformers.GenerationConfig(eos_token_id=stops_at).save_pretrained(tmp_path / "chat")
    import_model(tmp_path / "chat", tmp_path / "imported")

    monkeypatch.setattr(Respondent, "_generate", lambda *_, **__: [tokenizer(f"ab{token}").input_ids])
    respondent = Respondent(ScoredModel(tmp_path / "imported/model.pt"))
    assert respondent.replies(["cd"], 8) == [Reply("ab", has_ended)]


@pytest.mark.parametrize(
    ("reply", "answers", "accuracy", "exact_match"),
    [
        ("the Eiffel  tower!", ["Eiffel Tower"], 100, 100),
        ("It cost $1,000.", ["a grand", "1000"], 100, 0),
        ("In 1984.", ["84"], 0, 0),
        ("It is 3.5 metres", ["5"], 0, 0),
        ("A party", ["art"], 0, 0),
        ("首都は東京です", ["東京"], 100, 0),
        ("", ["The"], 0, 0),
    ],
)
def test_a_reply_is_matched_by_whole_words(models, monkeypatch, reply, answers, accuracy, exact_match):
    monkeypatch.setattr(Respondent, "replies", lambda *_: [Reply(reply, True)])
    scores = evaluator_of("questions")().measure(models("gpt2")[1], [{"question": "?", "answers": answers}])
    assert (scores["accuracy"].mean, scores["exact_match"].mean) == (accuracy, exact_match)


def test_lpt_score_gives_a_share_an_interval_within_0_and_100(models, tmp_path, capsys):
    file = write_lines(tmp_path / "gaps.jsonl", [{"context": text, "answer": "zzzz"} for text in TEXTS])
    assert main(["score", str(models("gpt2")[0]), str(file), "--kind=cloze", "--max-items=10", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    wilson = {"mean": 0, "low": 0, "high": 100 * 1.96**2 / (10 + 1.96**2)}
    assert (found["items"], found["metrics"]["accuracy"]) == (10, pytest.approx(wilson, abs=1e-2))


def test_ask_sets_two_decoders_side_by_side(models, capsys, monkeypatch):
    folders = [models(kind)[0] for kind in ("gpt2", "llama")]
    expected = []
    for folder, prompt in zip(folders, ["ab cd", "ab cd"], strict=True):
        published, tokenizer = load(folder)
        expected.append(tokenizer.decode(greedy(published, tokenizer(prompt).input_ids, 4, [0])).strip())
    assert (
        main(["ask", str(folders[0]), "ab cd", "--against", str(folders[1]), "--max-tokens=4", "--json"]) == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert [found["text"], found["against"]["text"]] == expected

    from lpt_fairseq.asking import Answer

    monkeypatch.setenv("COLUMNS", "40")
    heading, _, row = repr(Answer("new", "[b]yes\x1b", against=Answer("old", "no"))).splitlines()
    assert (heading.split(), row.split()) == (["old", "new"], ["no", r"[b]yes\x1b"])


def test_retrieval_uses_the_embedders_prompt_and_modules(models, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder, model = models("embedder")
    queries, passages = TEXTS[:6], list(dict.fromkeys(TEXTS[6:30]))
    published = SentenceTransformer(str(folder))
    similarities = published.similarity(
        published.encode(queries, prompt="query: "), published.encode(passages)
    )
    grades = np.random.default_rng(0).integers(0, 3, similarities.shape)
    items = {
        "passages": passages,
        "queries": [
            {"text": query, "relevant": [[place, grade] for place, grade in enumerate(row) if grade]}
            for query, row in zip(queries, grades.tolist(), strict=True)
        ],
    }
    ours = evaluator_of("retrieval")().measure(model, items)["ndcg_at_10"]
    assert ours.mean == pytest.approx(100 * ndcg_score(grades, similarities, k=10))

    found = lpt.ask(folder, queries[0], passages[:3]).similarities
    assert dict(found) == pytest.approx(
        dict(zip(passages, similarities[0, :3].tolist(), strict=False)), abs=1e-5
    )


@pytest.mark.parametrize(
    ("kind", "model", "message"),
    [
        ("questions", "distilbert", "Only a decoder"),
        ("harness", "distilbert", "scores decoders"),
        ("retrieval", "gpt2", "needs an embedder"),
        ("cloze", "embedder", "needs a language model"),
    ],
)
def test_an_unsuitable_model_is_refused(models, kind, model, message):
    with pytest.raises(lpt.LptError, match=message):
        evaluator_of(kind).check_model(models(model)[1].backbone.description.traits)
