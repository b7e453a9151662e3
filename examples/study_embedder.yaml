# docs/study.md, "An embedder": all-MiniLM-L6-v2 after one step, with and without the default protection.
#
#   LPT_DATA=/path/to/data lpt run examples/study_embedder.yaml --out runs/embedder
#   python benchmarks/retrieval.py runs/embedder FIELD_FILE GENERAL_FILE

model: sentence-transformers/all-MiniLM-L6-v2

stream:
  - {name: physics, files: ["${oc.env:LPT_DATA}/fields/physics.jsonl.gz"], updates: 60, holdout: 0.1}

train: {tokens_per_sample: 128, batch_size: 16, lr: 1e-4, warmup_updates: 10, output_kd_examples: 8}
new_head: {updates: 100}

methods:
  - {name: default, method: naive}
  - {name: plain, method: naive, loss_terms: {output_kd: 0}}

local: {workers: 2}
