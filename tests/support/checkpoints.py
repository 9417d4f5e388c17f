"""Looking inside checkpoints."""

from fairseq.checkpoint_utils import load_model_ensemble

from mgnmt_fairseq.store.checkpoints import Checkpoint


def load_model(checkpoint):
    return load_model_ensemble([str(checkpoint)])[0][0].eval()


def weights(folder, prefix=""):
    found = Checkpoint.read(folder / "checkpoint_last.pt").weights
    return {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}
