"""`mgnmt tune`: new decoding for a finished model, kept where it is better, or as good for less."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from mgnmt_fairseq.networks.kernels.process import set_up_for_decoding
from mgnmt_fairseq.prepare.prepared import TEXT
from mgnmt_fairseq.recipe.finish.report import publish
from mgnmt_fairseq.recipe.finish.tuning import Tuned, tune
from mgnmt_fairseq.recipe.finish.validation import TrialModel, stored_valid
from mgnmt_fairseq.recipe.finish.weight_search import cost
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS
from mgnmt_fairseq.store.folders import claim
from mgnmt_fairseq.store.model_folder import DATA_BIN, RECORD, Decoding, Manifest
from mgnmt_fairseq.store.subword_files import word_files, write_word_files
from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.files import read_lines

_MOST_PAIRS = 200_000
_NEGLIGIBLE = 0.1  # BLEU or chrF that cheaper settings may lose


def retune(folder: Path, valid: Sequence[Pair] | None, device: str | None) -> None:
    """`valid` is in the order of the model's languages; None is the valid set of training."""
    old = TrialModel(folder, Manifest.read(folder), device)
    if old.manifest.system not in SYSTEMS:
        raise ValueError(f"{folder / RECORD} is of an unknown --system {old.manifest.system}")
    set_up_for_decoding()
    with claim(folder):
        _learn_missing_conventions(folder, old.manifest.languages)
        valid = valid or stored_valid(folder, old.manifest.languages)
        new, findings = old, []
        for source, tuned in tune(old, valid, previous=old).items():
            new = new.with_decoding(source, _no_worse(old, source, tuned))
            finding = _finding(old.manifest.decoding[source], tuned)
            findings.append(f"{old.manifest.direction(source)}: {finding}.")
        publish(new, valid, findings)


def _learn_missing_conventions(folder: Path, languages: Sequence[str]) -> None:
    """An older model has none, but its folder usually still has the text to learn them from."""
    data_bin, texts = folder / DATA_BIN, [folder / TEXT / f"train.{name}" for name in languages]
    if all(map(Path.is_file, texts)) and not word_files(data_bin, languages[0])[1].is_file():
        pairs = zip(read_lines(texts[0]), read_lines(texts[1]), strict=True)
        write_word_files(data_bin, languages, list(islice(pairs, _MOST_PAIRS)), base=data_bin)


def _no_worse(model: TrialModel, source: str, tuned: Tuned) -> Decoding:
    """The tuner judges by stored candidates, and a real search may come out otherwise."""
    old, new = model.manifest.decoding[source], tuned.decoding
    if not _is_adopted(old, tuned):
        new = replace(new, settings=old.settings, valid=new.valid_before)
    if new.fast_settings != old.fast_settings:
        before, after = (
            each.measure(source, tuned.pairs, fast=True)[tuned.metric] or 0
            for each in (model, model.with_decoding(source, new))
        )
        if after < before:
            new = replace(new, fast_settings=old.fast_settings)
    return new


def _is_adopted(old: Decoding, tuned: Tuned) -> bool:
    return tuned.after >= tuned.before - (_NEGLIGIBLE if _is_cheaper(old, tuned) else 0)


def _is_cheaper(old: Decoding, tuned: Tuned) -> bool:
    return cost(tuned.decoding.settings) < cost(old.settings)


def _finding(old: Decoding, tuned: Tuned) -> str:
    change = f"took {tuned.metric} from {tuned.before:.1f} to {tuned.after:.1f}"
    if _is_cheaper(old, tuned) and _is_adopted(old, tuned):
        return f"tuning found quicker settings, and {change}"
    if tuned.after > tuned.before:
        return f"tuning {change}"
    kept = "" if _is_adopted(old, tuned) else ", so the old settings stay"
    return (
        f"tuning gained nothing: {tuned.metric} was {tuned.before:.1f} with the old settings and "
        f"{tuned.after:.1f} with the new{kept}"
    )
