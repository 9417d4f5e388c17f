"""Scoring, search, reranking and EM decoding, in plain PyTorch."""
