# docs/study.md, "Streams that nothing was tuned on": ten short steps, of papers and tweets in turn.
#
#   LPT_DATA=/path/to/data lpt run examples/study_long.yaml --out runs/long

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/fields/biomedical.jsonl.gz"], updates: 15}
  - {name: 2014, files: ["${oc.env:LPT_DATA}/tweets/2014.jsonl.gz"], clean: tweets, updates: 15}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/fields/computer_science.jsonl.gz"], updates: 15}
  - {name: 2016, files: ["${oc.env:LPT_DATA}/tweets/2016.jsonl.gz"], clean: tweets, updates: 15}
  - {name: materials_science, files: ["${oc.env:LPT_DATA}/fields/materials_science.jsonl.gz"], updates: 15}
  - {name: 2018, files: ["${oc.env:LPT_DATA}/tweets/2018.jsonl.gz"], clean: tweets, updates: 15}
  - {name: physics, files: ["${oc.env:LPT_DATA}/fields/physics.jsonl.gz"], updates: 15}
  - {name: 2020, files: ["${oc.env:LPT_DATA}/tweets/2020.jsonl.gz"], clean: tweets, updates: 15}
  - {name: chemprot, files: ["${oc.env:LPT_DATA}/downstream/chemprot/train.jsonl"], updates: 15}
  - {name: acl_arc, files: ["${oc.env:LPT_DATA}/downstream/acl_arc/train.jsonl"], updates: 15}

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
  - {name: joint, train: {lr: 3.5e-4}}

local: {workers: 2}
