#!/usr/bin/env bash
# Table 2 of Skorokhodov et al. 2018, from SRC to TGT: with and without LM weights and gates.
# The rows share their LMs. ROWS names those to run, from the cases below.
source "$(dirname "$0")/common.sh"
optimizer=(--optimizer mirror_muon --momentum 0.9 --weight-decay 0.1 --lr 0.006)

teachers=$out/teachers/checkpoint_last.pt
from_lms=(--arch lm_init_transformer_tiny --source-lm "$teachers" --target-lm "$teachers")

for row in ${ROWS:-plain longer initialised gates_only both}; do
    length=$updates
    case $row in
        plain) flags=(--arch mirror_transformer_tiny) ;;
        # A rough control for the LMs' time. For a strict one, give `plain` more UPDATES.
        longer) flags=(--arch mirror_transformer_tiny --dropout 0.2) length=$((5 * updates / 2)) ;;
        initialised) flags=("${from_lms[@]}") ;;
        gates_only) flags=(--arch mirror_transformer_tiny --gated-fusion --fusion-lm "$teachers") ;;
        both) flags=("${from_lms[@]}" --gated-fusion) ;;
        *) echo "ROWS has no row $row" >&2 && exit 2 ;;
    esac
    if [[ ${flags[*]} == *"$teachers"* ]]; then
        train teachers $((3 * updates)) --arch mirror_lm_tiny --dropout 0.05 --label-smoothing 0
    fi
    train "$row" "$length" --dropout 0.15 "${flags[@]}"
    translate "$row" "$src" "$tgt" "$out/$row/checkpoint_last.pt" --lenpen 1.5
done
