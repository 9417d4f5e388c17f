"""What a checkpoint says about itself."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mgnmt_fairseq.plugin.vocabulary import Vocabulary

FORMAT = 1


class Version(nn.Module):
    """The format, the dictionaries and the age of a set of weights.

    They are integer buffers, so that they follow the weights through --finetune-from-model and
    checkpoint averaging. fairseq's EMA skips keys that contain "version".
    """

    updates: Tensor

    def __init__(self, vocabularies: Mapping[str, Vocabulary]) -> None:
        super().__init__()
        self.vocabularies = vocabularies
        self.register_buffer("format", torch.tensor(FORMAT))
        self.register_buffer("updates", torch.tensor(0))
        for language, vocabulary in vocabularies.items():
            self.register_buffer(f"dictionary[{language}]", vocabulary.fingerprint.clone())

    def check(self, weights: Mapping[str, Tensor]) -> None:
        """Refuse a model's state dict that this release or these dictionaries would misread."""
        if "version.format" not in weights:
            raise ValueError("the checkpoint is not one of a mgnmt_fairseq model")
        if (found := int(weights["version.format"])) > FORMAT:
            raise ValueError(
                f"the checkpoint has format {found}, and this release reads up to {FORMAT}: "
                "upgrade mgnmt_fairseq"
            )
        for language, vocabulary in self.vocabularies.items():
            saved = saved_fingerprint(weights, language)
            if saved is None:
                raise ValueError(f"the checkpoint does not know the language {language}")
            if difference := vocabulary.difference_from(saved):
                raise ValueError(
                    f"the checkpoint was trained with another dictionary: {difference}. "
                    "Binarise the text with the training dictionary (--srcdict, --tgtdict)"
                )


def saved_fingerprint(weights: Mapping[str, Tensor], language: str) -> Tensor | None:
    return weights.get(f"version.dictionary[{language}]")
