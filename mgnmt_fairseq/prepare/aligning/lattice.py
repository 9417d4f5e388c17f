"""The probability that some sentences translate some others, summed over all alignments.

An alignment is a path through a lattice, whose point (i, j) lies before the source's sentence i
and the target's sentence j. A step is a bead (Gale and Church 1993), which pairs a few sentences
of each side, or a gap, which passes over sentences without a counterpart. Only a band around the
likely path is searched, so that time and memory grow in step with the length.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Point: TypeAlias = tuple[int, int]
Places: TypeAlias = NDArray[np.int64]
Scores: TypeAlias = NDArray[np.floating]
# Given some rows and columns, it scores each bead that starts there: [shapes, rows, columns].
Scorer: TypeAlias = Callable[[Places, Places], Scores]

# How many source and target sentences a bead may have, and how common that is before any learning.
SHAPES = {
    (1, 1): 0.75,
    **dict.fromkeys([(1, 2), (2, 1)], 0.08),
    **dict.fromkeys([(2, 2), (1, 3), (3, 1)], 0.012),
    **dict.fromkeys([(2, 3), (3, 2), (1, 4), (4, 1)], 0.0025),
    **dict.fromkeys([(3, 3), (1, 5), (5, 1)], 0.0006),
}
LONGEST = max(map(max, SHAPES))
# Log-probabilities that a passage without a counterpart begins, and that it goes on.
PASSAGE_OPENS, PASSAGE_GOES_ON = -9.0, -0.05

_IMPOSSIBLE = -1e30  # finite, so that the difference of two is a number
_LEAST_PROBABILITY = 0.05
_TILE_ROWS = 32
_MARGIN = 6  # sentences beyond the guide points, on either side
_REACH = 80  # sentences from the line between two guide points that lie far apart
_DOUBTED_POINTS = 2  # so many guide points in a row may be wrong


class Bead(NamedTuple):
    """Some sentences of each side, by their places, and the probability that they correspond."""

    source: range
    target: range
    probability: float

    @property
    def sides(self) -> tuple[range, range]:
        return self.source, self.target


class Tile(NamedTuple):
    """A rectangle of the lattice's points."""

    rows: range
    columns: range


def band(sources: range, targets: range, hints: Iterable[Point]) -> list[Tile]:
    """Tiles around the longest chain of `hints`, which are points that the path may well pass."""
    chain = [(sources.start, targets.start), *_longest_chain(hints), (sources.stop, targets.stop)]
    rows, columns = np.array(chain).T
    tiles = []
    for first in range(sources.start, sources.stop + 1, _TILE_ROWS):
        stop = min(first + _TILE_ROWS, sources.stop + 1)
        before = max(rows.searchsorted(first) - 1 - _DOUBTED_POINTS, 0)
        after = min(rows.searchsorted(stop, "right") + _DOUBTED_POINTS, len(chain) - 1)
        left, right = np.interp([first - _REACH, stop + _REACH], rows, columns)
        low = max(columns[before] - _MARGIN, left - _REACH, targets.start)
        high = min(columns[after] + _MARGIN, right + _REACH, targets.stop)
        tiles.append(Tile(range(first, stop), range(int(low), int(high) + 1)))
    return tiles


def _longest_chain(points: Iterable[Point]) -> list[Point]:
    """The most points that can lie on one path: a longest increasing subsequence."""
    ends: list[Point] = []  # of the best chain of each length
    previous: dict[Point, Point | None] = {}
    for point in sorted(set(points), key=lambda point: (point[0], -point[1])):
        length = bisect_left(ends, point[1], key=lambda end: end[1])
        previous[point] = ends[length - 1] if length else None
        ends[length : length + 1] = [point]
    chain = ends[-1:]
    while chain and (earlier := previous[chain[-1]]):
        chain.append(earlier)
    return chain[::-1]


