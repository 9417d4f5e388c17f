"""`mgnmt align`: sentence pairs from a document and its translation."""
