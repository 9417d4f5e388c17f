"""Finishing a run: choosing the weights, tuning the decoding, and writing the report."""