def likely_beads(
    tiles: Sequence[Tile], scorer: Scorer, skips: Sequence[float]
) -> tuple[list[Bead], float]:
    """The beads that are at all probable, and how much likelier it is that the texts are related.

    This is the forward-backward algorithm. `skips` holds the log-probabilities of passing over one
    sentence of either side. The second result is a log-likelihood ratio, as the beads' scores are.
    """
    by_start, by_end = zip(*(_bead_scores(tile, scorer) for tile in tiles), strict=True)
    left, right = tiles[0].columns.start, tiles[-1].columns.stop
    offsets = [tile.columns.start - left for tile in tiles]
    forward = list(_sweep(offsets, by_end, right - left, skips))
    # The backward pass is a forward pass through both texts from their ends.
    offsets = [right - tile.columns.stop for tile in reversed(tiles)]
    mirrored = [scores[:, ::-1, ::-1] for scores in reversed(by_start)]
    backward = list(_sweep(offsets, mirrored, right - left, skips))[::-1]

    total, beads = forward[-1][-1, -1], []
    for tile, scores, before, after in zip(tiles, by_start, forward, backward, strict=True):
        before, after = before[LONGEST:, LONGEST:] - total, after[::-1, ::-1]
        height, width = before.shape
        for (a, b), of_shape in zip(SHAPES, scores, strict=True):
            logs = before + of_shape + after[a : a + height, b : b + width]
            for row, column in np.argwhere(logs > math.log(_LEAST_PROBABILITY)).tolist():
                i, j, probability = (
                    tile.rows[row],
                    tile.columns[column],
                    math.exp(logs[row, column]),
                )
                beads.append(Bead(range(i, i + a), range(j, j + b), probability))
    length = max(tiles[-1].rows.stop - tiles[0].rows.start, right - left)
    return sorted(beads, key=lambda bead: bead.source.start), total - PASSAGE_GOES_ON * length


def _bead_scores(tile: Tile, scorer: Scorer) -> tuple[Scores, Scores]:
    """The scores of the beads that start at the tile's points, and of those that end there."""
    scores = scorer(*(np.arange(each.start - LONGEST, each.stop) for each in tile))
    scores = scores.astype(np.float32)
    shifted = [
        of_shape[LONGEST - a : -a, LONGEST - b : -b]
        for of_shape, (a, b) in zip(scores, SHAPES, strict=True)
    ]
    return scores[:, LONGEST:, LONGEST:], np.stack(shifted)


def _sweep(
    offsets: Sequence[int], tiles: Sequence[Scores], columns: int, skips: Sequence[float]
) -> Iterator[Scores]:
    """For each tile, the log-probability of all paths from the first point to each of its points.

    A tile is given by its first column and by the scores of the beads that end in it. The result
    has a rim of `LONGEST` points above and to the left, where those beads may start.
    """
    # The planes hold all paths, and those within a passage of the source alone or of both sides.
    last_rows = np.full((3, LONGEST, LONGEST + columns), _IMPOSSIBLE)
    for number, (offset, scores) in enumerate(zip(offsets, tiles, strict=True)):
        _, height, width = scores.shape
        window = slice(offset, offset + LONGEST + width)
        planes = np.full((3, LONGEST + height, LONGEST + width), _IMPOSSIBLE)
        planes[:, :LONGEST] = last_rows[:, :, window]
        paths, places = planes[0], np.arange(LONGEST, LONGEST + width)
        origins = np.array([places - a * paths.shape[1] - b for a, b in SHAPES])
        steps = np.empty((3 + len(SHAPES), width))  # each way to reach a row from those above it
        for row in range(LONGEST, LONGEST + height):
            passages = np.logaddexp(
                planes[1:, row - 1] + PASSAGE_GOES_ON, paths[row - 1] + PASSAGE_OPENS
            )
            steps[:2] = passages[0, LONGEST:], passages[1, LONGEST - 1 : -1]
            planes[1:, row, LONGEST:] = steps[:2]
            steps[2] = paths[row - 1, LONGEST:] + skips[0]
            steps[3:] = paths.take(origins + row * paths.shape[1]) + scores[:, row - LONGEST]
            peak = steps.max(0)
            reached = peak + np.log(np.exp(steps - peak, dtype=np.float32).sum(0))
            if (number, row) == (0, LONGEST):
                reached[0] = 0.0
            paths[row, LONGEST:] = _with_gaps_in_target(reached, skips[1])
        last_rows[:, :, window] = planes[:, -LONGEST:]
        yield paths.copy()


def _with_gaps_in_target(reached: Scores, skip: float) -> Scores:
    """Add the paths that go on along a row, over single sentences of the target or a passage."""
    paths = reached.copy()
    for opens, goes_on in ((skip, skip), (PASSAGE_OPENS, PASSAGE_GOES_ON)):
        slope = goes_on * np.arange(len(reached) - 1)
        passed = np.logaddexp.accumulate(reached[:-1] - slope) + slope + opens
        np.logaddexp(paths[1:], passed, out=paths[1:])
    return paths
