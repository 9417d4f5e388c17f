#!/usr/bin/env bash
# GNMT-M-SSL: one network for all directions, which also translates text into itself.
source "$(dirname "$0")/common.sh"

train gnmt_m_ssl "$updates" --arch gnmt_m_ssl_tiny --dropout 0.1 --mono-ratio 0.5 \
    --kl-anneal-updates $((updates / 2))
translate_both_ways gnmt_m_ssl "$out/gnmt_m_ssl/checkpoint_last.pt" \
    --fusion-weight 0 --rerank-backward-weight 0
