# The research-paper stream, small enough for a CPU: the main methods, and all six downstream sets.
# docs/paper.md says what data it needs.
#
#   LPT_DATA=/path/to/data lpt run examples/papers_small.yaml --out runs/papers_small
#
# Add downstream=null for the masked-LM tables alone.

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - {name: biomedical, files: ["${oc.env:LPT_DATA}/papers/biomedical.jsonl.gz"], updates: 300}
  - {name: computer_science, files: ["${oc.env:LPT_DATA}/papers/computer_science.jsonl.gz"], updates: 150}
  - {name: materials_science, files: ["${oc.env:LPT_DATA}/papers/materials_science.jsonl.gz"], updates: 150}

methods: [base, task_specific, naive, er, adapter, logit_kd, memory_kd]

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4, warmup_updates: 0}
replay: {size: 200, every: 10}

downstream:
  - name: chemprot
    step: biomedical
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/chemprot
    keep_copies: true
    metric: micro_f1
    train_size: 800
    after: [biomedical, materials_science]
  - name: rct
    step: biomedical
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/rct_standin
    keep_copies: true
    metric: micro_f1
    train_size: 500
    after: [biomedical, materials_science]
    note: a stand-in for PubMed RCT, made from other trial abstracts. Don't compare it with published scores.
  - name: acl_arc
    step: computer_science
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/acl_arc
    keep_copies: true
    train_size: 600
    finetune: {max_epoch: 3}
  - name: scierc
    step: computer_science
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/scierc
    keep_copies: true
    train_size: 1200
    finetune: {max_epoch: 3}
  - name: mner
    step: materials_science
    kind: tagging
    path: ${oc.env:LPT_DATA}/downstream/matscholar_ner
    keep_copies: true
    train_size: 800
  - name: synthesis
    step: materials_science
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/synthesis
    keep_copies: true
    train_size: 1600

# Chosen on the dev sets, with the starting model. BERT-tiny needs a far higher rate than roberta-base.
# These jobs are cut short, since there are over 100: for better scores, drop train_size and raise max_epoch.
finetune: {seeds: [1, 2], lr: 5e-4, max_epoch: 2, dropout: 0, attention_dropout: 0}

local: {workers: 2}
