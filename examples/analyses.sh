#!/usr/bin/env bash
# The analyses of Zheng et al. 2020, section 4.1, on the models that mgnmt.sh left in OUT.
source "$(dirname "$0")/common.sh"

model=$out/joint/checkpoint_last.pt

# Decoding at z = 0, and without the language model (Table 5).
translate zero_z "$src" "$tgt" "$model" --em-iterations 0 --fusion-weight 0.1 --rerank-backward-weight 0.5
translate no_lm "$src" "$tgt" "$model" --fusion-weight 0

# Each source word is missing with probability 0.3 (Table 8). A word begins at a piece with ▁.
noisy=$out/noisy
rm -rf "$noisy" && mkdir "$noisy"
awk 'BEGIN { srand(1) } {
    line = ""
    for (i = 1; i <= NF; i++) {
        if (index($i, "▁") == 1) kept = rand() >= 0.3
        if (kept) line = line " " $i
    }
    print line
}' "$data/subwords/valid.$src" > "$noisy/text.$src"
cp "$data/subwords/valid.$tgt" "$noisy/text.$tgt"
fairseq-preprocess -s "$src" -t "$tgt" --validpref "$noisy/text" --destdir "$noisy" \
    --srcdict "$data/dict.$src.txt" --tgtdict "$data/dict.$tgt.txt"
data=$noisy translate noisy "$src" "$tgt" "$model"

# The joint stage again, with monolingual text on one side (Figure 5) or less of it (Figure 4).
retrain() {
    train "$1" $((2 * updates)) --arch mgnmt_tiny --dropout 0.1 --mono-ratio 2 --lr 0.003 \
        --kl-anneal-updates $((updates / 2)) --finetune-from-model "$out/parallel/checkpoint_last.pt" \
        "${@:2}"
    translate_both_ways "$1" "$out/$1/checkpoint_last.pt"
}
retrain one_side --mono-langs "$tgt"
retrain quarter --mono-max-lines $(($(wc -l < "$data/subwords/mono.$tgt") / 4))
