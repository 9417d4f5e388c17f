"""Looking inside checkpoints."""

import os

import torch
from fairseq.checkpoint_utils import load_model_ensemble

from mgnmt_fairseq.store.checkpoints import Checkpoint


def load_model(checkpoint):
    return load_model_ensemble([str(checkpoint)])[0][0].eval()


def weights(folder, prefix=""):
    found = Checkpoint.read(folder / "checkpoint_last.pt").weights
    return {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}


def run_state(folder):
    return Checkpoint.read(folder / "checkpoint_last.pt").state["extra_state"]


def teacher(folder):
    return run_state(folder)["train_iterator"]["teacher"]


def edited(checkpoint, path, edit):
    state = Checkpoint.read(checkpoint).state
    edit(state)
    torch.save(state, path)
    return path


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)
