#!/usr/bin/env bash
# Joint back-translation (Zhang et al. 2018): each direction teaches the other as it learns.
source "$(dirname "$0")/common.sh"

# For the paper's settings, add: --teacher-refresh pass --pseudo-search beam --pseudo-beam 2
train_transformers
train jbt "$updates" --arch mirror_transformer_tiny --translators all --dropout 0.1 --lr 0.003 \
    --finetune-from-model "$transformers" --mono-ratio 2
translate_both_ways jbt "$out/jbt/checkpoint_last.pt"
