"""A stand-in for a model, whose translation of a text is that text in capitals."""

import re

from mgnmt_fairseq import Candidate

_KEPT_OR_WORD = re.compile(r"<[^<>]*>|\{[^{}]*\}|%[\d$]*\w|([^\W\d]+)")


def shout(line):
    """Like the real translator, it leaves tags and placeholders alone."""
    return _KEPT_OR_WORD.sub(lambda found: found[0].upper() if found[1] else found[0], line)


class Shouter:
    """Has what the server uses of `Translator`. Into German it whispers instead."""

    def __init__(self, *directions):
        self.directions = directions
        self.batches = []

    def translate(self, lines, source, target, fast=False):
        assert (source, target) in self.directions
        self.batches.append(lines)
        return [line.lower() if target == "de" else shout(line) for line in lines]

    def nbest(self, lines, source, target, n, fast=False):
        best = self.translate(lines, source, target)
        return [[Candidate(text + "!" * rank, 0, {}) for rank in range(n)] for text in best]
