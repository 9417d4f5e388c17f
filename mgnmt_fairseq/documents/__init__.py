"""Translating the text in a file, and leaving all else in it as it was. A module a format."""
