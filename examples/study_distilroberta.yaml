# docs/study.md, "A larger encoder": a model of 82 million weights, for as long as a CPU can bear.
# papers_sample/ has the first 600 documents of each corpus, which keeps the validation sets small.
#
#   LPT_DATA=/path/to/data lpt run examples/study_distilroberta.yaml --out runs/study_distilroberta

model: distilbert/distilroberta-base

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers_sample/biomedical.jsonl"], updates: 40}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers_sample/computer_science.jsonl"], updates: 40}

train: {tokens_per_sample: 64, batch_size: 8, lr: 1e-4, warmup_updates: 0}
replay: {size: 50, every: 10}

methods:
  - naive
  - {name: logit_kd_tuned, method: logit_kd, loss_terms: {logit_kd: 0.5}}
  - memory_kd
