"""Which photos hang together, through their content, their groups or their similarity."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph

from plantjax.data.index import Link


def numbered(links: Sequence[Collection[Link]]) -> np.ndarray:
    """From each photo's links, the number of its unit: int [N], from 0."""
    first: dict[Link, int] = {}
    pairs = [(i, first.setdefault(link, i)) for i, own in enumerate(links) for link in own]
    return components(np.array(pairs, int).reshape(-1, 2), len(links))


def units(links: Sequence[Collection[Link]]) -> list[list[int]]:
    """From each photo's links, the positions of those that they hold together."""
    return members(numbered(links))


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` photos, which `pairs` [P, 2] share: int [N]."""
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def members(numbers: np.ndarray) -> list[list[int]]:
    found: dict[int, list[int]] = {}
    for i, number in enumerate(numbers.tolist()):
        found.setdefault(number, []).append(i)
    return list(found.values())
