#!/usr/bin/env bash
# The paper's tweet stream, a step a year, from Archive Team grabs. Further options go to `lpt prepare`.
set -euo pipefail
usage="usage: $0 GRABS_DIR STREAM MODEL [--holdout 0.5]"
grabs=${1:?$usage} stream=${2:?$usage} model=${3:?$usage}
shift 3

# One cut-off minute among a year's files shouldn't stop the job. The closing table counts what was skipped.
lpt prepare "$grabs" --format twitter --stream "$stream" --model "$model" \
    --where lang=en --split-by year --holdout 1000000 --skip-broken "$@"
