"""With this folder on PYTHONPATH, every Python process gets the pretend cards with torch."""

import importlib

import wrapt

wrapt.register_post_import_hook(lambda _: importlib.import_module("cards").install(), "torch")
