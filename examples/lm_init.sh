#!/usr/bin/env bash
# Transformers initialised from language models (Skorokhodov et al. 2018, section 3.2).
source "$(dirname "$0")/common.sh"

train_lms
fairseq-eval-lm "$data" "${plugin[@]}" -s "$src" -t "$tgt" --path "$lms" --gen-subset valid 2>&1 |
    tail -n 1

train lm_init "$updates" --arch lm_init_transformer_tiny --translators all \
    --source-lm "$lms" --target-lm "$lms"
translate_both_ways lm_init "$out/lm_init/checkpoint_last.pt"
