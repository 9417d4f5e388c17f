"""Choosing among a model's directions by what the user and the file say."""

from collections.abc import Sequence

from mgnmt_fairseq.text.languages import find_language

Direction = tuple[str, str]


def choose_direction(
    directions: Sequence[Direction],
    source: str | None,
    target: str | None,
    stated: Sequence[Direction],
) -> Direction:
    """`stated` is what each part of the file says of its languages. What is not said is empty."""
    languages = list(dict.fromkeys(language for each in directions for language in each))

    def allowed(wanted: Direction, among: Sequence[Direction]) -> list[Direction]:
        for side, language in enumerate(wanted):
            if language:
                place = find_language(language, languages)
                among = [each for each in among if languages.index(each[side]) == place]
        return list(among)

    given = (source or "", target or "")
    if not (left := allowed(given, directions)):
        raise ValueError(
            f"the model cannot translate {_described(given)}: it translates {_offer(directions)}"
        )
    for each in stated:
        if not allowed(each, left):
            ours = (
                f"not {_described(given)}"
                if any(given)
                else f"but the model translates {_offer(left)}"
            )
            raise ValueError(f"the file says it is to be translated {_described(each)}, {ours}")
        left = allowed(each, left)
    if len(left) > 1:
        raise ValueError(f"the model translates {_offer(left)}: say which way, with --from or --to")
    return left[0]


def _described(direction: Direction) -> str:
    sides = zip(("from", "to"), direction, strict=True)
    return " ".join(f"{word} {language}" for word, language in sides if language)


def _offer(directions: Sequence[Direction]) -> str:
    first = directions[0]
    return f"between {' and '.join(first)}" if len(directions) > 1 else f"only {_described(first)}"
