"""What is optimised, in plain PyTorch."""
