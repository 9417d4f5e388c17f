"""The languages of a server, and which of them it translates into which."""

from collections.abc import Sequence

import langcodes

from mgnmt_fairseq.text.languages import find_language


class Languages:
    def __init__(self, directions: Sequence[tuple[str, str]]) -> None:
        self.directions = directions
        self.codes = sorted({language for direction in directions for language in direction})

    def targets(self, source: str) -> list[str]:
        return sorted(to for origin, to in self.directions if origin == source)

    def find(self, wanted: str) -> str:
        """The server's own code for one such as `DE` or `de-AT`."""
        place = find_language(wanted, self.codes)
        if place is None:
            raise ValueError(f"{wanted} is not supported: there are {', '.join(self.codes)}")
        return self.codes[place]

    def find_source(self, wanted: str, target: str) -> str:
        """As `find`, for one that is translated into `target`, or is `target` itself."""
        source = self.find(wanted)
        if target not in (source, *self.targets(source)):
            raise ValueError(f"{target} is not available as a target language from {source}")
        return source


def english_name(language: str) -> str:
    """Or the code, if it is one of the user's own making."""
    return langcodes.get(language).display_name() if langcodes.tag_is_valid(language) else language
