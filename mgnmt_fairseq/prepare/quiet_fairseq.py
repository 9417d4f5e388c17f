"""Imported by the server that fairseq's commands are forked from, and by nothing else."""

import importlib
import logging
from unittest import mock

import torch

logging.basicConfig(handlers=[logging.NullHandler()])  # fairseq logs as it is imported
importlib.import_module("torch._dynamo")
# fairseq counts the GPUs as it is imported. On some, such as MIG slices, that initialises CUDA,
# which no forked process could then use. Every stage is told its number of ranks anyway.
with mock.patch.multiple(torch.cuda, device_count=lambda: 0, is_available=lambda: False):
    importlib.import_module("fairseq_cli.train")
