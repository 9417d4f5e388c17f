"""A checkpoint of stock fairseq or of an extension as one of ours that computes the same."""

import math
import re
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import STOCK_ACTIVATIONS, Stack
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.checkpoints import (
    CRITERION,
    NETWORK_PREFIX,
    TASK,
    Checkpoint,
    Metadata,
    WrongWeights,
    is_ours,
)
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.model_folder import DATA_BIN
from mgnmt_fairseq.store.vocabulary import Vocabulary

# Where several of fairseq's matrices make one of ours, they are stacked in this order.
_LAYER_PARTS = {
    "self_attention.block.query_key_value": [f"self_attn.{part}_proj" for part in "qkv"],
    "self_attention.block.output": ["self_attn.out_proj"],
    "self_attention.norm": ["self_attn_layer_norm"],
    "cross_attention.block.query": ["encoder_attn.q_proj"],
    "cross_attention.block.key_value": [f"encoder_attn.{part}_proj" for part in "kv"],
    "cross_attention.block.output": ["encoder_attn.out_proj"],
    "cross_attention.norm": ["encoder_attn_layer_norm"],
    "feed_forward.block.expand": ["fc1"],
    "feed_forward.block.contract": ["fc2"],
    "feed_forward.norm": ["final_layer_norm"],
}
# Buffers, and the copies that fairseq 0.12.2 keeps for a fast path of its encoder.
_NO_WEIGHT = re.compile(
    r".*\.(version|_float_tensor)|encoder\.layers\.\d+\.(in_proj|out_proj|fc[12])_(weight|bias)"
)
_EARLIER_NAMES = {
    r"^(encoder.*)layer_norms\.1": r"\1final_layer_norm",
    r"layer_norms\.0": "self_attn_layer_norm",
    r"layer_norms\.1": "encoder_attn_layer_norm",
    r"layer_norms\.2": "final_layer_norm",
    r"embed_out$": "output_projection.weight",
}

_ARCHITECTURE = "mirror_transformer_base"  # it turns no flag on, so flags can give it any shape

_SIDES = ("encoder", "decoder")
_SAME_FLAGS = (
    *(f"{side}_{name}" for side in _SIDES for name in ("attention_heads", "normalize_before")),
    *("activation_fn", "dropout", "attention_dropout", "activation_dropout"),
)
# The flags that change what a trained model computes in a way that our layers cannot.
_UNSUPPORTED = (
    *(f"{side}_{name}" for side in _SIDES for name in ("learned_pos", "xformers_att_config")),
    *("no_token_positional_embeddings", "layernorm_embedding", "merge_src_tgt_embed"),
    *("adaptive_input", "adaptive_softmax_cutoff", "char_inputs", "quant_noise_pq"),
    *("no_cross_attention", "cross_self_attention", "base_layers"),
    *("scale_attn", "scale_heads", "scale_fc", "scale_resids"),
)

# By name, since another model may compute something else with weights of the same names.
_ARCHITECTURES = {
    f"transformer{size}"
    for size in (
        *("", "_tiny", "_iwslt_de_en", "_wmt_en_de", "_wmt_en_de_big", "_wmt_en_de_big_t2t"),
        *("_vaswani_wmt_en_de_big", "_vaswani_wmt_en_fr_big"),
    )
}


