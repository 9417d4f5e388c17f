#!/usr/bin/env bash
# Back-translation (Sennrich et al. 2016) from a frozen teacher, at beam 2.
source "$(dirname "$0")/common.sh"

train_transformers
train bt "$updates" --arch mirror_transformer_tiny --translators all --dropout 0.1 --lr 0.003 \
    --finetune-from-model "$transformers" --teacher-path "$transformers" \
    --mono-ratio 2 --pseudo-search beam --pseudo-beam 2
translate_both_ways bt "$out/bt/checkpoint_last.pt"
