"""Translating a document with a function in the place of a model."""

import re

import pytest

from mgnmt_fairseq.documents.document import Job
from mgnmt_fairseq.documents.files import FORMATS
from mgnmt_fairseq.inference.documents import translate_document
from mgnmt_fairseq.inference.results import Result
from mgnmt_fairseq.text.messages import Role, merged

LINE_ENDS = pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
_KEPT_OR_WORD = re.compile(r"<[^<>]*>|\{[^{}]*\}|%[\d$]*\w|([^\W\d]+)")


def shout(text):
    """The text in capitals. Like the real translator, it leaves tags and placeholders alone."""
    return _KEPT_OR_WORD.sub(lambda found: found[0].upper() if found[1] else found[0], text)


def before_and_after(marked):
    """Both versions of a text in which «old→new» stands for each change."""
    return [re.sub("«([^→]*)→([^»]*)»", side, marked) for side in (r"\1", r"\2")]


def each_text(change):
    """A model that changes each text of a message, and leaves its inline parts where they are."""
    return lambda message: [change(part) if isinstance(part, str) else part for part in message]


def says(*outputs):
    """A model with these candidates, in which ⟨0⟩ is the message's first inline part."""

    def candidate(output, inlines):
        pieces = re.split(r"⟨(\d+)⟩", output)
        return merged(inlines[int(each)] if n % 2 else each for n, each in enumerate(pieces))

    def model(message):
        inlines = [part for part in message if not isinstance(part, str)]
        if any(each.role is Role.BREAK for each in inlines):  # no word moves across those
            return each_text(shout)(message)
        best, *others = (candidate(each, inlines) for each in outputs)
        return Result(best, alternatives=tuple(others))

    return model


def document_of(name, text, target="de", **job):
    return FORMATS[name].read(text).document(Job("en", target, **job))


def reviewed(name, text, model=None, **job):
    """The translated text and its reviews. By default, the model writes in capitals."""

    def translate(messages, n=None):
        found = map(model or each_text(shout), messages)
        results = [each if isinstance(each, Result) else Result(merged(each)) for each in found]
        return results if n else [Result(each.message, each.faults) for each in results]

    return translate_document(document_of(name, text, **job), translate)


def translated(name, text, model=None, **job):
    return reviewed(name, text, model, **job)[0]


def read(name, text, **job):
    """The messages that the model gets, with a sign for the role of each inline part."""
    signs = dict(zip(Role, "@[]*|", strict=True))
    return [
        "".join(part if isinstance(part, str) else signs[part.role] for part in message)
        for message in document_of(name, text, **job).messages
    ]