def with_present_names(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights of any release of fairseq, and nothing else, as its latest names them."""
    weights: dict[str, Tensor] = {}
    for key, weight in stored.items():
        if _NO_WEIGHT.fullmatch(key):
            continue
        for earlier, present in _EARLIER_NAMES.items():
            key = re.sub(earlier, present, key)
        attention, is_stacked, kind = key.partition("in_proj_")
        if is_stacked:
            names = (f"{attention}{part}_proj.{kind}" for part in "qkv")
            weights.update(zip(names, weight.chunk(3), strict=True))
        else:
            weights[key] = weight
    return weights


@torch.no_grad()
def load_from_fairseq(stack: Stack, weights: Mapping[str, Tensor], side: str) -> None:
    """Fill `stack` from the "encoder" or "decoder" `side` of a fairseq model of its shape."""
    for parameter, names in _counterparts(stack, side):
        parameter.copy_(torch.cat([weights[name] for name in names]))


def to_fairseq(stack: Stack, side: str) -> dict[str, Tensor]:
    """The weights of `stack` at z = 0, under fairseq's names."""
    return {
        name: part
        for parameter, names in _counterparts(stack, side)
        for name, part in zip(names, parameter.detach().chunk(len(names)), strict=True)
    }


def _counterparts(stack: Stack, side: str) -> Iterator[tuple[Tensor, list[str]]]:
    embedding = stack.input.embedding
    yield embedding.weight, [f"{side}.embed_tokens.weight"]
    if side == "decoder":
        yield embedding.output_layer.weight, ["decoder.output_projection.weight"]
    for depth, layer in enumerate(stack.layers):
        for name, parameter in layer.named_parameters():
            module, kind = name.rsplit(".", 1)
            yield parameter, [f"{side}.layers.{depth}.{p}.{kind}" for p in _LAYER_PARTS[module]]
    for kind, parameter in stack.final_norm.named_parameters():
        yield parameter, [f"{side}.layer_norm.{kind}"]


class Unsupported(ValueError):
    """A stock model that we cannot run. The message goes on from "The checkpoint ..."."""


def convert(
    flags: Mapping[str, object], stored: Mapping[str, Tensor], direction: Direction
) -> tuple[ModelConfig, MirrorNetwork]:
    flags, weights = _flat(flags), with_present_names(stored)
    _refuse_flags(flags)
    source, target = (weights[f"{side}.embed_tokens.weight"] for side in _SIDES)
    output = weights.setdefault("decoder.output_projection.weight", target)
    if len({table.size(1) for table in (source, target, output)}) > 1:
        raise Unsupported("has embeddings of different widths, and our models have one width")
    if flags.get("no_scale_embedding"):  # we always multiply by the root of the width
        source, target = (table.float() / math.sqrt(table.size(1)) for table in (source, target))
        weights |= {"encoder.embed_tokens.weight": source, "decoder.embed_tokens.weight": target}

    settings = {name: flags.get(name) for name in _SAME_FLAGS} | _sizes(weights)
    settings["model_languages"] = ",".join(direction)
    settings["share_all_embeddings"] = source.equal(target)
    settings["untie_output_embeddings"] = not output.float().equal(target.float())
    config = ModelConfig.from_flags(_ARCHITECTURE, settings)
    with torch.random.fork_rng(devices=[]):  # opening a file must not move a run's draws
        network = build_network(
            config, dict(zip(direction, map(len, (source, target)), strict=True))
        )
    translator = network.translator(direction)
    assert isinstance(translator, TransformerTranslator)
    _fill(translator, weights)
    return config, network


def _flat(flags: Mapping[str, object]) -> dict[str, object]:
    """fairseq-hydra-train stores encoder_layers as `layers` within `encoder`."""
    flat = dict(flags)
    for group, inner in flags.items():
        if isinstance(inner, dict):
            flat |= {f"{group}_{name}": value for name, value in inner.items()}
    if not flat.get("activation_dropout"):
        flat["activation_dropout"] = flat.get("relu_dropout")  # its name until fairseq 0.6
    return flat


def _refuse_flags(flags: Mapping[str, object]) -> None:
    given = [flag_name(name) for name in _UNSUPPORTED if flags.get(name)]
    if flags.get("activation_fn", "relu") not in STOCK_ACTIVATIONS:
        given.append(f"--activation-fn {flags['activation_fn']}")
    if flags.get("no_decoder_final_norm") and flags.get("decoder_normalize_before"):
        given.append("--no-decoder-final-norm")
    if given:
        raise Unsupported(f"was trained with {given[0]}, which our Transformer does not have")
    for side in _SIDES:
        if flags.get(f"{side}_attention_heads") is None:  # no weight's shape would tell
            raise Unsupported(f"does not record its --{side}-attention-heads")


def _sizes(weights: Mapping[str, Tensor]) -> dict[str, object]:
    """Read the sizes from the weights, since pruning leaves fewer layers than the flags say."""
    sizes: dict[str, object] = {}
    for side in _SIDES:
        hidden, width = weights[f"{side}.layers.0.fc1.weight"].shape
        if width != weights["encoder.embed_tokens.weight"].size(1):
            raise Unsupported("has layers of another width than its embeddings")
        layers = sum(key.startswith(side) and key.endswith(".fc1.weight") for key in weights)
        sizes |= {f"{side}_embed_dim": width, f"{side}_ffn_embed_dim": hidden}
        sizes[f"{side}_layers"] = layers
    return sizes


def _fill(translator: TransformerTranslator, weights: Mapping[str, Tensor]) -> None:
    stacks = {"encoder": translator.encoder, "decoder": translator.decoder}
    ours = {name for side, stack in stacks.items() for name in to_fairseq(stack, side)}
    if extra := weights.keys() - ours:
        raise Unsupported(f"has a weight that our Transformer does not: {min(extra)}")
    if lacking := ours - weights.keys():
        raise Unsupported(f"lacks a weight that our Transformer needs: {min(lacking)}")
    for side, stack in stacks.items():
        load_from_fairseq(stack, weights, side)


def as_ours(
    checkpoint: Checkpoint,
    vocabulary: Callable[[str], Vocabulary],
    direction: Direction | None = None,
) -> Checkpoint:
    """Convert the checkpoint if it is a stock one. `direction` serves if it records none.

    Of a stock checkpoint's settings only the shape is kept, so fairseq acts on no others.
    """
    if is_ours(checkpoint.weights):
        return checkpoint
    require_stock_transformer(checkpoint)
    if not (direction := checkpoint.direction or direction):
        raise WrongWeights(f"{checkpoint.path} does not record its languages: give -s and -t")
    return converted(checkpoint, direction, {name: vocabulary(name) for name in direction})


def require_stock_transformer(checkpoint: Checkpoint) -> None:
    flags = checkpoint.section("model")
    name = str(flags.get("_name") or flags.get("arch"))
    if name not in _ARCHITECTURES:
        raise WrongWeights(
            f"{checkpoint.path} does not hold a mgnmt_fairseq model or one of fairseq's own "
            f"transformer architectures, but a {name}"
        )
    task = checkpoint.section("task").get("task") or checkpoint.section("task").get("_name")
    if task not in (None, "translation"):  # others add language tags, or tokens of their own
        raise WrongWeights(f"{checkpoint.path} was trained with --task {task}, not translation")


def converted(
    checkpoint: Checkpoint, direction: Direction, vocabularies: Mapping[str, Vocabulary]
) -> Checkpoint:
    """A stock `transformer` as a checkpoint of ours, with its languages named `direction`."""
    try:
        config, network = convert(checkpoint.section("model"), checkpoint.weights, direction)
        updates = _updates(checkpoint)
    except Unsupported as error:
        raise WrongWeights(f"{checkpoint.path} {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise WrongWeights(f"{checkpoint.path} is a damaged transformer: {error}") from None
    for side, language in zip(("encoder", "decoder"), direction, strict=True):
        given = vocabularies[language]
        check_stock_dictionary(checkpoint, f"{side}.embed_tokens.weight", given, given.path.name)
    version = Metadata(vocabularies, local_positions=False).state_dict(prefix="version.")
    weights = {**network.state_dict(prefix=NETWORK_PREFIX), **version}
    return Checkpoint(checkpoint.path, _state(config, weights, updates))


def without_extension(checkpoint: Checkpoint) -> Checkpoint:
    """A checkpoint of ours as it is, or else an extension's with only our own settings."""
    config = checkpoint.config
    names = [checkpoint.section(part).get("_name") for part in ("task", "criterion", "model")]
    if names == [TASK, CRITERION, config.architecture]:
        return checkpoint
    if added := [
        key for key in checkpoint.weights if not key.startswith((NETWORK_PREFIX, "version."))
    ]:
        raise WrongWeights(
            f"{checkpoint.path} has weights that only its own code can use, such as {added[0]}"
        )
    return Checkpoint(checkpoint.path, _state(config, checkpoint.weights, _updates(checkpoint)))


def _updates(checkpoint: Checkpoint) -> int:
    return int(checkpoint.state.get("optimizer_history", [{}])[-1].get("num_updates", 0))


def _state(config: ModelConfig, weights: dict[str, Tensor], updates: int) -> dict[str, object]:
    """The least that fairseq's loader takes for a checkpoint."""
    source, target, *_ = config.languages
    model = {"model_languages": config.model_languages, **config.to_flags()}
    history = {"optimizer_name": "", "lr_scheduler_state": {}, "num_updates": updates}
    return {
        "cfg": {
            "model": {"_name": config.architecture, **model},
            "task": {"_name": TASK, "data": DATA_BIN, "source_lang": source, "target_lang": target},
            "criterion": {"_name": CRITERION},
        },
        "model": weights,
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }


def check_stock_dictionary(
    checkpoint: Checkpoint, table: str, vocabulary: Vocabulary, file_name: str
) -> bool:
    """Stock checkpoints do not record their dictionary, so look for it where it tends to be.

    False if it is not there, and only its size could be checked.
    """
    if (size := len(checkpoint.weights[table])) != len(vocabulary):
        raise WrongWeights(
            f"{checkpoint.path} has {size:,} symbols, but {vocabulary.path} has {len(vocabulary):,}"
        )
    for folder in (checkpoint.path.parent, checkpoint.data_folder):
        if (folder / file_name).is_file():
            own = Vocabulary.load(folder / file_name)
            if difference := vocabulary.difference_from(own.fingerprint):
                raise WrongWeights(
                    f"{checkpoint.path} was trained with {own.path}, but {difference}"
                )
            return True
    return False
