#!/usr/bin/env bash
# Your own training and validation files as a data-bin, through fairseq-preprocess.
# MODEL_DIR is what `lpt import` wrote. Keeping the two files apart is up to you.
set -euo pipefail
usage="usage: $0 TRAIN VALID MODEL_DIR DATA_BIN"
train=${1:?$usage} valid=${2:?$usage} model=${3:?$usage} out=${4:?$usage}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python "$(dirname "$0")/encode.py" "$model" "$train" > "$scratch/train"
python "$(dirname "$0")/encode.py" "$model" "$valid" > "$scratch/valid"
fairseq-preprocess --only-source --srcdict "$model/dict.txt" --destdir "$out" \
    --trainpref "$scratch/train" --validpref "$scratch/valid" --workers "${WORKERS:-2}"
