# docs/study.md, part 3: the paper corpora in reverse order, with nothing tuned on them.
#
#   LPT_DATA=/path/to/data lpt run examples/study_reversed.yaml --out runs/study_reversed

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: materials_science, files: ["${oc.env:LPT_DATA}/papers/materials_science.jsonl.gz"], updates: 200}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 100}
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 100}

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4}
replay: {size: 200, every: 10}

methods:
  - naive
  - {name: er_tuned, method: er, replay: {every: 5}}
  - {name: logit_kd_tuned, method: logit_kd, loss_terms: {logit_kd: 0.5}}
  - recommended

sweep: {train.seed: [1, 2, 3]}

local: {workers: 2}
