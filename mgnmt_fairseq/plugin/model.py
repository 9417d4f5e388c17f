"""A `MirrorNetwork` as a fairseq model, and its configuration as fairseq's flags."""

import logging
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from functools import partial
from typing import Any, Literal, Optional, TypeVar, get_origin

from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model, register_model_architecture
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig, open_dict
from torch import Tensor

from mgnmt_fairseq.flags import flag, flag_name
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.transfer import widen
from mgnmt_fairseq.plugin import launch
from mgnmt_fairseq.plugin.optimizer import mark_embeddings
from mgnmt_fairseq.store.architectures import ARCHITECTURES, with_preset
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.checkpoints import (
    MODEL,
    NETWORK_PREFIX,
    TASK,
    Metadata,
    WrongWeights,
    check_weights,
    is_translators_only,
    network_weights,
    require_same_positions,
    require_same_ties,
)
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.vocabulary import Vocabulary, require_one_dictionary

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_TRANSLATOR_SHAPE = (
    *("backbone", "positions", "activation_fn", "encoder_embed_dim"),
    *(
        f"{side}_{name}"
        for side in ("encoder", "decoder")
        for name in ("layers", "attention_heads", "ffn_embed_dim", "normalize_before")
    ),
    *("share_all_embeddings", "untie_output_embeddings", "share_networks", "language_tags"),
)

# The fields of `ModelConfig`, each None until the user or the architecture sets it.
_NetworkFlags: Any = make_dataclass(
    "_NetworkFlags",
    [
        (
            each.name,
            Optional[str if get_origin(each.type) is Literal else each.type],
            field(default=None, metadata=each.metadata),
        )
        for each in fields(ModelConfig)
        if each.metadata
    ],
    bases=(FairseqDataclass,),
)


@dataclass
class MirrorModelFlags(_NetworkFlags):
    base_arch: Optional[str] = flag(
        None, "recorded in training: the --arch of ours that it extends"
    )
    source_lm: Optional[str] = flag(None, "LM checkpoint to initialise the source side from")
    target_lm: Optional[str] = flag(None, "LM checkpoint to initialise the target side from")
    fusion_lm: Optional[str] = flag(None, "LM checkpoint for the gates (default: --target-lm)")
    widen: bool = flag(False, "repeat the units of a narrower --finetune-from-model")


