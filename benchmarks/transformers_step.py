"""Pretraining as people write it with `transformers`, for train_step.py to time."""

import json
import sys

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from lpt_fairseq.data.causal_lm import CausalLM
from lpt_fairseq.data.loading import MicroBatches
from lpt_fairseq.data.masked_lm import MaskedLM
from lpt_fairseq.data.replay import ReplayMix
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.data.vocabulary import Vocabulary

name, objective_name, stream, batch_size, update_freq, updates, device, *switches = sys.argv[1:]
is_causal = objective_name == "clm"
step = open_step(stream)
vocabulary = Vocabulary.read(step.dictionary)
objective = CausalLM(vocabulary, 128, adds_bos=False) if is_causal else MaskedLM(vocabulary)
batches = MicroBatches(ReplayMix(step, None, length=128, every=0, seed=1), objective, int(batch_size), 1)

auto = AutoModelForCausalLM if is_causal else AutoModelForMaskedLM
model = auto.from_pretrained(name, dtype=torch.float32).to(device).train()
teacher = auto.from_pretrained(name, dtype=torch.float32).to(device).eval() if "distill" in switches else None
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), 1e-6, fused=True)
if "compile" in switches:
    model.compile()


def backward(batch: dict) -> torch.Tensor:
    indices, target = batch["net_input"]["src_tokens"].to(device), batch["target"].to(device)
    real, predicted = indices != Vocabulary.pad, target != Vocabulary.pad
    # These are in fairseq's order, and not the model's. That changes the loss, not the time.
    tokens, target = (each % model.config.vocab_size for each in (indices, target))
    labels = tokens.where(real, -100) if is_causal else target.where(predicted, -100)
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        output = model(tokens, attention_mask=real, labels=labels)
        loss = output.loss
        if teacher is not None:
            with torch.no_grad():
                teacher_probs = teacher(tokens, attention_mask=real).logits[predicted].softmax(-1)
            log_probs = output.logits[predicted].log_softmax(-1)
            loss = loss + F.kl_div(log_probs, teacher_probs, reduction="batchmean")
    (loss / int(update_freq)).backward()
    return loss.detach()


for update in range(int(updates)):
    loss, tokens = 0, 0
    for part in range(int(update_freq)):
        batch = batches[update * int(update_freq) + part]
        loss, tokens = backward(batch), tokens + batch["ntokens"]
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    print("train_inner |", json.dumps({"loss": float(loss), "wpb": tokens}))
