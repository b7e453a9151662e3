# docs/study.md, "A decoder": three or four rates for each method, on the first two paper corpora.
#
#   LPT_DATA=/path/to/data lpt run examples/study_pythia_tuning.yaml --out runs/pythia_tuning

model: EleutherAI/pythia-14m

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 30}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 30}

train: {tokens_per_sample: 128, batch_size: 8, lr: 5e-5, warmup_updates: 3, laplace_examples: 128}
replay: {size: 200}

methods:
  - {name: laplace_1e-4, method: laplace, later_steps: {lr: 1e-4}}
  - {name: laplace_2e-4, method: laplace, later_steps: {lr: 2e-4}}
  - {name: laplace_4e-4, method: laplace, later_steps: {lr: 4e-4}}

  - {name: er_1.25e-5, method: er, later_steps: {lr: 1.25e-5}, replay: {share: 0.25}}
  - {name: er_2.5e-5, method: er, later_steps: {lr: 2.5e-5}, replay: {share: 0.25}}
  - {name: er_5e-5, method: er, later_steps: {lr: 5e-5}, replay: {share: 0.25}}

  - {name: recommended_1.25e-5, method: memory_kd, later_steps: {lr: 1.25e-5}}
  - {name: recommended_2.5e-5, method: memory_kd, later_steps: {lr: 2.5e-5}}
  - {name: recommended_5e-5, method: memory_kd, later_steps: {lr: 5e-5}}
  - {name: recommended_1e-4, method: memory_kd, later_steps: {lr: 1e-4}}

local: {workers: 2}
