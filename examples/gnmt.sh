#!/usr/bin/env bash
# GNMT (Shah and Barber 2018): p(x|z) p(y|x,z), with EM decoding.
source "$(dirname "$0")/common.sh"

train_gnmt
translate gnmt "$src" "$tgt" "$gnmt"
