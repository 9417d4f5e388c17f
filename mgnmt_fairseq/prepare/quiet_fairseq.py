"""Imported by the server that fairseq's commands are forked from, and by nothing else."""

import importlib
import logging

logging.basicConfig(handlers=[logging.NullHandler()])  # fairseq logs as it is imported
for _module in ("fairseq_cli.train", "torch._dynamo"):
    importlib.import_module(_module)
