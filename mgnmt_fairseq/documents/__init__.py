"""Translating the text in a file, and leaving all else in it as it was.

Each format has a module that reads a file into a `Document`. Nothing here loads a model.
"""
