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
train_gnmt
translate gnmt "$src" "$tgt" "$gnmt"
data=$noisy translate gnmt_noisy "$src" "$tgt" "$gnmt"
data=$noisy translate noisy "$src" "$tgt" "$model"

# retrain STAGE FLAGS...: the joint stage of mgnmt.sh again, with other flags.
retrain() {
    train "$1" $((2 * updates)) --arch mgnmt_tiny --dropout 0.1 --mono-ratio 2 --lr 0.003 \
        --kl-anneal-updates $((updates / 2)) --finetune-from-model "$out/parallel/checkpoint_last.pt" \
        "${@:2}"
    translate_both_ways "$1" "$out/$1/checkpoint_last.pt"
}

# Monolingual text on one side only (Figure 5).
retrain one_side --mono-langs "$tgt"

# MGNMT and joint back-translation on each percentage of the monolingual text in SHARES (Figure 4).
lines=$(wc -l < "$data/subwords/mono.$tgt")
for share in ${SHARES:-25 50 100}; do
    retrain "mgnmt_$share" --mono-max-lines $((lines * share / 100))
    train_jbt "jbt_$share" --mono-max-lines $((lines * share / 100)) \
        --max-update $((2 * updates)) --total-num-update $((2 * updates))
    translate_both_ways "jbt_$share" "$out/jbt_$share/checkpoint_last.pt"
done

# BLEU against the KL of z (Figure 6). Each number of free nats in KLS holds the KL near that level.
for nats in ${KLS:-0 3 8 16}; do
    retrain "kl_$nats" --free-bits "$nats"
    fairseq-validate "$data" "${plugin[@]}" --path "$out/kl_$nats/checkpoint_last.pt" \
        --max-tokens 2048 --log-format simple 2>&1 | grep -o '| kl [0-9.]*' | tail -n 1 |
        sed "s/| kl/kl_$nats: the KL on valid is/"
done
