#!/usr/bin/env bash
# The paper's research-paper stream, from S2ORC 20200705v1. Further options go to `lpt prepare`.
set -euo pipefail
usage="usage: $0 S2ORC_DIR STREAM MODEL [--text-field abstract]"
s2orc=${1:?$usage} stream=${2:?$usage} model=${3:?$usage}
shift 3

# A paper with several fields of study goes to the first step that asks for one of them.
prepare=(lpt prepare "$s2orc" --format s2orc --stream "$stream" --model "$model" "$@")
"${prepare[@]}" --step biomedical --where mag_field_of_study=Biology --where mag_field_of_study=Medicine
"${prepare[@]}" --step computer_science --where "mag_field_of_study=Computer Science"
"${prepare[@]}" --step materials_science --where "mag_field_of_study=Materials Science"
