"""A checkpoint of stock fairseq or of an extension as one of ours, and what is kept of it."""

from collections.abc import Callable, Mapping

from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.store import stock_transformer
from mgnmt_fairseq.store.checkpoints import CRITERION, NETWORK_PREFIX, TASK, Checkpoint
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.metadata import Metadata, WrongWeights, is_ours
from mgnmt_fairseq.store.model_folder import DATA_BIN
from mgnmt_fairseq.store.vocabulary import Vocabulary

# By name, since another model may compute something else with weights of the same names.
_ARCHITECTURES = {
    f"transformer{size}"
    for size in (
        *("", "_tiny", "_iwslt_de_en", "_wmt_en_de", "_wmt_en_de_big", "_wmt_en_de_big_t2t"),
        *("_vaswani_wmt_en_de_big", "_vaswani_wmt_en_fr_big"),
    )
}


def as_ours(
    checkpoint: Checkpoint,
    vocabulary: Callable[[str], Vocabulary],
    direction: Direction | None = None,
) -> Checkpoint:
    """One of ours as it is, or a stock one converted. `direction` serves if it records none.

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
        config, network = stock_transformer.convert(
            checkpoint.section("model"), checkpoint.weights, direction
        )
        updates = _updates(checkpoint)
    except stock_transformer.Unsupported as error:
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
