"""The order in which to eliminate variables, and what it will cost."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

type Elimination = tuple[
    int, frozenset[int]
]  # A variable, and its neighbours when it is eliminated.


class _Graph:
    """A graph with each variable's *fill*: Σ length(a) · length(b) over its unjoined neighbours.

    Updating the fills edge by edge is several times quicker than finding them afresh.
    """

    def __init__(self, lengths: Mapping[int, int], scopes: Iterable[Iterable[int]]) -> None:
        self.lengths, self.fills = lengths, dict.fromkeys(lengths, 0)
        self.around: dict[int, set[int]] = {v: set() for v in lengths}
        for scope in scopes:
            self.join(scope)

    def _length(self, variables: Iterable[int]) -> int:
        return sum(map(self.lengths.__getitem__, variables))

    def join(self, variables: Iterable[int]) -> set[int]:
        """Join some variables to each other, and return any others whose fills that lowers."""
        around, fills, lengths, lowered = self.around, self.fills, self.lengths, set[int]()
        for a, b in combinations(variables, 2):
            if b not in around[a]:
                common = around[a] & around[b]
                for v in common:
                    fills[v] -= lengths[a] * lengths[b]
                fills[a] += lengths[b] * self._length(around[a] - common)
                fills[b] += lengths[a] * self._length(around[b] - common)
                around[a].add(b)
                around[b].add(a)
                lowered |= common
        return lowered

    def remove(self, v: int) -> set[int]:
        """Eliminate a variable, and return those whose fills or neighbours change."""
        neighbours = self.around[v]
        changed = self.join(neighbours) if self.fills[v] else set()
        for a in neighbours:
            self.around[a].remove(v)
            self.fills[a] -= self.lengths[v] * self._length(self.around[a] - neighbours)
        return changed | neighbours


def eliminate(
    lengths: Mapping[int, int],
    scopes: Iterable[Iterable[int]],
    keep: Collection[int] = (),
    limit: float = math.inf,
) -> list[Elimination]:
    """Return a greedy order in which to eliminate the variables that are not in `keep`.

    Eliminating a variable joins all its neighbours. The next is the one whose new edges have the
    fewest cells (weighted min-fill), and then the one with the smallest clique. A tie goes to the
    variable with most nodes, since its message is smallest. The order stops after the first clique
    of more than `limit` cells.
    """
    graph = _Graph(lengths, scopes)

    def score(v: int) -> tuple[float, int, int, int]:
        cells = math.prod(map(lengths.__getitem__, graph.around[v]), start=lengths[v])
        return math.inf if cells > limit else graph.fills[v], cells, -lengths[v], v

    scores = {v: score(v) for v in lengths if v not in keep}
    heap = sorted(scores.values())
    eliminations: list[Elimination] = []
    while scores:
        _, cells, _, v = best = heapq.heappop(heap)
        if scores.get(v) != best:
            continue
        del scores[v]
        eliminations.append((v, frozenset(graph.around[v])))
        if cells > limit:
            break
        for a in graph.remove(v) & scores.keys():
            scores[a] = score(a)
            heapq.heappush(heap, scores[a])
    return eliminations


def cells(lengths: Mapping[int, int], elimination: Elimination) -> int:
    """Return the number of cells in the clique of one elimination."""
    return lengths[elimination[0]] * math.prod(lengths[a] for a in elimination[1])
