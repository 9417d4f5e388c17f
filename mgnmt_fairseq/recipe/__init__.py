"""From prepared data and a budget to a model folder: stages, checkpoint selection, tuning."""
