"""Made-up languages with the statistics of real ones, for what must work without a model."""

import random

ALPHABETS = {"de": "bdfgkaeu", "en": "hlmnpeio", "fr": "rstvwyai", "ru": "бвгджиуя"}
VOCABULARY = 300


def lexicon(language):
    draw = random.Random(language)
    return [
        "".join(draw.choices(ALPHABETS[language], k=draw.randint(3, 7))) for _ in range(VOCABULARY)
    ]


def corpus(count=400, languages=("de", "en"), seed=0):
    """Word-for-word translations between made-up languages, with Zipf's frequencies."""
    draw, lexicons = random.Random(seed), [lexicon(language) for language in languages]
    weights = [1 / rank for rank in range(1, VOCABULARY + 1)]
    meanings = (
        draw.choices(range(VOCABULARY), weights, k=draw.randint(5, 20)) for _ in range(count)
    )
    return [
        tuple(" ".join(words[n] for n in each) + "." for words in lexicons) for each in meanings
    ]
