"""A `MirrorNetwork` as a fairseq model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from fairseq.models import BaseFairseqModel, register_model, register_model_architecture
from torch import Tensor

from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin import compat, ranks
from mgnmt_fairseq.plugin.architectures import ARCHITECTURES, apply_architecture
from mgnmt_fairseq.plugin.assembly import assemble
from mgnmt_fairseq.plugin.model_config import MirrorModelConfig, check_model_config, with_every_flag
from mgnmt_fairseq.plugin.optimizer import mark_embeddings
from mgnmt_fairseq.plugin.version import (
    Version,
    check_weights,
    require_same_positions,
    require_same_ties,
)
from mgnmt_fairseq.plugin.vocabulary import Vocabulary, require_one_dictionary

Result = TypeVar("Result")

TEACHER_PREFIX = "teacher."


@register_model("mirror", dataclass=MirrorModelConfig)
class MirrorModel(BaseFairseqModel):
    def __init__(
        self,
        network: MirrorNetwork,
        vocabularies: Mapping[str, Vocabulary],
        local_positions: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        mark_embeddings(network)
        self.version = Version(vocabularies, local_positions)
        self.restored: set[str] = set()  # the parts of the network that a checkpoint has filled
        # An earlier state of the network that is making pseudo pairs. Saved, for exact resuming.
        self.teacher_weights: dict[str, Tensor] = {}

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "MirrorModel":
        if not hasattr(task, "vocabulary"):
            raise ValueError(f"a {cfg._name} model needs --task mirror_translation")
        apply_architecture(cfg._name, with_every_flag(cfg))
        cfg.model_languages = cfg.model_languages or ",".join(task.languages)
        check_model_config(cfg)

        vocabularies = {name: task.vocabulary(name) for name in cfg.model_languages.split(",")}
        if cfg.share_all_embeddings:
            needs_it = (
                "one network for all languages" if cfg.share_networks else "--share-all-embeddings"
            )
            require_one_dictionary(vocabularies, needs_it)
        sizes = {language: len(vocabulary) for language, vocabulary in vocabularies.items()}
        return cls(assemble(cfg, sizes), vocabularies, cfg.positions == "local")

    def forward(self, compute: Callable[..., Result], **inputs: Tensor) -> Result:
        """Run `compute` on the network. Distributed training needs one call for the whole loss."""
        return compute(self.network, **inputs)

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        """For fairseq-eval-lm, whose `compute` gives log-probabilities."""
        return net_output[0] if log_probs else net_output[0].exp()

    def state_dict(self, *args: Any, prefix: str = "", **kwargs: Any) -> dict[str, Tensor]:
        weights = super().state_dict(*args, prefix=prefix, **kwargs)
        weights.update({prefix + TEACHER_PREFIX + k: v for k, v in self.teacher_weights.items()})
        return weights

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        origin = getattr(state_dict, "origin", "the checkpoint")
        check_weights(state_dict, self.version.vocabularies, origin)
        weights = {k: v for k, v in state_dict.items() if not k.startswith(TEACHER_PREFIX)}
        self.teacher_weights = {
            k.removeprefix(TEACHER_PREFIX): state_dict[k] for k in state_dict if k not in weights
        }
        self.restored = {key.split(".")[1] for key in weights if key.startswith("network.")}
        if self.network.gates:  # gates, and an LM for them, can be added to a trained model
            for part in {"gates", "language_models"} - self.restored:
                weights |= getattr(self.network, part).state_dict(prefix=f"network.{part}.")
        own = super().state_dict()
        require_same_positions(weights, own, origin)
        require_same_ties(weights, own, origin)
        return super().load_state_dict(weights, *args, **kwargs)

    def set_num_updates(self, num_updates: int) -> None:
        """Nothing here listens, so spare each update fairseq's walk over all the modules."""


def _configure(name: str, args: Any) -> None:
    compat.keep_bf16_off_the_tpu(args)
    ranks.choose_launch(args)
    apply_architecture(name, args)


for _name in ARCHITECTURES:
    register_model_architecture("mirror", _name)(partial(_configure, _name))
