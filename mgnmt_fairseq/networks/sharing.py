"""One network for every language (Shah and Barber 2018)."""

from collections.abc import Sequence

import torch
from torch import nn

from mgnmt_fairseq.networks.embedding import InputLayer


def share_weights(modules: Sequence[tuple[str, nn.Module]]) -> None:
    """Give modules of one shape the first one's parameters, and a tag for their own language.

    The tag is a learnt vector added to every input, so it takes no row of the dictionary.
    """
    for _, module in modules[1:]:
        for name, parameter in modules[0][1].named_parameters():
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, parameter)

    tags: dict[tuple[str, str], nn.Parameter] = {}
    for language, module in modules:
        for name, layer in module.named_modules():
            if isinstance(layer, InputLayer):
                fresh = nn.Parameter(0.5 * torch.randn(layer.embedding.width))
                layer.tag = tags.setdefault((language, name), fresh)
