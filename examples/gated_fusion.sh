#!/usr/bin/env bash
# LM initialisation with gated fusion (Skorokhodov et al. 2018, section 3.3).
source "$(dirname "$0")/common.sh"

train_lms
train gated "$updates" --arch lm_init_transformer_tiny --gated-fusion \
    --source-lm "$lms" --target-lm "$lms"
translate gated "$src" "$tgt" "$out/gated/checkpoint_last.pt" --print-gates
