#!/usr/bin/env bash
# GNMT (Shah and Barber 2018): p(x|z) p(y|x,z), with EM decoding.
source "$(dirname "$0")/common.sh"

train gnmt "$updates" --arch gnmt_tiny --kl-anneal-updates $((updates / 2))
translate gnmt "$src" "$tgt" "$out/gnmt/checkpoint_last.pt"
