"""Models on disk: their configuration, checkpoints and folders, and migrations between formats."""
