"""Pretraining as people write it with `transformers`, for train_step.py to time."""

import json
import sys

import torch
import torch.nn.functional as F
from transformers import AutoModelForMaskedLM

from lpt_fairseq.data.loading import MicroBatches
from lpt_fairseq.data.masked_lm import MaskedLM
from lpt_fairseq.data.replay import ReplayMix
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.data.vocabulary import Vocabulary

name, stream, batch_size, updates, device, *distill = sys.argv[1:]
step = open_step(stream)
# The ids are in fairseq's order, which for BERT is not the model's. That changes the loss, not the time.
mix = ReplayMix(step, None, length=128, every=0, seed=1)
batches = MicroBatches(mix, MaskedLM(Vocabulary.read(step.dictionary), 0.15), int(batch_size), 1)
model = AutoModelForMaskedLM.from_pretrained(name).to(device).train()
teacher = AutoModelForMaskedLM.from_pretrained(name).to(device).eval() if distill else None
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), 1e-6, fused=True)

for update in range(int(updates)):
    batch = batches[update]
    tokens, target = batch["net_input"]["src_tokens"].to(device), batch["target"].to(device)
    masked = target != Vocabulary.pad
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        output = model(tokens, attention_mask=tokens != Vocabulary.pad, labels=target.where(masked, -100))
        loss = output.loss
        if teacher is not None:
            with torch.no_grad():
                taught = teacher(tokens, attention_mask=tokens != Vocabulary.pad).logits[masked].softmax(-1)
            loss = loss + F.kl_div(output.logits[masked].log_softmax(-1), taught, reduction="batchmean")
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    print("train_inner |", json.dumps({"loss": loss.item(), "wpb": batch["ntokens"]}))
