#!/usr/bin/env bash
# MGNMT with recurrent translators. Monolingual text joins halfway.
source "$(dirname "$0")/common.sh"

train mgnmt_rnmt "$updates" --arch mgnmt_rnmt_tiny --dropout 0.1 \
    --kl-anneal-updates $((updates / 2)) --mono-start-update $((updates / 2))
translate_both_ways mgnmt_rnmt "$out/mgnmt_rnmt/checkpoint_last.pt"
