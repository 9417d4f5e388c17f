#!/usr/bin/env bash
# Both papers: MGNMT begun from language models, and gates in place of the fixed beta.
source "$(dirname "$0")/common.sh"

model=(--arch mgnmt_tiny --lm-type transformer --dropout 0.1 --kl-anneal-updates $((updates / 2)))

train_lms
train mgnmt_init "$updates" "${model[@]}" --source-lm "$lms" --target-lm "$lms" \
    --mono-start-update $((updates / 2))
translate_both_ways mgnmt_init "$out/mgnmt_init/checkpoint_last.pt"

train mgnmt_gated $((updates / 8 + 1)) "${model[@]}" --gated-fusion --lr 0.001 \
    --finetune-from-model "$out/mgnmt_init/checkpoint_last.pt"
translate_both_ways mgnmt_gated "$out/mgnmt_gated/checkpoint_last.pt"
