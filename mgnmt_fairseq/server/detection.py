"""Telling which of the server's languages a text is in."""

from collections.abc import Sequence

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.spans import without_protected

_SAMPLE_LENGTH = 2_000  # characters: more would not change the answer


class Detector:
    def __init__(self) -> None:
        self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    def confidences(self, text: str, languages: Sequence[str]) -> list[tuple[str, float]]:
        """Each language with its probability in percent, the likeliest first.

        A small language may be none of the identifier's 139. It is then as likely as the likeliest
        of those that are not in question.
        """
        sample = without_protected(text[:_SAMPLE_LENGTH])
        if not any(map(str.isalpha, sample)):
            return [(language, 0.0) for language in languages]
        known = {primary_code(label): chance for label, chance in self._identifier.rank(sample)}
        codes = {language: primary_code(language) for language in languages}
        other = max(chance for code, chance in known.items() if code not in codes.values())
        chances = {language: known.get(code, other) for language, code in codes.items()}
        total = sum(chances.values()) or 1
        shares = (
            (language, round(100 * chance / total, 1)) for language, chance in chances.items()
        )
        return sorted(shares, key=lambda share: -share[1])
