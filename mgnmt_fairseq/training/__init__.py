"""Objectives, pseudo pairs and the optimizer, in plain PyTorch."""
