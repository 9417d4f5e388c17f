#!/usr/bin/env bash
# Shallow fusion (Gulcehre et al. 2015) with a separate language model.
source "$(dirname "$0")/common.sh"

train_transformers
train_lms
translate_both_ways fusion "$transformers" --lm-path "$lms" --lm-weight 0.1
