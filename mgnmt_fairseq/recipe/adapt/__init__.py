"""Adapting an existing model to new text."""
