"""Looking inside checkpoints."""

from fairseq.checkpoint_utils import load_model_ensemble

from mgnmt_fairseq.plugin.checkpoints import read_checkpoint


def load_model(checkpoint):
    return load_model_ensemble([str(checkpoint)])[0][0].eval()


def weights(folder, prefix=""):
    found = read_checkpoint(folder / "checkpoint_last.pt")["model"]
    return {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}
