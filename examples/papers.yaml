# The paper's research-paper stream at full size: its Tables 1 and 2. docs/paper.md says where the data comes from.
#
#   export LPT_DATA=/path/to/data
#   lpt run examples/papers.yaml --out runs/papers --dry-run
#   lpt run examples/papers.yaml --out runs/papers --cluster slurm slurm.partition=NAME

model: FacebookAI/roberta-base

stream:
  - name: biomedical
    files: &s2orc ["${oc.env:LPT_DATA}/s2orc/metadata", "${oc.env:LPT_DATA}/s2orc/pdf_parses"]
    format: s2orc
    where: {mag_field_of_study: [Biology, Medicine]}
    updates: 8000
  - name: computer_science
    files: *s2orc
    format: s2orc
    where: {mag_field_of_study: Computer Science}
    updates: 4000
  - name: materials_science
    files: *s2orc
    format: s2orc
    where: {mag_field_of_study: Materials Science}
    updates: 4000

methods: [base, task_specific, naive, er, adapter, logit_kd, rep_kd, contrastive_kd]

train: {tokens_per_sample: 128, batch_size: 128, global_batch_size: 2048, lr: 5e-4, warmup_updates: 0}
replay: {size: 100000, every: 10}

downstream:
  - name: chemprot
    step: biomedical
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/chemprot
    keep_copies: true
    metric: micro_f1
  - name: rct_sample
    step: biomedical
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/rct
    keep_copies: true
    metric: micro_f1
    train_size: 500
  - name: acl_arc
    step: computer_science
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/acl_arc
    keep_copies: true
  - name: scierc
    step: computer_science
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/scierc
    keep_copies: true
  - name: mner
    step: materials_science
    kind: tagging
    path: ${oc.env:LPT_DATA}/downstream/matscholar_ner
    keep_copies: true
  - name: synthesis
    step: materials_science
    kind: classification
    path: ${oc.env:LPT_DATA}/downstream/synthesis
    keep_copies: true

# The paper doesn't give its fine-tuning settings.
finetune: {seeds: [1, 2, 3], lr: 2e-5, batch_size: 16, max_epoch: 10, patience: 3}

slurm:
  gpus_per_node: 8
  timeout_min: 1440
  prepare: {cpus_per_task: 32}
