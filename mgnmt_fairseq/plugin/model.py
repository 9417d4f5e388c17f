"""A `MirrorNetwork` as a fairseq model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from fairseq.models import BaseFairseqModel, register_model, register_model_architecture
from omegaconf import open_dict
from torch import Tensor

from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin import compat
from mgnmt_fairseq.plugin.architectures import ARCHITECTURES, apply_architecture
from mgnmt_fairseq.plugin.assembly import assemble
from mgnmt_fairseq.plugin.model_config import MirrorModelConfig, check_model_config
from mgnmt_fairseq.plugin.version import Version
from mgnmt_fairseq.plugin.vocabulary import Vocabulary

Result = TypeVar("Result")


@register_model("mirror", dataclass=MirrorModelConfig)
class MirrorModel(BaseFairseqModel):
    def __init__(self, network: MirrorNetwork, vocabularies: Mapping[str, Vocabulary]) -> None:
        super().__init__()
        self.network = network
        self.version = Version(vocabularies)

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "MirrorModel":
        if cfg._name not in ARCHITECTURES:
            raise ValueError(f"--arch must be one of {', '.join(ARCHITECTURES)}")
        if not hasattr(task, "vocabulary"):
            raise ValueError(f"a {cfg._name} model needs --task mirror_translation")
        with open_dict(cfg):  # flags newer than a checkpoint take their defaults
            for name in MirrorModelConfig.__dataclass_fields__:
                cfg[name] = cfg.get(name)
        apply_architecture(cfg._name, cfg)
        check_model_config(cfg)
        cfg.model_languages = cfg.model_languages or ",".join(task.languages)

        vocabularies = {name: task.vocabulary(name) for name in cfg.model_languages.split(",")}
        first, *others = vocabularies.values()
        for other in others if cfg.share_all_embeddings else ():
            if difference := other.difference_from(first.fingerprint):
                raise ValueError(
                    f"--share-all-embeddings needs one dictionary (--joined-dictionary), "
                    f"but unlike {first.path}, {difference}"
                )
        sizes = {language: len(vocabulary) for language, vocabulary in vocabularies.items()}
        return cls(assemble(cfg, sizes), vocabularies)

    def forward(self, compute: Callable[[MirrorNetwork], Result]) -> Result:
        """Run `compute` on the network. Distributed training needs one call for the whole loss."""
        return compute(self.network)

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        self.version.check(state_dict)
        return super().load_state_dict(state_dict, *args, **kwargs)

    def set_num_updates(self, num_updates: int) -> None:
        """Nothing here listens, so spare each update fairseq's walk over all the modules."""


def _configure(name: str, args: Any) -> None:
    compat.keep_bf16_off_the_tpu(args)
    apply_architecture(name, args)


for _name in ARCHITECTURES:
    register_model_architecture("mirror", _name)(partial(_configure, _name))
