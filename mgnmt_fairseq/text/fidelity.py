"""What BLEU hardly notices: lost numbers, lost links and placeholders, and loops."""

from collections import Counter
from collections.abc import Callable, Sequence

from mgnmt_fairseq.text.loops import loops
from mgnmt_fairseq.text.numerals import numbers_in
from mgnmt_fairseq.text.spans import protected_spans, without_protected


def fidelity(sources: Sequence[str], outputs: Sequence[str]) -> dict[str, float | None]:
    """Shares from 0 to 1, by their labels. None stands where there is nothing to count."""
    pairs = list(zip(sources, outputs, strict=True))
    prose = [(without_protected(source), without_protected(output)) for source, output in pairs]
    looping = sum(loops(output, source) for source, output in prose)
    return {
        "numbers kept": _share_kept(prose, numbers_in),
        "protected spans kept": _share_kept(pairs, protected_spans),
        "outputs that loop": looping / len(pairs) if pairs else None,
    }


def _share_kept(pairs: Sequence[tuple[str, str]], find: Callable[[str], list[str]]) -> float | None:
    kept = total = 0
    for source, output in pairs:
        if wanted := Counter(find(source)):
            total += wanted.total()
            kept += (wanted & Counter(find(output))).total()
    return kept / total if total else None
