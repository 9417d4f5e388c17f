"""Pairs from JSON lines, as Hugging Face keeps them: {"translation": {"de": ..., "en": ...}}."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate

from mgnmt_fairseq.text.files import TextFile

MAX_DEPTH = 100

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')


def read_jsonl(file: TextFile) -> Iterator[dict[str, str]]:
    """Each record, as text by key. The languages may also be keys of the record itself."""
    for number, line in enumerate(file.lines(), 1):
        line = line.replace("\ufeff", "")  # files that were joined keep their byte order marks
        if not line.strip():
            continue
        if _depth(line) > MAX_DEPTH:
            raise ValueError(f"{file}, line {number}: nested deeper than {MAX_DEPTH} levels")
        try:
            record = json.loads(line, strict=False, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{file}, line {number}: not one JSON object a line ({error.msg})"
            ) from None
        if isinstance(record, dict) and isinstance(record.get("translation"), dict):
            record = record["translation"]
        if not isinstance(record, dict):
            raise ValueError(f"{file}, line {number}: not one JSON object a line")
        yield {key: text for key, text in record.items() if isinstance(text, str)}


def _depth(line: str) -> int:
    brackets = re.findall(r"[][{}]", _STRING.sub("", line))
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets), default=0)
