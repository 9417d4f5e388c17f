"""Extending a model's subwords to the characters and frequent words of a new text.

BPE goes on from where it stopped, so every old subword keeps its place in the dictionary, and only
sequences that are more frequent in the new text than in the old are split differently.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Protocol

import regex
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.text.subwords import SentencePiece, SubwordNmt, is_byte

LEAST_COUNT = 10  # in the new text: fewer examples would not train a new embedding
_GROWTH, _ALWAYS_ALLOWED = 0.25, 100  # merges: at most so many for each old subword, or in all

_LETTERS = regex.compile(r"[\p{L}\p{M}]+")

Merge = tuple[str, str]
Word = tuple[str, ...]  # subwords of letters that follow each other without a space


class _ModelFile(Protocol):
    """The subword model of one library, which is changed in place."""

    def split(self, line: str) -> list[str]: ...

    def add_characters(self, characters: Iterable[str]) -> list[str]:
        """Return the subwords that they now make on their own."""

    def add_merges(self, merges: Sequence[Merge]) -> None: ...

    def merged(self, left: str, right: str) -> str | None:
        """Join two subwords, or return None if they are not letters of one word."""

    def spelling(self, subword: str) -> list[str]:
        """The smaller units of a subword that no merge of ours has made."""


class _SentencePieceFile:
    def __init__(self, path: Path) -> None:
        self.path, self.subwords = path, SentencePiece(path)

    def split(self, line: str) -> list[str]:
        return self.subwords.split(line)

    def add_characters(self, characters: Iterable[str]) -> list[str]:
        # As the model reads them, which may be escaped or normalised.
        pieces, unseen = self.split(" ".join(characters)), ""
        for are_bytes, run in groupby(pieces, key=is_byte):
            if are_bytes:
                unseen += bytes(int(piece[3:5], 16) for piece in run).decode()
            else:
                unseen += "".join(piece for piece in run if not self._has(piece))
        added = [char for char in dict.fromkeys(unseen) if not (char.isspace() or self._has(char))]
        self._add([(char,) for char in added])
        return added

    def add_merges(self, merges: Sequence[Merge]) -> None:
        self._add([merge for merge in merges if not self._has("".join(merge))])

    def merged(self, left: str, right: str) -> str | None:
        is_in_word = _LETTERS.fullmatch(right) and _LETTERS.fullmatch(left.lstrip("▁") or right)
        return left + right if is_in_word else None

    def spelling(self, subword: str) -> list[str]:
        return [*subword] if len(subword) > 1 else [f"<0x{b:02X}>" for b in subword.encode()]

    def _has(self, piece: str) -> bool:
        return self.subwords.model.piece_to_id(piece) != self.subwords.model.unk_id()

    def _add(self, sequences: Iterable[Sequence[str]]) -> None:
        """BPE merges by falling score. A unigram model takes a piece that outscores its parts."""
        model = ModelProto.FromString(self.path.read_bytes())
        is_bpe = model.trainer_spec.model_type == model.trainer_spec.BPE
        scores = {each.piece: each.score for each in model.pieces}
        lowest = min(scores.values())
        for rank, parts in enumerate(sequences, 1):
            piece, of_parts = "".join(parts), sum(scores.get(part, lowest) for part in parts)
            scores[piece] = lowest - rank if is_bpe else of_parts + 1
            model.pieces.add(piece=piece, score=scores[piece])
        with replacing(self.path) as file:
            file.write(model.SerializeToString())
        self.subwords = SentencePiece(self.path)


class _SubwordNmtFile:
    """Every subword but a word's last ends in @@, and in the codes a word's last ends in </w>."""

    def __init__(self, path: Path) -> None:
        self.path, self.subwords = path, SubwordNmt(path)

    def split(self, line: str) -> list[str]:
        return self.subwords.split(line)

    def add_characters(self, characters: Iterable[str]) -> list[str]:
        return [char + mark for char in self.split(" ".join(characters)) for mark in ("", "@@")]

    def add_merges(self, merges: Sequence[Merge]) -> None:
        codes = self.path.read_bytes().rstrip(b"\n")
        for merge in merges:
            left, right = (each[:-2] if each.endswith("@@") else f"{each}</w>" for each in merge)
            codes += f"\n{left} {right}".encode()
        with replacing(self.path) as file:
            file.write(codes + b"\n")

    def merged(self, left: str, right: str) -> str | None:
        is_in_word = left.endswith("@@") and _LETTERS.fullmatch(
            left[:-2] + right.removesuffix("@@")
        )
        return left[:-2] + right if is_in_word else None

    def spelling(self, subword: str) -> list[str]:
        *first, last = list(subword.removesuffix("@@"))
        return [*(f"{char}@@" for char in first), last + "@@" * subword.endswith("@@")]


_MODEL_FILES: dict[str, Callable[[Path], _ModelFile]] = {
    "sentencepiece": _SentencePieceFile,
    "subword-nmt": _SubwordNmtFile,
}


@dataclass(frozen=True)
class SubwordSamples:
    alphabet: Collection[str]  # of all the new text
    new: Sequence[str]  # a sample of its lines
    old: Sequence[str]  # and of those that the model has learnt from


def extend_subwords(
    scheme: str, model_path: Path, symbols: Collection[str], texts: SubwordSamples
) -> dict[str, list[str]]:
    """Change the model, and return each new symbol with the old `symbols` that it stands for."""
    model = _MODEL_FILES[scheme](model_path)
    known = set(symbols)
    singles = model.add_characters(sorted(char for char in texts.alphabet if not char.isspace()))
    new, old = (_count_words(model, lines) for lines in (texts.new, texts.old))
    merges = _MergeLearner(model, new, old).learn(max(round(_GROWTH * len(known)), _ALWAYS_ALLOWED))
    model.add_merges(merges)

    # A dictionary of fairseq-preprocess lacks those of the model's subwords that its text did.
    parts = {
        subword: [unit for unit in model.spelling(subword) if unit in known] or ["<unk>"]
        for subword in dict.fromkeys([*singles, *(each for word in new for each in word)])
        if subword not in known
    }
    for left, right in merges:
        if (subword := model.merged(left, right)) and subword not in known:
            parts.setdefault(subword, [*parts.get(left, [left]), *parts.get(right, [right])])
    return parts


def _count_words(model: _ModelFile, lines: Iterable[str]) -> Counter[Word]:
    words = Counter[Word]()
    for token, count in Counter(token for line in lines for token in line.split(" ")).items():
        for word in _words(model, model.split(token)):
            words[word] += count
    return words


def _words(model: _ModelFile, subwords: Sequence[str]) -> Iterator[Word]:
    cuts = [n for n, pair in enumerate(pairwise(subwords), 1) if not model.merged(*pair)]
    return (tuple(subwords[start:end]) for start, end in pairwise([0, *cuts, len(subwords)]))


class _MergeLearner:
    """BPE (Sennrich et al. 2016) on the new text, passing over what the old text had as often."""

    def __init__(self, model: _ModelFile, new: Counter[Word], old: Counter[Word]) -> None:
        self.model = model
        self.words = {word: list(word) for word in new + old}  # as each is split by now
        self.texts = [(new, Counter[Merge]()), (old, Counter[Merge]())]
        self.holders: dict[Merge, set[Word]] = defaultdict(set)
        for word in self.words:
            self._count(word, 1)

    def learn(self, most: int) -> list[Merge]:
        (_, in_new), (_, in_old) = self.texts
        queue = sorted((-count, pair) for pair, count in in_new.items())
        merges: dict[Merge, None] = {}
        while queue and -queue[0][0] >= LEAST_COUNT and len(merges) < most:
            queued_count, pair = heapq.heappop(queue)
            is_current = -queued_count == in_new[pair]
            if is_current and in_new[pair] > in_old[pair]:
                merges[pair] = None
                for changed in self._merge(pair):
                    heapq.heappush(queue, (-in_new[changed], changed))
        return list(merges)

    def _merge(self, pair: Merge) -> set[Merge]:
        """Return the pairs whose counts may have changed."""
        merged, changed = self.model.merged(*pair), set[Merge]()
        assert merged is not None
        for word in self.holders.pop(pair):
            changed.update(self._count(word, -1))
            subwords = self.words[word]
            for place in range(len(subwords)):
                if tuple(subwords[place : place + 2]) == pair:
                    subwords[place : place + 2] = [merged]
            changed.update(self._count(word, 1))
        return changed

    def _count(self, word: Word, sign: int) -> list[Merge]:
        pairs = list(pairwise(self.words[word]))
        for pair in pairs:
            self.holders[pair].add(word)
            for words, counts in self.texts:
                counts[pair] += sign * words[word]
        return pairs
