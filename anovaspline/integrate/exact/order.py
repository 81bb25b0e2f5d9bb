"""The order in which to eliminate variables, and what it will cost."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

Elimination = tuple[int, frozenset[int]]  # A variable, and its neighbours when it is eliminated.


def eliminate(
    lengths: Mapping[int, int],
    scopes: Iterable[Iterable[int]],
    keep: Collection[int] = (),
    limit: float = math.inf,
) -> list[Elimination]:
    """Return a greedy order in which to eliminate the variables that are not in `keep`.

    Eliminating a variable joins all its neighbours. The next is the one whose new edges have the
    fewest cells (weighted min-fill), and then the one with the smallest clique. The order stops
    after the first clique of more than `limit` cells.
    """
    around: dict[int, set[int]] = {v: set() for v in lengths}
    for scope in scopes:
        for a, b in combinations(scope, 2):
            around[a].add(b)
            around[b].add(a)

    def score(v: int) -> tuple[float, int, int]:
        cells = lengths[v] * math.prod(lengths[a] for a in around[v])
        if cells > limit:
            return math.inf, cells, v
        pairs = combinations(around[v], 2)
        return sum(lengths[a] * lengths[b] for a, b in pairs if b not in around[a]), cells, v

    scores = {v: score(v) for v in lengths if v not in keep}
    heap = sorted(scores.values())
    eliminations: list[Elimination] = []
    while scores:
        fill, cells, v = best = heapq.heappop(heap)
        if scores.get(v) != best:
            continue
        del scores[v]
        neighbours = around.pop(v)
        eliminations.append((v, frozenset(neighbours)))
        if cells > limit:
            break
        for a in neighbours:
            around[a] = (around[a] | neighbours) - {a, v}
        changed = neighbours.union(*(around[a] for a in neighbours)) if fill else neighbours
        for a in changed & scores.keys():
            scores[a] = score(a)
            heapq.heappush(heap, scores[a])
    return eliminations


def cells(lengths: Mapping[int, int], elimination: Elimination) -> int:
    """Return the number of cells in the clique of one elimination."""
    return lengths[elimination[0]] * math.prod(lengths[a] for a in elimination[1])
