# docs/study.md, part 6: the time of one later step. Use an idle machine.
# The seeds are repeats, in which the methods take turns. costs.csv has each job's seconds.
#
#   LPT_DATA=/path/to/data lpt run examples/study_cost.yaml --out runs/study_cost

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 2}  # fills the memory
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 150}

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4}
replay: {size: 200, every: 10}

methods:
  - naive
  - recommended
  - {name: logit_kd_tuned, method: logit_kd, loss_terms: {logit_kd: 0.5}}

sweep: {train.seed: [1, 2, 3, 4]}
