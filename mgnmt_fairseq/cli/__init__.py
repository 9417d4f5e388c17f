"""The `mgnmt` command: arguments in, calls out."""
