#!/usr/bin/env bash
# A plain Transformer for each direction, on parallel text.
source "$(dirname "$0")/common.sh"

train_transformers
translate_both_ways transformers "$transformers"
