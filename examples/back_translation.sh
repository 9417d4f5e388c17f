#!/usr/bin/env bash
# Back-translation (Sennrich et al. 2016) from a frozen teacher, at beam 2.
source "$(dirname "$0")/common.sh"

train_back_translation
translate_both_ways bt "$bt"
