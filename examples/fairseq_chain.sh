#!/bin/sh
# A whole experiment in bare fairseq-train commands: logit distillation through a stream's steps.
#
#   examples/fairseq_chain.sh STREAM MODEL_DIR OUT STEP...
#
# Set UPDATES, and any further fairseq options in MORE, through the environment.
set -eu
stream=$1 previous=$2/model.pt out=$3
shift 3
memory=

for step; do
    if [ -z "$memory" ]; then  # the first step has nothing to remember
        updates=${UPDATES:-100}
        set -- --criterion lifelong_mlm
    else
        updates=$((${UPDATES:-100} * 11 / 10))  # fairseq counts the replay updates too
        set -- --criterion mlm_logit_kd --teacher "$previous" --replay-memory "$memory"
    fi
    fairseq-train "$stream" --user-dir "$(lpt user-dir)" --task lifelong_mlm --time-step "$step" \
        --arch lifelong_roberta --finetune-from-model "$previous" "$@" \
        --write-memory "$out/$step/memory" --memory-size 200 \
        --optimizer lifelong_adamw --lr 5e-4 --clip-norm 1 --batch-size 32 \
        --lr-scheduler polynomial_decay --total-num-update "$updates" --max-update "$updates" \
        --save-dir "$out/$step" --no-epoch-checkpoints --log-format simple ${MORE:-}
    previous=$out/$step/checkpoint_last.pt memory=$out/$step/memory
done
