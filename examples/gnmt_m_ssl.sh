#!/usr/bin/env bash
# GNMT-M-SSL: one network for all directions, which also translates text into itself.
source "$(dirname "$0")/common.sh"

train_gnmt_m_ssl
translate_both_ways gnmt_m_ssl "$gnmt_m_ssl" --fusion-weight 0 --rerank-backward-weight 0
