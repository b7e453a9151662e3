# The tweet stream, small enough for a CPU. docs/paper.md says what data it needs.
#
#   LPT_DATA=/path/to/data lpt run examples/tweets_small.yaml --out runs/tweets_small

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - &year
    name: 2014
    files: ["${oc.env:LPT_DATA}/tweets/2014.jsonl.gz"]
    clean: tweets
    holdout: 0.5  # for the hashtag sets; never pretrained on
    updates: 100
  - {<<: *year, name: 2016, files: ["${oc.env:LPT_DATA}/tweets/2016.jsonl.gz"]}
  - {<<: *year, name: 2018, files: ["${oc.env:LPT_DATA}/tweets/2018.jsonl.gz"]}
  - {<<: *year, name: 2020, files: ["${oc.env:LPT_DATA}/tweets/2020.jsonl.gz"]}

methods: [base, task_specific, naive, er, logit_kd_first]

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4, warmup_updates: 0}
replay: {size: 200, every: 10}

# A few tags dominate a small collection, so `per_label` is near the median count of the training year.
downstream:
  - name: tags_2014
    hashtags: &2014
      train: 2014
      test: 2014
      labels: 20
      per_label: 10
      # These name a US state, district or race, and so give away the author, not the subject.
      block: ["[a-z][a-z]", "[a-z][a-z][0-9]", "[a-z][a-z][0-9][0-9]", "??pol*", "??sen", "??leg", "??lege",
              "??gov", netde, mtal, arpx, arnews]
  - {name: tags_2016, hashtags: &2016 {<<: *2014, train: 2016, test: 2016, per_label: 22}}
  - {name: tags_2018, hashtags: &2018 {<<: *2014, train: 2018, test: 2018, per_label: 40}}
  - {name: tags_2020, hashtags: {<<: *2014, train: 2020, test: 2020, per_label: 30}}
  - name: from_2014
    hashtags: {<<: *2014, test: 2020}
    # There are only 144 tweets to train on. Chosen with `base`, by testing on 2018.
    finetune: {seeds: [1, 2, 3, 4], lr: 3e-4, batch_size: 4, max_epoch: 30, patience: 10}
  - {name: from_2016, hashtags: {<<: *2016, test: 2020}}
  - {name: from_2018, hashtags: {<<: *2018, test: 2020}}

# BERT-tiny needs a far higher rate than roberta-base.
finetune: {seeds: [1, 2], lr: 1e-3, max_epoch: 8, dropout: 0, attention_dropout: 0}

local: {workers: 2}
