"""The toy language as ordinary text, with accents and full stops."""

from tests.support.toy_language import meanings

WORDS = {
    "de": [
        "hund",
        "katze",
        "bär",
        "maus",
        "vogel",
        "fisch",
        "löwe",
        "kuh",
        "pferd",
        "esel",
        "wolf",
        "elch",
    ],
    "en": [
        "dog",
        "cat",
        "bear",
        "mouse",
        "bird",
        "fish",
        "lion",
        "cow",
        "horse",
        "donkey",
        "fox",
        "moose",
    ],
}


def say(words, language, stop="."):
    if language == "en":
        words = [words[1], words[0], *words[2:]]
    return " ".join(WORDS[language][word] for word in words) + stop


def write(folder, stop="."):
    for seed, (split, count) in enumerate(
        [("train", 700), ("valid", 16), ("test", 60), ("mono", 300)]
    ):
        for language in WORDS:
            lines = [say(words, language, stop) + "\n" for words in meanings(count, seed)]
            (folder / f"{split}.{language}").write_text("".join(lines))
