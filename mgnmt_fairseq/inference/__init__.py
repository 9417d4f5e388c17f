"""Translating with a model folder. Nothing here imports fairseq."""
