"""The layers and networks, in plain PyTorch."""
