# docs/study.md, "A decoder": pythia-14m on three fields of papers.
#
#   LPT_DATA=/path/to/data lpt run examples/study_pythia.yaml --out runs/pythia

model: EleutherAI/pythia-14m

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 150}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 75}
  - {name: materials_science, files: ["${oc.env:LPT_DATA}/papers/materials_science.jsonl.gz"], updates: 75}

train: {tokens_per_sample: 128, batch_size: 8, lr: 2e-4, warmup_updates: 10}
replay: {size: 200, every: 5}

methods:
  - naive
  - er
  - {name: logit_kd, loss_terms: {logit_kd: 0.5}}

local: {workers: 2}
