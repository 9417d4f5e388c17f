#!/usr/bin/env bash
# Dual learning (He et al. 2016): round trips, rewarded by frozen language models.
source "$(dirname "$0")/common.sh"

train_transformers
train_lms
train dual "$updates" --arch mirror_transformer_tiny --translators all --dropout 0.1 --lr 0.003 \
    --finetune-from-model "$transformers" --mono-ratio 1 --dual-learning --reward-lm "$lms"
translate_both_ways dual "$out/dual/checkpoint_last.pt"
