# docs/study.md, "Beyond the stream's loss": the starting domain, a downstream task, and two more of the paper's methods.
#
#   LPT_DATA=/path/to/data lpt run examples/study_beyond.yaml --out runs/beyond
#   LPT_DATA=/path/to/data lpt run examples/study_beyond.yaml --out runs/protect 'methods=[laplace]' protect=/path/to/data/news_a.txt

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/fields/biomedical.jsonl.gz"], updates: 40}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/fields/computer_science.jsonl.gz"], updates: 40}
  - {name: materials_science, files: ["${oc.env:LPT_DATA}/fields/materials_science.jsonl.gz"], updates: 40}
  - {name: physics, files: ["${oc.env:LPT_DATA}/fields/physics.jsonl.gz"], updates: 40}

evaluate: [{name: news, files: ["${oc.env:LPT_DATA}/news_b.txt"]}]

train: {tokens_per_sample: 128, batch_size: 16, lr: 5e-4, warmup_updates: 0}
replay: {size: 200}
score_matrix: thin

methods:
  - base
  - {name: laplace, later_steps: {lr: 2e-3}}
  - {name: naive, later_steps: {lr: 2.1e-4}}
  - {name: memory_kd, later_steps: {lr: 3.5e-4, average_share: 0.1}}
  - {name: rep_kd, later_steps: {lr: 3.5e-4}, replay: {every: 5}}
  - {name: contrastive_kd, later_steps: {lr: 3.5e-4}, replay: {every: 5}}

downstream:
  - name: chemprot
    step: biomedical
    after: physics
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/chemprot
    keep_copies: true
    metric: micro_f1
    train_size: 1000
finetune: {seeds: [1, 2, 3], lr: 5e-4, max_epoch: 3}

local: {workers: 2}
