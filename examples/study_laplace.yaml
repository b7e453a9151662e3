# docs/study.md, "The defaults": laplace at twice the batch of study_tuning.yaml, and what each saving costs.
#
#   LPT_DATA=/path/to/data lpt run examples/study_laplace.yaml --out runs/laplace

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 100}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 100}

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4, warmup_updates: 0}

methods:
  - {name: weight_12, method: laplace, later_steps: {lr: 2e-3, laplace_weight: 12, laplace_every: 1}}
  - {name: weight_36, method: laplace, later_steps: {lr: 2e-3, laplace_weight: 36, laplace_every: 1}}
  - {name: weight_36_every_2, method: laplace, later_steps: {lr: 2e-3, laplace_weight: 36, laplace_every: 2}}

local: {workers: 2}
