"""What a set of weights records about itself, and the checks that this makes possible."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mgnmt_fairseq.store.vocabulary import Vocabulary

FORMAT = 1
_LOCAL = "local_positions"  # recorded, since positions have no weights that would reveal them


class WrongWeights(ValueError):
    """Weights that this release or these dictionaries would misread."""


class Metadata(nn.Module):
    """The format, the dictionaries and the past of a set of weights.

    A model holds it under the name "version". All are integer buffers, so that they follow the
    weights through --finetune-from-model and checkpoint averaging, and fairseq's EMA skips them.
    """

    updates: Tensor
    lm_initialised: Tensor

    def __init__(self, vocabularies: Mapping[str, Vocabulary], local_positions: bool) -> None:
        super().__init__()
        self.register_buffer("format", torch.tensor(FORMAT))
        self.register_buffer("updates", torch.tensor(0))
        self.register_buffer("lm_initialised", torch.tensor(0))
        if local_positions:
            self.register_buffer(_LOCAL, torch.tensor(1))
        for language, vocabulary in vocabularies.items():
            self.register_buffer(f"dictionary[{language}]", vocabulary.fingerprint.clone())


def is_ours(weights: Mapping[str, Tensor]) -> bool:
    return "version.format" in weights


def is_translators_only(weights: Mapping[str, Tensor]) -> bool:
    """Whether any z and LMs are untrained. --translators-only does not count as updates.

    The LMs behind gates were trained elsewhere.
    """
    has_gates = any(key.startswith("network.gates.") for key in weights)
    return not (weights["version.updates"] or has_gates)


def saved_fingerprint(weights: Mapping[str, Tensor], language: str) -> Tensor:
    return weights[f"version.dictionary[{language}]"]


def check_weights(
    weights: Mapping[str, Tensor],
    vocabularies: Mapping[str, Vocabulary],
    name: str,
) -> None:
    if not is_ours(weights):
        raise WrongWeights(f"{name} does not hold a mgnmt_fairseq model")
    if (found := int(weights["version.format"])) > FORMAT:
        raise WrongWeights(
            f"{name} has format {found}, and this release reads up to {FORMAT}: "
            "upgrade mgnmt_fairseq"
        )
    for language, vocabulary in vocabularies.items():
        try:
            difference = vocabulary.difference_from(saved_fingerprint(weights, language))
        except KeyError:
            raise WrongWeights(f"{name} does not know {language} ({vocabulary.path})") from None
        if difference:
            raise WrongWeights(
                f"{name} was trained with another dictionary: {difference}. "
                "Binarise the text with the training dictionary (--srcdict, --tgtdict)"
            )


def require_same_positions(
    weights: Mapping[str, Tensor], model: Mapping[str, Tensor], name: str
) -> None:
    theirs, ours = (
        "local" if f"version.{_LOCAL}" in each else "sinusoidal" for each in (weights, model)
    )
    if theirs != ours:
        raise WrongWeights(f"{name} was trained with --positions {theirs}: give that, not {ours}")


def require_same_ties(
    weights: Mapping[str, Tensor], model: Mapping[str, Tensor], name: str
) -> None:
    """Of two weights that `model` holds as one, loading would keep only the last."""
    first_keys: dict[int, str] = {}
    for key in (key for key in model if key in weights):
        first = first_keys.setdefault(model[key].data_ptr(), key)
        if weights[first] is not weights[key] and not _same(weights[first], weights[key]):
            raise WrongWeights(
                f"{name} has different weights for {first} and {key}, which this model shares: "
                "give the --share flags that it was trained with"
            )


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and one.allclose(other, rtol=0, atol=0, equal_nan=True)
