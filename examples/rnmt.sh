#!/usr/bin/env bash
# The recurrent translator (Zheng et al. 2020, Appendix B.1), on parallel text.
source "$(dirname "$0")/common.sh"

train rnmt "$updates" --arch mirror_rnmt_tiny
translate rnmt "$src" "$tgt" "$out/rnmt/checkpoint_last.pt"
