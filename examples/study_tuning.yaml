# docs/study.md, part 1: three settings of each method, on the first two paper corpora.
#
#   LPT_DATA=/path/to/data lpt run examples/study_tuning.yaml --out runs/study

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 300}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 150}

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4}
replay: {size: 200, every: 10}

methods:
  - logit_kd
  - {name: logit_kd_weight_0.5, method: logit_kd, loss_terms: {logit_kd: 0.5}}
  - {name: logit_kd_temperature_2, method: logit_kd, loss_terms: {logit_kd: 0.25}, train: {kd_temperature: 2}}

  # Candidates for `recommended`, each at about 1.15 times naive's compute.
  - {name: replay_average, method: er, replay: {share: 0.125}, later_steps: {average_share: 0.25}}
  - name: memory_kd_average
    method: logit_kd
    loss_terms: {logit_kd: 2}
    replay: {share: 0.0625}
    later_steps: {distill_share: 0, average_share: 0.25}
  - name: some_kd_average
    method: logit_kd
    replay: {share: 0.0625}
    later_steps: {distill_share: 0.125, average_share: 0.2}

  - naive
  - {name: naive_half_rate, method: naive, later_steps: {lr: 2.5e-4}}
  - {name: naive_quarter_rate, method: naive, later_steps: {lr: 1.25e-4}}

  - er
  - {name: er_half_rate, method: er, later_steps: {lr: 2.5e-4}}
  - {name: er_every_5, method: er, replay: {every: 5}}

  - {name: ewc_10, method: ewc, loss_terms: {ewc: 10}}
  - {name: ewc_1, method: ewc, loss_terms: {ewc: 1}}
  - {name: ewc_0.1, method: ewc, loss_terms: {ewc: 0.1}}

local: {workers: 2}
