# docs/study.md, "Streams that nothing was tuned on": four fields of research.
#
#   LPT_DATA=/path/to/data lpt run examples/study_fields.yaml --out runs/fields

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/fields/biomedical.jsonl.gz"], updates: 40}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/fields/computer_science.jsonl.gz"], updates: 40}
  - {name: materials_science, files: ["${oc.env:LPT_DATA}/fields/materials_science.jsonl.gz"], updates: 40}
  - {name: physics, files: ["${oc.env:LPT_DATA}/fields/physics.jsonl.gz"], updates: 40}

train: {tokens_per_sample: 128, batch_size: 16, lr: 5e-4, warmup_updates: 0}
replay: {size: 200}
score_matrix: thin

methods:  # as study_tuning.yaml chose them
  - {name: laplace, later_steps: {lr: 2e-3}}
  - {name: laplace_memory, method: laplace, later_steps: {lr: 2e-3}, replay: {size: 120}}
  - {name: naive, later_steps: {lr: 2.1e-4}}
  - {name: er, later_steps: {lr: 2.5e-4}, replay: {share: 0.5}}
  - {name: ewc, later_steps: {lr: 2.5e-4}, loss_terms: {ewc: 10}}
  - {name: logit_kd, later_steps: {lr: 3.5e-4}, loss_terms: {logit_kd: 0.25}, replay: {every: 5}}
  - {name: memory_kd, later_steps: {lr: 3.5e-4, average_share: 0.1}}
  - {name: no_memory, method: memory_kd, later_steps: {lr: 3.5e-4, average_share: 0.3}, replay: {size: 0}}
  - {name: joint, train: {lr: 3.5e-4}}

sweep: {train.seed: [1, 2, 3]}

local: {workers: 2}
