#!/usr/bin/env bash
# MGNMT for three languages: six translators and three language models around one z.
source "$(dirname "$0")/common.sh"

# Give prepare.sh the third language too. THIRD names it.
third=${THIRD:-fr}
train three "$updates" --arch mgnmt_tiny --extra-langs "$third" --dropout 0.1 \
    --kl-anneal-updates $((updates / 2)) --mono-start-update $((3 * updates / 4))
translate_both_ways three "$out/three/checkpoint_last.pt"
translate three "$tgt" "$third" "$out/three/checkpoint_last.pt"
