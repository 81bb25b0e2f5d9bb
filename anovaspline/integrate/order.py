"""The order in which to eliminate variables, and what it will cost."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

Step = tuple[int, frozenset[int]]  # A variable, and its neighbours when it is eliminated.


def eliminate(
    sizes: Mapping[int, int],
    scopes: Iterable[Iterable[int]],
    keep: Collection[int] = (),
    limit: float = math.inf,
) -> list[Step]:
    """A greedy order for the variables not in `keep`: least added cells, then smallest clique.

    It stops after the first clique of more than `limit` cells.
    """
    around: dict[int, set[int]] = {v: set() for v in sizes}
    for scope in scopes:
        for a, b in combinations(scope, 2):
            around[a].add(b)
            around[b].add(a)

    def score(v: int) -> tuple[float, int, int]:
        cells = sizes[v] * math.prod(sizes[a] for a in around[v])
        if cells > limit:
            return math.inf, cells, v
        pairs = combinations(around[v], 2)
        return sum(sizes[a] * sizes[b] for a, b in pairs if b not in around[a]), cells, v

    scores = {v: score(v) for v in sizes if v not in keep}
    heap = sorted(scores.values())
    steps: list[Step] = []
    while scores:
        fill, cells, v = best = heapq.heappop(heap)
        if scores.get(v) != best:
            continue
        del scores[v]
        neighbours = around.pop(v)
        steps.append((v, frozenset(neighbours)))
        if cells > limit:
            break
        for a in neighbours:
            around[a] = (around[a] | neighbours) - {a, v}
        changed = neighbours.union(*(around[a] for a in neighbours)) if fill else neighbours
        for a in changed & scores.keys():
            scores[a] = score(a)
            heapq.heappush(heap, scores[a])
    return steps


def cells(sizes: Mapping[int, int], step: Step) -> int:
    """The number of cells in the clique of one step."""
    return sizes[step[0]] * math.prod(sizes[a] for a in step[1])
