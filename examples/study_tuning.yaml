# docs/study.md, "Tuning": each method's trials, on the first two paper corpora.
#
#   LPT_DATA=/path/to/data lpt run examples/study_tuning.yaml --out runs/tuning

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 80}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 80}

train: {tokens_per_sample: 128, batch_size: 16, lr: 5e-4, warmup_updates: 0}
replay: {size: 200}

methods:
  - {name: laplace_1e-3_12, method: laplace, later_steps: {lr: 1e-3, laplace_weight: 12}}
  - {name: laplace_1e-3_36, method: laplace, later_steps: {lr: 1e-3, laplace_weight: 36}}
  - {name: laplace_2e-3_12, method: laplace, later_steps: {lr: 2e-3, laplace_weight: 12}}
  - {name: laplace_2e-3_36, method: laplace, later_steps: {lr: 2e-3, laplace_weight: 36}}
  - {name: laplace_2e-3_108, method: laplace, later_steps: {lr: 2e-3, laplace_weight: 108}}
  - {name: laplace_3e-3_60, method: laplace, later_steps: {lr: 3e-3, laplace_weight: 60}}
  - {name: laplace_4e-3_36, method: laplace, later_steps: {lr: 4e-3, laplace_weight: 36}}
  - {name: laplace_4e-3_108, method: laplace, later_steps: {lr: 4e-3, laplace_weight: 108}}
  - {name: laplace_8e-3_108, method: laplace, later_steps: {lr: 8e-3, laplace_weight: 108}}

  - {name: naive_6e-5, method: naive, later_steps: {lr: 6e-5}}
  - {name: naive_1.25e-4, method: naive, later_steps: {lr: 1.25e-4}}
  - {name: naive_1.8e-4, method: naive, later_steps: {lr: 1.8e-4}}
  - {name: naive_2.1e-4, method: naive, later_steps: {lr: 2.1e-4}}
  - {name: naive_2.5e-4, method: naive, later_steps: {lr: 2.5e-4}}
  - {name: naive_3e-4, method: naive, later_steps: {lr: 3e-4}}
  - {name: naive_3.5e-4, method: naive, later_steps: {lr: 3.5e-4}}
  - {name: naive_5e-4, method: naive, later_steps: {lr: 5e-4}}
  - {name: naive_1e-3, method: naive, later_steps: {lr: 1e-3}}

  - {name: er_1.25e-4_0.25, method: er, later_steps: {lr: 1.25e-4}, replay: {share: 0.25}}
  - {name: er_2.5e-4_0.25, method: er, later_steps: {lr: 2.5e-4}, replay: {share: 0.25}}
  - {name: er_2.5e-4_0.5, method: er, later_steps: {lr: 2.5e-4}, replay: {share: 0.5}}
  - {name: er_2.5e-4_0.75, method: er, later_steps: {lr: 2.5e-4}, replay: {share: 0.75}}
  - {name: er_5e-4_0.125, method: er, later_steps: {lr: 5e-4}, replay: {share: 0.125}}
  - {name: er_5e-4_0.25, method: er, later_steps: {lr: 5e-4}, replay: {share: 0.25}}
  - {name: er_5e-4_0.5, method: er, later_steps: {lr: 5e-4}, replay: {share: 0.5}}
  - {name: er_1e-3_0.125, method: er, later_steps: {lr: 1e-3}, replay: {share: 0.125}}
  - {name: er_1e-3_0.25, method: er, later_steps: {lr: 1e-3}, replay: {share: 0.25}}

  - {name: ewc_1.25e-4_40, method: ewc, later_steps: {lr: 1.25e-4}, loss_terms: {ewc: 40}}
  - {name: ewc_2.5e-4_2.5, method: ewc, later_steps: {lr: 2.5e-4}, loss_terms: {ewc: 2.5}}
  - {name: ewc_2.5e-4_10, method: ewc, later_steps: {lr: 2.5e-4}, loss_terms: {ewc: 10}}
  - {name: ewc_2.5e-4_40, method: ewc, later_steps: {lr: 2.5e-4}, loss_terms: {ewc: 40}}
  - {name: ewc_5e-4_40, method: ewc, later_steps: {lr: 5e-4}, loss_terms: {ewc: 40}}
  - {name: ewc_5e-4_160, method: ewc, later_steps: {lr: 5e-4}, loss_terms: {ewc: 160}}
  - {name: ewc_1e-3_10, method: ewc, later_steps: {lr: 1e-3}, loss_terms: {ewc: 10}}
  - {name: ewc_1e-3_40, method: ewc, later_steps: {lr: 1e-3}, loss_terms: {ewc: 40}}
  - {name: ewc_2e-3_40, method: ewc, later_steps: {lr: 2e-3}, loss_terms: {ewc: 40}}

  - {name: logit_kd_2.5e-4_0.5, method: logit_kd, later_steps: {lr: 2.5e-4}, loss_terms: {logit_kd: 0.5}, replay: {every: 5}}
  - {name: logit_kd_3.5e-4_0.1, method: logit_kd, later_steps: {lr: 3.5e-4}, loss_terms: {logit_kd: 0.1}, replay: {every: 5}}
  - {name: logit_kd_3.5e-4_0.25, method: logit_kd, later_steps: {lr: 3.5e-4}, loss_terms: {logit_kd: 0.25}, replay: {every: 5}}
  - {name: logit_kd_3.5e-4_0.5, method: logit_kd, later_steps: {lr: 3.5e-4}, loss_terms: {logit_kd: 0.5}, replay: {every: 5}}
  - {name: logit_kd_5e-4_0.5, method: logit_kd, later_steps: {lr: 5e-4}, loss_terms: {logit_kd: 0.5}, replay: {every: 5}}
  - {name: logit_kd_5e-4_1, method: logit_kd, later_steps: {lr: 5e-4}, loss_terms: {logit_kd: 1}, replay: {every: 5}}
  - {name: logit_kd_1e-3_0.5, method: logit_kd, later_steps: {lr: 1e-3}, loss_terms: {logit_kd: 0.5}, replay: {every: 5}}
  - {name: logit_kd_1e-3_1, method: logit_kd, later_steps: {lr: 1e-3}, loss_terms: {logit_kd: 1}, replay: {every: 5}}
  - {name: logit_kd_2e-3_0.5, method: logit_kd, later_steps: {lr: 2e-3}, loss_terms: {logit_kd: 0.5}, replay: {every: 5}}

  - {name: recommended_2.5e-4_0.25, method: memory_kd, later_steps: {lr: 2.5e-4, average_share: 0.25}}
  - {name: recommended_3.5e-4_0.03, method: memory_kd, later_steps: {lr: 3.5e-4, average_share: 0.03}}
  - {name: recommended_3.5e-4_0.1, method: memory_kd, later_steps: {lr: 3.5e-4, average_share: 0.1}}
  - {name: recommended_5e-4_0.1, method: memory_kd, later_steps: {lr: 5e-4, average_share: 0.1}}
  - {name: recommended_5e-4_0.25, method: memory_kd, later_steps: {lr: 5e-4, average_share: 0.25}}
  - {name: recommended_5e-4_0.4, method: memory_kd, later_steps: {lr: 5e-4, average_share: 0.4}}
  - {name: recommended_1e-3_0.25, method: memory_kd, later_steps: {lr: 1e-3, average_share: 0.25}}
  - {name: recommended_2e-3_0.25, method: memory_kd, later_steps: {lr: 2e-3, average_share: 0.25}}
  - {name: recommended_2e-3_0.4, method: memory_kd, later_steps: {lr: 2e-3, average_share: 0.4}}

  - {name: no_memory_2.5e-4_0.25, method: memory_kd, later_steps: {lr: 2.5e-4, average_share: 0.25}, replay: {size: 0}}
  - {name: no_memory_3.5e-4_0.2, method: memory_kd, later_steps: {lr: 3.5e-4, average_share: 0.2}, replay: {size: 0}}
  - {name: no_memory_3.5e-4_0.3, method: memory_kd, later_steps: {lr: 3.5e-4, average_share: 0.3}, replay: {size: 0}}
  - {name: no_memory_5e-4_0.25, method: memory_kd, later_steps: {lr: 5e-4, average_share: 0.25}, replay: {size: 0}}
  - {name: no_memory_5e-4_0.4, method: memory_kd, later_steps: {lr: 5e-4, average_share: 0.4}, replay: {size: 0}}
  - {name: no_memory_5e-4_0.55, method: memory_kd, later_steps: {lr: 5e-4, average_share: 0.55}, replay: {size: 0}}
  - {name: no_memory_1e-3_0.25, method: memory_kd, later_steps: {lr: 1e-3, average_share: 0.25}, replay: {size: 0}}
  - {name: no_memory_1e-3_0.4, method: memory_kd, later_steps: {lr: 1e-3, average_share: 0.4}, replay: {size: 0}}
  - {name: no_memory_2e-3_0.4, method: memory_kd, later_steps: {lr: 2e-3, average_share: 0.4}, replay: {size: 0}}

  - {name: joint_1.25e-4, method: joint, train: {lr: 1.25e-4}}
  - {name: joint_1.8e-4, method: joint, train: {lr: 1.8e-4}}
  - {name: joint_2.5e-4, method: joint, train: {lr: 2.5e-4}}
  - {name: joint_3.5e-4, method: joint, train: {lr: 3.5e-4}}
  - {name: joint_4.2e-4, method: joint, train: {lr: 4.2e-4}}
  - {name: joint_5e-4, method: joint, train: {lr: 5e-4}}
  - {name: joint_7e-4, method: joint, train: {lr: 7e-4}}
  - {name: joint_1e-3, method: joint, train: {lr: 1e-3}}
  - {name: joint_2e-3, method: joint, train: {lr: 2e-3}}

local: {workers: 2}
