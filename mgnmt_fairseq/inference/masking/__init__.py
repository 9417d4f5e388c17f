"""Hiding from a model what it would get wrong in a sentence, and putting that back afterwards."""

from mgnmt_fairseq.inference.masking.masker import Masker

__all__ = ["Masker"]
