# docs/study.md, part 4: the stream of tweets_small.yaml, with nothing tuned on it.
#
#   LPT_DATA=/path/to/data lpt run examples/study_tweets.yaml --out runs/study_tweets

model: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny

stream:
  - &year {name: 2014, files: ["${oc.env:LPT_DATA}/tweets/2014.jsonl.gz"], clean: tweets, holdout: 0.5, updates: 100}
  - {<<: *year, name: 2016, files: ["${oc.env:LPT_DATA}/tweets/2016.jsonl.gz"]}
  - {<<: *year, name: 2018, files: ["${oc.env:LPT_DATA}/tweets/2018.jsonl.gz"]}
  - {<<: *year, name: 2020, files: ["${oc.env:LPT_DATA}/tweets/2020.jsonl.gz"]}

train: {tokens_per_sample: 128, batch_size: 32, lr: 5e-4}
replay: {size: 200, every: 10}

methods:
  - naive
  - {name: er_tuned, method: er, replay: {every: 5}}
  - {name: logit_kd_tuned, method: logit_kd, loss_terms: {logit_kd: 0.5}}
  - recommended

sweep: {train.seed: [1, 2, 3]}

local: {workers: 2}
