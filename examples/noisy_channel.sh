#!/usr/bin/env bash
# Noisy-channel reranking (Ng et al. 2019) of back-translation and of GNMT-M-SSL, each with and
# without it: the last two rows of Zheng et al. 2020, Table 6.
source "$(dirname "$0")/common.sh"

train_lms
train_back_translation
train_gnmt_m_ssl

# Each model has both directions, so it is its own backward model.
channel=(--lm-path "$lms" --rerank-backward-weight 1 --rerank-lm-weight 0.3)
translate_both_ways bt "$bt"
translate_both_ways bt_channel "$bt" "${channel[@]}"
translate_both_ways gnmt_m_ssl "$gnmt_m_ssl" --fusion-weight 0 --rerank-backward-weight 0
translate_both_ways gnmt_m_ssl_channel "$gnmt_m_ssl" --fusion-weight 0 "${channel[@]}"
