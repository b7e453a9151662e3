# The paper's tweet stream at full size: its Tables 3 and 4. docs/paper.md says where the data comes from.
#
#   export LPT_DATA=/path/to/data
#   lpt run examples/tweets.yaml --out runs/tweets --dry-run
#   lpt run examples/tweets.yaml --out runs/tweets --cluster slurm slurm.partition=NAME

model: FacebookAI/roberta-base

stream:
  - &year
    name: 2014
    files: ["${oc.env:LPT_DATA}/twitter/2014"]
    format: twitter
    where: {lang: en}
    skip_broken: true  # grabs hold cut-off files; what is skipped is counted
    holdout: 1000000  # for the hashtag sets; never pretrained on
    updates: 8000
  - {<<: *year, name: 2016, files: ["${oc.env:LPT_DATA}/twitter/2016"]}
  - {<<: *year, name: 2018, files: ["${oc.env:LPT_DATA}/twitter/2018"]}
  - {<<: *year, name: 2020, files: ["${oc.env:LPT_DATA}/twitter/2020"]}

methods: [base, task_specific, naive, er, logit_kd_first]

train: {tokens_per_sample: 128, batch_size: 128, global_batch_size: 2048, lr: 3e-4, warmup_updates: 0}
replay: {size: 100000, every: 10}

downstream:
  - name: tags_2014
    hashtags: &hashtags
      train: 2014
      test: 2014
      labels: 200
      per_label: 500
      # The paper drops tags that look machine-made, and names only this one. Add those that you find.
      block: [nowplaying]
  - {name: tags_2016, hashtags: {<<: *hashtags, train: 2016, test: 2016}}
  - {name: tags_2018, hashtags: {<<: *hashtags, train: 2018, test: 2018}}
  - {name: tags_2020, hashtags: {<<: *hashtags, train: 2020, test: 2020}}
  - {name: from_2014, hashtags: {<<: *hashtags, train: 2014, test: 2020, test_size: 10000}}
  - {name: from_2016, hashtags: {<<: *hashtags, train: 2016, test: 2020, test_size: 10000}}
  - {name: from_2018, hashtags: {<<: *hashtags, train: 2018, test: 2020, test_size: 10000}}

# The paper doesn't give its fine-tuning settings.
finetune: {seeds: [1, 2, 3], lr: 2e-5, batch_size: 16, max_epoch: 10, patience: 3}

slurm:
  gpus_per_node: 8
  timeout_min: 1440
  prepare: {cpus_per_task: 32}
