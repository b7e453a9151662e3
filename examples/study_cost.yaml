# docs/study.md, "Cost": the time of one later step. Use an idle machine.
# The seeds are repeats, in which the methods take turns. costs.csv has each job's seconds.
#
#   LPT_DATA=/path/to/data lpt run examples/study_cost.yaml --out runs/study_cost

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 2}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 150}

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4, warmup_updates: 0}

methods:
  - naive
  - {name: laplace, later_steps: {lr: 2e-3}}
  - {name: laplace_every_2, method: laplace, later_steps: {lr: 2e-3, laplace_every: 2}}

sweep: {train.seed: [1, 2]}
score_matrix: thin
