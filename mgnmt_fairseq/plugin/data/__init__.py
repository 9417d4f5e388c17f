"""Binarised text as the datasets and iterators that fairseq reads."""
