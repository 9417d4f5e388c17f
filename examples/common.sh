# What the recipes share. Each is run as: RECIPE.sh DATA OUT SRC TGT [more flags for fairseq-train]
# DATA comes from prepare.sh. UPDATES sets the length of a stage. Run again to resume.
set -euo pipefail
data=$1 out=$2 src=$3 tgt=$4
extra=("${@:5}")
updates=${UPDATES:-2000}
plugin=(--user-dir mgnmt_fairseq --task mirror_translation)
optimizer=(--optimizer adam --adam-betas '(0.9, 0.98)' --lr 0.004)

# train STAGE UPDATES FLAGS...: leaves $out/STAGE/checkpoint_last.pt
train() {
    local stage=$1 length=$2
    shift 2
    [[ -f $out/$stage/finished ]] && return
    fairseq-train "$data" "${plugin[@]}" -s "$src" -t "$tgt" --save-dir "$out/$stage" \
        --criterion mirror_elbo --label-smoothing 0.1 --share-all-embeddings \
        "${optimizer[@]}" --clip-norm 1 \
        --lr-scheduler polynomial_decay --warmup-updates $((length / 8 + 1)) \
        --max-update "$length" --total-num-update "$length" --max-tokens 2048 --num-workers 0 \
        --no-epoch-checkpoints --validate-interval 2 --log-format simple \
        "$@" "${extra[@]}"
    touch "$out/$stage/finished"
}

# translate NAME FROM TO CHECKPOINT FLAGS...: leaves the valid set's translation in $out/NAME.TO
translate() {
    local name=$1 from=$2 to=$3 checkpoint=$4
    shift 4
    fairseq-generate "$data" "${plugin[@]}" -s "$from" -t "$to" --path "$checkpoint" \
        --gen-subset valid --batch-size 64 --post-process sentencepiece --scoring sacrebleu \
        "$@" > "$out/$name.$to.log"
    grep '^D-' "$out/$name.$to.log" | sort -V | cut -f3 > "$out/$name.$to"
    echo "$name $from-$to: $(tail -n 1 "$out/$name.$to.log")"
}

translate_both_ways() {
    translate "$1" "$src" "$tgt" "${@:2}"
    translate "$1" "$tgt" "$src" "${@:2}"
}

# Stages that several recipes share. In one OUT folder, each is trained once.
transformers=$out/transformers/checkpoint_last.pt
train_transformers() {
    train transformers "$updates" --arch mirror_transformer_tiny --translators all
}

lms=$out/lms/checkpoint_last.pt
train_lms() {
    train lms $((2 * updates)) --arch mirror_lm_tiny --dropout 0.1 --label-smoothing 0
}

bt=$out/bt/checkpoint_last.pt
train_back_translation() {
    train_transformers
    train bt "$updates" --arch mirror_transformer_tiny --translators all --dropout 0.1 --lr 0.003 \
        --finetune-from-model "$transformers" --teacher-path "$transformers" \
        --mono-ratio 2 --pseudo-search beam --pseudo-beam 2
}

# train_jbt STAGE FLAGS...
train_jbt() {
    train_transformers
    train "$1" "$updates" --arch mirror_transformer_tiny --translators all --dropout 0.1 \
        --lr 0.003 --finetune-from-model "$transformers" --mono-ratio 2 "${@:2}"
}

gnmt=$out/gnmt/checkpoint_last.pt
train_gnmt() {
    train gnmt "$updates" --arch gnmt_tiny --kl-anneal-updates $((updates / 2))
}

gnmt_m_ssl=$out/gnmt_m_ssl/checkpoint_last.pt
train_gnmt_m_ssl() {
    train gnmt_m_ssl "$updates" --arch gnmt_m_ssl_tiny --dropout 0.1 --mono-ratio 0.5 \
        --kl-anneal-updates $((updates / 2))
}
