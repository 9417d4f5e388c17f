"""Checks of what a corpus says. They learn from the corpus itself, and so suit any language."""
