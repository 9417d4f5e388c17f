#!/usr/bin/env bash
# MGNMT (Zheng et al. 2020): parallel text first, then parallel and monolingual text together.
source "$(dirname "$0")/common.sh"

train parallel "$updates" --arch mgnmt_tiny --dropout 0.2 --mono-ratio 0 \
    --kl-anneal-updates $((updates / 2))
translate_both_ways parallel "$out/parallel/checkpoint_last.pt" --em-iterations 3

train joint $((2 * updates)) --arch mgnmt_tiny --dropout 0.1 --mono-ratio 2 --lr 0.003 \
    --kl-anneal-updates $((updates / 2)) --finetune-from-model "$out/parallel/checkpoint_last.pt"
translate_both_ways joint "$out/joint/checkpoint_last.pt" --em-iterations 3
