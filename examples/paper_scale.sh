#!/usr/bin/env bash
# MGNMT at the settings of Zheng et al. 2020. NOT RUN at this scale: it needs a GPU for days.
# usage: paper_scale.sh TASK TEXT OUT [more flags for fairseq-train]
# TEXT holds train.LANG, valid.LANG, test.LANG and mono.LANG. The paper does not give the number of
# updates, when monolingual text joins, or the beam of its pseudo pairs. UPDATES sets the first, the
# second is half of it, and the third is 2, which the paper gives for its baselines.
set -euo pipefail
task=$1 text=$2 out=$3
updates=${UPDATES:-200000}
vocabulary=joint embeddings=(--share-all-embeddings)

# Table 2 has the annealing. Table 1 has the corpora: pairs, monolingual lines, and valid.
case $task in
    iwslt16) other=de anneal=4000 ;;      # 0.2M from TED, 0.2M of news, tst2013
    wmt16-en-ro) other=ro anneal=8000 ;;  # 0.62M, 1M, newstest2015
    wmt14-en-de) other=de anneal=35000 ;; # 4.5M, 5M, newstest2013
    nist) other=zh anneal=13500 vocabulary=separate embeddings=() ;; # 1.34M, 1M, MT06
    *) echo "TASK must be iwslt16, wmt16-en-ro, wmt14-en-de or nist" >&2 && exit 2 ;;
esac

mgnmt prepare --langs "en,$other" --train "$text/train" --valid "$text/valid" \
    --test "$text/test" --exact-pairs \
    --mono "en=$text/mono.en" --mono "$other=$text/mono.$other" \
    --subwords subword-nmt --vocabulary "$vocabulary" --vocab-size 32000 --out "$out/data"

# Equation 7 decodes the test set, the valid set and the pseudo pairs alike.
task_flags=(
    "$out/data/data-bin" --user-dir mgnmt_fairseq --task mirror_translation
    --latent-samples 1 --fusion-weight 0.3 --em-tolerance 0
    --rerank-forward-weight 0 --rerank-backward-weight 1
)
fairseq-train "${task_flags[@]}" -s en -t "$other" --save-dir "$out/checkpoints" \
    --arch mgnmt_base "${embeddings[@]}" --criterion mirror_elbo --label-smoothing 0.1 \
    --kl-anneal-updates "$anneal" --free-bits 0 --word-dropout 0.3 \
    --mono-ratio 1 --mono-start-update $((updates / 2)) \
    --pseudo-search em --pseudo-beam 2 --draft-beam 2 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --lr 0.0007 --lr-scheduler inverse_sqrt \
    --warmup-updates 4000 --max-tokens 4096 --max-update "$updates" --no-epoch-checkpoints \
    --eval-bleu --eval-bleu-args '{"draft_beam": 5}' \
    --best-checkpoint-metric bleu --maximize-best-checkpoint-metric "${@:4}"

for direction in "en-$other" "$other-en"; do
    fairseq-generate "${task_flags[@]}" -s "${direction%-*}" -t "${direction#*-}" --draft-beam 5 \
        --path "$out/checkpoints/checkpoint_best.pt" --gen-subset test --post-process subword_nmt |
        grep '^D-' | sort -V | cut -f3 > "$out/test.$direction"
    sacrebleu "$out/data/text/test.${direction#*-}" --input "$out/test.$direction" -l "$direction"
done