@register_model(MODEL, dataclass=MirrorModelFlags)
class MirrorModel(BaseFairseqModel):
    def __init__(
        self, config: ModelConfig, vocabularies: Mapping[str, Vocabulary], widens: bool = False
    ) -> None:
        super().__init__()
        if widens:
            _require_widenable(config)
        if config.share_all_embeddings:
            reason = "one network for all languages" if config.share_networks else None
            require_one_dictionary(vocabularies, reason or "--share-all-embeddings")
        self.config = config
        self.vocabularies = vocabularies
        self.network = build_network(config, {k: len(v) for k, v in vocabularies.items()})
        mark_embeddings(self.network)
        self.version = Metadata(vocabularies, local_positions=config.positions == "local")
        self.restored: set[str] = set()  # the parts of the network that a checkpoint has filled
        self.widens = widens

    @classmethod
    def build_model(cls, cfg: DictConfig, task: FairseqTask) -> "MirrorModel":
        if not hasattr(task, "vocabulary"):
            raise ValueError(f"a {cfg._name} model needs --task mirror_translation")
        architecture = cfg._name if cfg._name in ARCHITECTURES else cfg.get("base_arch")
        if architecture not in ARCHITECTURES:
            raise ValueError(
                f"the function of --arch {cfg._name} must end by calling that of one of ours, "
                'as in ARCH_CONFIG_REGISTRY["mgnmt_tiny"](args)'
            )
        with open_dict(cfg):  # it is saved with the weights, so it must be complete
            _apply_preset(architecture, cfg)
            cfg.model_languages = cfg.model_languages or ",".join(task.languages)
        config = ModelConfig.from_flags(architecture, _values(cfg))
        vocabularies = {name: task.vocabulary(name) for name in config.languages}
        return cls(config, vocabularies, widens=bool(cfg.get("widen")))

    @classmethod
    def from_pretrained(cls, *args: Any, **overrides: Any) -> Any:
        """Naming the task has any other checkpoint converted or refused before it is built."""
        return super().from_pretrained(*args, **overrides | {"task": TASK})

    @property
    def is_translators_only(self) -> bool:
        return is_translators_only(self.state_dict())

    def forward(self, compute: Callable[..., Result], **inputs: Tensor) -> Result:
        """Run `compute` on the network. Distributed training needs one call for the whole loss."""
        return compute(self.network, **inputs)

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        """fairseq-eval-lm calls this, and its `net_output` already holds log-probabilities."""
        return net_output[0] if log_probs else net_output[0].exp()

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        origin = getattr(state_dict, "origin", "the checkpoint")
        stock = getattr(state_dict, "stock_config", None)
        known = stock.languages if stock else self.vocabularies
        check_weights(
            state_dict, {k: v for k, v in self.vocabularies.items() if k in known}, origin
        )
        weights = dict(state_dict)
        self.restored = {key.split(".")[1] for key in weights if key.startswith("network.")}
        if stock:
            self._require_shape(stock, origin)
            weights = self._completed(weights)
        elif self.network.gates:  # gates, and an LM for them, can be added to a trained model
            for part in {"gates", "language_models"} - self.restored:
                weights |= getattr(self.network, part).state_dict(prefix=f"network.{part}.")
        own = self.state_dict()
        require_same_positions(weights, own, origin)
        require_same_ties(weights, own, origin)
        # The run's own checkpoints are wide already.
        if self.widens and any(weights[k].shape != own[k].shape for k in own if k in weights):
            weights |= self._widened(weights, origin)
        return super().load_state_dict(weights, *args, **kwargs)

    def _widened(self, weights: Mapping[str, Tensor], origin: str) -> dict[str, Tensor]:
        try:
            widen(network_weights(weights), self.network)
        except ValueError as error:
            raise WrongWeights(f"--widen cannot start from {origin}: {error}") from None
        return self.network.state_dict(prefix=NETWORK_PREFIX)

    def _require_shape(self, stock: ModelConfig, origin: str) -> None:
        """Weights would load in spite of some differences, such as the number of heads."""
        direction = Direction(*stock.languages)
        if direction not in self.network.translators:
            raise WrongWeights(f"{origin} translates {direction}, which this model does not")
        needed, own = _translator_shape(stock), _translator_shape(self.config)
        if needed != own:
            flags = (flag_name(k) + f" {v}" * (v is not True) for k, v in needed.items() if v)
            raise WrongWeights(
                f"{origin} has another shape than this model: give an --arch that ends in _base, "
                f"and of the flags of its translators only {' '.join(flags)}"
            )

    def _completed(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Add fresh weights for the parts that a stock checkpoint lacks, such as LMs and z."""
        own = self.state_dict()
        given = {own[key].data_ptr(): weights[key] for key in weights}
        completed = {key: given.get(weight.data_ptr(), weight) for key, weight in own.items()}
        if fresh := {key.split(".")[1] for key in own if completed[key] is own[key]}:
            logger.info(f"not from the stock checkpoint: weights of {', '.join(sorted(fresh))}")
        return completed

    def set_num_updates(self, num_updates: int) -> None:
        """Nothing here listens, so spare each update fairseq's walk over all the modules."""


def _require_widenable(config: ModelConfig) -> None:
    is_pre_norm = config.encoder.pre_norm and config.decoder.pre_norm
    if config.positions != "local" or not is_pre_norm or config.backbone == "rnmt":
        raise ValueError(
            "--widen needs a Transformer with --positions local, --encoder-normalize-before "
            "and --decoder-normalize-before"
        )
    if config.gated_fusion:
        raise ValueError("--widen cannot be honoured: the LMs of --gated-fusion are frozen")


def _translator_shape(config: ModelConfig) -> dict[str, object]:
    return {name: getattr(config, name) for name in _TRANSLATOR_SHAPE}


def _values(flags: Namespace | DictConfig) -> dict[str, Any]:
    return {each.name: getattr(flags, each.name, None) for each in fields(MirrorModelFlags)}


def _apply_preset(architecture: str, flags: Namespace | DictConfig) -> None:
    if getattr(flags, "base_arch", None) not in (None, architecture):
        raise ValueError(f"--base-arch cannot be honoured: --arch is built on {architecture}")
    flags.base_arch = architecture
    for name, value in with_preset(architecture, _values(flags)).items():
        setattr(flags, name, value)


def _configure(architecture: str, args: Namespace) -> None:
    """fairseq calls this as it parses a command line, which is before it starts any rank."""
    launch.keep_bf16_off_the_tpu(args)
    launch.choose_launch(args)
    _apply_preset(architecture, args)


for _name in ARCHITECTURES:
    register_model_architecture(MODEL, _name)(partial(_configure, _name))
