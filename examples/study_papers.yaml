# docs/study.md, "Longer steps, at one rate": three paper corpora, with no rate tuned.
#
#   LPT_DATA=/path/to/data lpt run examples/study_papers.yaml --out runs/study

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 300}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 150}
  - {name: materials_science, files: ["${oc.env:LPT_DATA}/papers/materials_science.jsonl.gz"], updates: 150}

evaluate: [{name: wikipedia, files: ["${oc.env:LPT_DATA}/wikipedia.jsonl"]}]  # what BERT was pretrained on

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4, warmup_updates: 0}
replay: {size: 200, every: 10}

methods:
  - joint
  - naive
  - {name: ewc_tuned, method: ewc, loss_terms: {ewc: 10}}
  - {name: er_tuned, method: er, replay: {every: 5}}
  - {name: logit_kd_tuned, method: logit_kd, loss_terms: {logit_kd: 0.5}}
  - memory_kd
  - {name: recommended_no_memory, method: memory_kd, replay: {size: 0}}
  - {name: recommended_protected, method: memory_kd, protect_first_step: true}

local: {workers: 2}
