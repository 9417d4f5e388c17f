"""Fast paths that compute what their plain PyTorch counterparts do."""
