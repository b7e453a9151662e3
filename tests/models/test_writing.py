"""A model's own sample, and the drift that is measured on it, against `transformers`."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

from lpt_fairseq.data.own_sample import OwnSample
from lpt_fairseq.evaluation.drift import Drift
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.models.io.convert import import_model
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.models.writing import write_sample
from tests.published import save_chat_model, save_published
from tests.toy import VOCABULARY, make_model


def imported(folder):
    import_model(folder, folder.with_name(f"{folder.name}-imported"))
    return folder.with_name(f"{folder.name}-imported") / "model.pt"


def test_a_decoder_draws_from_its_own_distribution(tmp_path):
    original = save_published(tmp_path / "gpt2", "gpt2", initializer_range=0.7)
    model = load_model(imported(tmp_path / "gpt2"))
    sample = write_sample(model, length=6, protecting=800, judging=0)
    ids = model.hf_ids[torch.tensor([example.tokens for example in sample.protecting])]
    log_probs = original(ids).logits[:, :-1].log_softmax(-1)
    surprise = -log_probs.gather(2, ids[:, 1:, None]).mean()
    entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
    assert surprise.item() == pytest.approx(entropy.item(), abs=0.07)


def test_a_masked_model_writes_ordinary_tokens_by_its_own_odds_and_always_the_same(tmp_path):
    model = load_model(make_model(tmp_path, seed=1, noise=0.7))
    sample = write_sample(model, length=3, protecting=3000, judging=4)
    assert sample.judging == write_sample(model, length=3, protecting=2990, judging=14).judging[10:]

    blank = torch.tensor([[VOCABULARY.bos, VOCABULARY.mask, VOCABULARY.eos]])
    logits = model.project(model.head_transform(model.features(blank, torch.arange(3), torch.tensor([1]))))[0]
    logits[[0, 1, 2, 3, VOCABULARY.mask]] = -torch.inf
    shares = np.bincount([example.tokens[1] for example in sample.protecting], minlength=len(logits)) / 3000
    assert shares == pytest.approx(logits.softmax(0).detach().numpy(), abs=0.03)
    longer = write_sample(model, length=20, protecting=9, judging=0).protecting
    assert all(4 <= token < VOCABULARY.mask for example in longer for token in example.tokens[1:-1])


def test_a_model_that_knows_nothing_gets_an_empty_sample(tmp_path):
    model = load_model(make_model(tmp_path, seed=1, noise=0))
    assert write_sample(model, length=8, protecting=4, judging=4) == OwnSample([], [])


def test_a_chat_model_writes_chats_in_its_template_and_is_judged_on_its_answers_and_their_ends(tmp_path):
    original = save_chat_model(tmp_path / "chat")
    changed = save_chat_model(tmp_path / "changed", noise=0.05)
    start = ScoredModel(imported(tmp_path / "chat"))
    sample = write_sample(start.backbone, length=12, protecting=0, judging=30)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "chat")
    end = tokenizer.convert_tokens_to_ids("<|turn|>")

    divergences, end_chances, end_losses = {False: [], True: []}, [], []
    for example in sample.judging:
        ids = start.backbone.hf_ids[torch.tensor(example.tokens[1:])]  # its tokenizer adds no `<s>`
        log_p, log_q = (model(ids[None]).logits[0, :-1].log_softmax(-1) for model in (original, changed))
        if example.answer_start:
            prompt = tokenizer.decode(ids[: example.answer_start - 1])
            assert prompt.startswith("Q:") and prompt.endswith("<|turn|>A:")
            assert end not in ids[example.answer_start - 1 : -1]
            log_p, log_q = log_p[example.answer_start - 2 :], log_q[example.answer_start - 2 :]
            end_chances.append(log_p[:, end].exp())
            end_losses.append((log_p - log_q)[:, end])
        divergence = F.kl_div(log_q, log_p, log_target=True, reduction="none").sum(-1)
        divergences[bool(example.answer_start)].append(divergence)
    assert len(end_chances) == 10

    measured = Drift(start, sample).measure(ScoredModel(imported(tmp_path / "changed")), sample.judging)
    chances, losses = torch.cat(end_chances), torch.cat(end_losses)
    expected = {
        "drift": torch.cat(divergences[False]).mean().item(),
        "answer_drift": torch.cat(divergences[True]).mean().item(),
        "end_of_turn": (chances @ losses / chances.sum()).item(),
    }
    assert {name: values.mean for name, values in measured.items()} == pytest.approx(expected, rel=1e-3)
