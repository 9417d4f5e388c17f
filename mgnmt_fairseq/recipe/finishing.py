"""From trained stages to a model folder: its checkpoints, its tuned weights and its report."""

import logging
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from mgnmt_fairseq.inference.token_translator import open_directions
from mgnmt_fairseq.prepare.clean_text import read_lines
from mgnmt_fairseq.prepare.prepared import TEXT, Prepared
from mgnmt_fairseq.prepare.subword_text import MAX_SUBWORDS
from mgnmt_fairseq.recipe.arguments import GREEDY_DECODING
from mgnmt_fairseq.recipe.averaging import keep_best
from mgnmt_fairseq.recipe.report import write_report
from mgnmt_fairseq.recipe.run_state import last_checkpoint, stage_folder
from mgnmt_fairseq.recipe.systems import SYSTEMS, Stage
from mgnmt_fairseq.recipe.tuning import tune
from mgnmt_fairseq.store.folders import claim
from mgnmt_fairseq.store.model_folder import Decoding, Manifest
from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.scoring import bleu_for

logger = logging.getLogger(__name__)

_NEVER_CUT, _ALWAYS_CUT = 48, 200  # subwords in a line to translate
_JUDGED = (50, 2000)  # sentences that choose between checkpoints: at least, and at most
_JUDGED_TOKENS_A_SECOND = 150  # of the time left


def finish(
    out: Path,
    system: str,
    stages: Sequence[Stage],
    data: Prepared,
    device: str | None,
    seconds: float,
) -> Manifest:
    deadline = time.monotonic() + seconds
    finetuned = last_checkpoint(out, stages[-1].name) if stages[-1].kind == "finetune" else None
    manifest, checkpoints = _untuned(system, stages[:-1] if finetuned else stages, data)
    valid = stored_valid(out, data.languages)
    sample = _judged_sample(valid, data.sizes["valid"].tokens, seconds)
    for name, stage in checkpoints.items():
        sources = [source for source, each in manifest.decoding.items() if each.checkpoint == name]

        def quality(sources: Sequence[str] = sources) -> float:
            return _quick_bleu(out, manifest, sources, sample, device)

        folder = stage_folder(out, stage.name)
        if sources:
            keep_best(folder, out / name, quality, finetuned)
        else:  # language models
            keep_best(folder, out / name, None)
    logger.info("Tuning the decoding weights on valid")
    return tune(out, manifest, valid, device, deadline - time.monotonic())


def _judged_sample(valid: Sequence[Pair], tokens: int, seconds: float) -> list[Pair]:
    """As much of `valid` as there is time for: 500 lines can misjudge a checkpoint by 1 BLEU."""
    affordable = _JUDGED_TOKENS_A_SECOND * seconds * len(valid) / tokens
    count = round(min(max(affordable, _JUDGED[0]), _JUDGED[1], len(valid)))
    return random.Random(0).sample(valid, count)


def retune(folder: Path, valid: Sequence[Pair] | None, device: str | None) -> None:
    """`valid` is in the order of the model's languages; None is the valid set of training."""
    manifest = Manifest.read(folder)
    with claim(folder):
        manifest = tune(folder, manifest, valid or stored_valid(folder, manifest.languages), device)
        write_report(folder, manifest)
        manifest.write(folder)


def stored_valid(folder: Path, languages: Sequence[str]) -> list[Pair]:
    first, second = (folder / TEXT / f"valid.{language}" for language in languages)
    if not (first.is_file() and second.is_file()):
        raise FileNotFoundError(f"{first} or {second} is gone: give --valid")
    return list(zip(read_lines(first), read_lines(second), strict=True))


def _untuned(
    system: str, stages: Sequence[Stage], data: Prepared
) -> tuple[Manifest, dict[str, Stage]]:
    """Also the stage that each checkpoint of the folder comes from."""
    first, second = data.languages
    checkpoints = {"model.pt": stages[-1]}
    if stages[-1].direction == "backward":
        checkpoints = {f"{first}-{second}.pt": stages[-2], f"{second}-{first}.pt": stages[-1]}
    names = [*checkpoints] * 2

    plain = {"em_iterations": 0}
    decoding = Decoding(names[0], {} if stages[-1].has_latent else dict(plain), plain)
    decoding.settings |= SYSTEMS[system].fixed_settings
    if SYSTEMS[system].decoding_lms:
        checkpoints["lms.pt"] = stages[0]
        decoding.settings["lm_path"] = "lms.pt"
    longest = min(max(data.sizes["train"].longest, _NEVER_CUT), _ALWAYS_CUT)
    by_source = {first: decoding, second: replace(decoding, checkpoint=names[1])}
    return Manifest(system, data.languages, data.subwords, longest, by_source), checkpoints


def _quick_bleu(
    out: Path, manifest: Manifest, sources: Sequence[str], valid: Sequence[Pair], device: str | None
) -> float:
    results = []
    for source, way in open_directions(out, manifest, device, sources).items():
        side = manifest.languages.index(source)
        sentences = [way.source.encode(pair[side])[-MAX_SUBWORDS:] for pair in valid]
        found = way.translate(sentences, way.decoder(GREEDY_DECODING))
        outputs = [way.target.decode(each.candidates[0].tokens) for each in found]
        references = [pair[1 - side] for pair in valid]
        results.append(bleu_for(way.direction.target, references).score(outputs, references).value)
    return fmean(results)
