"""Synthetic languages: the same meanings in other words and another order."""

import random
import shutil

from tests.support.commands import fairseq

MEANINGS = 12
NOVEL = "enNEW"  # in the dictionary, but in no parallel sentence


def meanings(count, seed):
    """Sentences in which each word is one of three that may follow the last."""
    generator = random.Random(seed)
    sentences = []
    for _ in range(count):
        words = [generator.randrange(MEANINGS)]
        for _ in range(generator.randint(1, 4)):
            words.append((words[-1] + generator.choice([1, 2, 5])) % MEANINGS)
        sentences.append(words)
    return sentences


def say(words, language):
    if language == "en":
        words = [words[1], words[0], *words[2:]]
    return " ".join(f"{language}{word}" for word in words)


def write(prefix, sentences, languages):
    for language in languages:
        text = "".join(say(words, language) + "\n" for words in sentences)
        prefix.with_name(f"{prefix.name}.{language}").write_text(text)


def binarise_monolingual(prefix, language, dictionary, folder):
    flags = f"--only-source -s {language} --srcdict {dictionary} --destdir {folder}"
    fairseq("preprocess", flags, "--trainpref", prefix)


def prepare(root):
    """Text in three languages under root/text, and German-English binarised in root/data."""
    text, data, languages = root / "text", root / "data", ("de", "en", "fr")
    text.mkdir()
    for seed, (split, count) in enumerate([("train", 600), ("valid", 43), ("test", 1003)]):
        write(text / split, meanings(count, seed), languages)
    write(text / "one", meanings(1, 3), languages)
    write(text / "six", meanings(6, 4), languages)
    symbols = [f"{name}{word}" for name in languages for word in range(MEANINGS)] + [NOVEL]
    (text / "dict.txt").write_text("".join(f"{symbol} 1\n" for symbol in symbols))

    fairseq(
        "preprocess",
        f"-s de -t en --destdir {data} --srcdict {text}/dict.txt --joined-dictionary",
        f"--trainpref {text}/train --validpref {text}/valid",
        f"--testpref {text}/test,{text}/one,{text}/six",
    )
    for seed, language in enumerate(("de", "en"), start=10):
        write(text / "mono", meanings(800, seed), [language])
        binarise_monolingual(text / "mono", language, text / "dict.txt", data)
    shutil.copy(text / "dict.txt", data / "dict.fr.txt")
    return data
