#!/usr/bin/env bash
# From raw text to the data folder that every other recipe takes.
# usage: prepare.sh TEXT DATA LANG LANG [LANG]
# TEXT holds train.LANG and valid.LANG, and may hold test.LANG and mono.LANG, plain or gzipped.
# PIECES sets the size of the joint subword vocabulary.
set -euo pipefail
text=$1 data=$2 first=$3
languages=("${@:3}")
split=$data/subwords

python "$(dirname "$0")/subwords.py" "$text" "$split" "${PIECES:-4000}" "${languages[@]}"
cp "$split/sentencepiece.bpe.model" "$data"

sets=(--trainpref "$split/train" --validpref "$split/valid")
[[ -f $split/test.$first ]] && sets+=(--testpref "$split/test")
for lang in "${languages[@]:1}"; do
    fairseq-preprocess -s "$first" -t "$lang" --destdir "$data" "${sets[@]}" \
        --srcdict "$split/dict.txt" --tgtdict "$split/dict.txt"
done

for lang in "${languages[@]}"; do
    [[ -f $split/mono.$lang ]] || continue
    fairseq-preprocess --only-source -s "$lang" --destdir "$data" \
        --srcdict "$split/dict.txt" --trainpref "$split/mono"
done
