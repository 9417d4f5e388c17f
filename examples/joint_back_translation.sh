#!/usr/bin/env bash
# Joint back-translation (Zhang et al. 2018): each direction teaches the other as it learns.
source "$(dirname "$0")/common.sh"

# For the paper's settings, add: --teacher-refresh pass --pseudo-search beam --pseudo-beam 2
train_jbt jbt
translate_both_ways jbt "$out/jbt/checkpoint_last.pt"
