"""Reading corpora, cleaning them, and subwords."""
