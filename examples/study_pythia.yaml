# docs/study.md, "A decoder": pythia-14m on three fields, with the rates of study_pythia_tuning.yaml.
#
#   LPT_DATA=/path/to/data lpt run examples/study_pythia.yaml --out runs/pythia

model: EleutherAI/pythia-14m

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/fields/biomedical.jsonl.gz"], updates: 30}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/fields/computer_science.jsonl.gz"], updates: 30}
  - {name: physics, files: ["${oc.env:LPT_DATA}/fields/physics.jsonl.gz"], updates: 30}

train: {tokens_per_sample: 128, batch_size: 8, lr: 5e-5, warmup_updates: 3, laplace_examples: 128}
replay: {size: 200}
score_matrix: thin

methods:
  - {name: laplace, later_steps: {lr: 2e-4}}
  - {name: er, later_steps: {lr: 2.5e-5}, replay: {share: 0.25}}
  - {name: memory_kd, later_steps: {lr: 2.5e-5}}

local: {workers: 2}
