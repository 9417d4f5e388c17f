#!/usr/bin/env bash
# From raw text to a data folder that every other recipe takes.
# usage: prepare.sh TEXT DATA SRC TGT [PIECES]
# TEXT holds train.LANG and valid.LANG, and may hold test.LANG and mono.LANG, plain or gzipped.
set -euo pipefail
text=$1 data=$2 src=$3 tgt=$4 pieces=${5:-4000}
split=$data/subwords

python "$(dirname "$0")/subwords.py" "$text" "$split" "$pieces" "$src" "$tgt"

test=()
[[ -f $split/test.$src ]] && test=(--testpref "$split/test")
fairseq-preprocess -s "$src" -t "$tgt" --destdir "$data" \
    --srcdict "$split/dict.txt" --joined-dictionary \
    --trainpref "$split/train" --validpref "$split/valid" "${test[@]}"

for lang in "$src" "$tgt"; do
    [[ -f $split/mono.$lang ]] || continue
    fairseq-preprocess --only-source -s "$lang" --destdir "$data" \
        --srcdict "$split/dict.txt" --trainpref "$split/mono"
done
cp "$split/sentencepiece.bpe.model" "$data"
