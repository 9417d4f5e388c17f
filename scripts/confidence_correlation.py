"""How well a model's confidence ranks its translations of a test set by their chrF.

usage: python scripts/confidence_correlation.py MODEL TEST

The confidence is fitted on MODEL's valid set, as training does, but the folder is not changed.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sacrebleu import sentence_chrf

from mgnmt_fairseq.inference.evaluate import read_pairs
from mgnmt_fairseq.inference.results import estimate
from mgnmt_fairseq.networks.kernels.cpu import set_up_for_decoding
from mgnmt_fairseq.recipe.finish.validation import TrialModel, oriented, stored_valid
from mgnmt_fairseq.store.model_folder import Manifest


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    def ranks(values: Sequence[float]) -> np.ndarray:
        _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
        return (np.cumsum(counts) - (counts - 1) / 2)[indices]  # equal values share their mean rank

    return float(np.corrcoef(ranks(first), ranks(second))[0, 1])


def main(folder: Path, test: Path) -> None:
    set_up_for_decoding()
    manifest = Manifest.read(folder)
    model = TrialModel(folder, manifest, None)
    model = model.with_confidence(stored_valid(folder, manifest.languages))
    translator, pairs = model.translator(), read_pairs(test, manifest.languages, None)
    for source, target in translator.directions:
        lines, references = zip(*oriented(pairs, manifest, source), strict=True)
        found = translator.translate_messages(lines, source, target, n=1, confidence=True)
        rated = [each for each in zip(found, references, strict=True) if each[0].features]
        results = [result for result, _ in rated]
        chrf = [sentence_chrf(result.text, [right]).score / 100 for result, right in rated]
        one_way = model.manifest.decoding[source].confidence[-1:]
        confidences = [each.confidence or 0 for each in results]
        columns = {
            "the search's score": [each.candidates[0].score for each in results],
            "forward score": [each.features["forward"] for each in results],
            "confidence": confidences,
            "confidence without backward": [estimate(r.features, one_way)[0] for r in results],
        }
        print(f"{source}-{target}: Spearman's correlation with chrF on {len(rated):,} lines")
        for name, values in columns.items():
            print(f"  {spearman(values, chrf):.3f}  {name}")
        fifths = np.array_split(np.argsort(confidences), 5)
        for name, part in (("lowest", fifths[0]), ("highest", fifths[-1])):
            expected, actual = (np.take(each, part).mean() for each in (confidences, chrf))
            print(f"  the {name} fifth: confidence {expected:.2f}, chrF {actual:.2f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
