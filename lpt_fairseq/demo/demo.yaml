# The experiment of `lpt demo`. Change this copy and run the demo again: only what changed is trained.
model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny, 18 MB

stream:
  - {name: sympy, files: [sympy.jsonl], updates: 160}
  - {name: python, files: [python.jsonl], updates: 80}
  - {name: sklearn, files: [sklearn.jsonl], updates: 80}

methods: [base, naive, logit_kd, {name: laplace, later_steps: {lr: 4e-3}}]

train: {tokens_per_sample: 64, batch_size: 32, lr: 1e-3, warmup_updates: 0}
replay: {size: 200, every: 10}

downstream:
  - name: sympy_topics
    step: sympy
    kind: classification
    path: sympy_topics
    note: which of six SymPy subpackages a docstring is from. None of them was pretrained on.
finetune: {seeds: [1, 2], lr: 1e-3, max_epoch: 4}

local: {workers: 2}  # a model this small gains more from two jobs at a time than from more threads
