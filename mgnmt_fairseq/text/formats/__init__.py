"""One reader for each file format, and the choice of languages and columns in it."""
