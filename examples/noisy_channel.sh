#!/usr/bin/env bash
# Noisy-channel reranking (Ng et al. 2019) at the weights of Zheng et al. 2020, Table 6.
source "$(dirname "$0")/common.sh"

# The backward model may be any checkpoint that has the opposite direction.
train_transformers
train_lms
translate_both_ways channel "$transformers" --backward-path "$transformers" --lm-path "$lms" \
    --rerank-backward-weight 1 --rerank-lm-weight 0.3
