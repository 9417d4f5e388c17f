"""One network for every language (Shah and Barber 2018)."""

from collections.abc import Sequence

import torch
from torch import nn

from mgnmt_fairseq.networks.embedding import InputLayer


def share_weights(modules: Sequence[nn.Module]) -> None:
    """Give modules of one shape the first one's parameters."""
    for module in modules[1:]:
        for name, parameter in modules[0].named_parameters():
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, parameter)


def add_language_tags(modules: Sequence[tuple[str, nn.Module]]) -> None:
    """A tag is a learnt vector added to every input, so it takes no row of the dictionary."""
    tags: dict[tuple[str, str], nn.Parameter] = {}
    for language, module in modules:
        for name, layer in module.named_modules():
            if isinstance(layer, InputLayer):
                fresh = nn.Parameter(0.5 * torch.randn(layer.embedding.width))
                layer.tag = tags.setdefault((language, name), fresh)
