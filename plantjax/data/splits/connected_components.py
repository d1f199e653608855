"""Clusters of photos that are connected by identical content, a shared group or similarity."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import scipy

from plantjax.data.index import Link


def linked_ids(links: Sequence[Collection[Link]]) -> np.ndarray:
    """Each photo's cluster id, int [N]. Photos that share a link are in the same cluster."""
    first_row: dict[Link, int] = {}
    pairs = [(i, first_row.setdefault(link, i)) for i, row in enumerate(links) for link in row]
    return components(np.array(pairs, int).reshape(-1, 2), len(links))


def linked_clusters(links: Sequence[Collection[Link]]) -> list[list[int]]:
    """The indices of the photos in each cluster, given each photo's links."""
    return members(linked_ids(links))


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """The cluster id of each of `count` photos, given the edges `pairs` [P, 2]: int [count]."""
    graph = scipy.sparse.coo_array(
        (np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count)
    )
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def clusters(pairs: np.ndarray, count: int) -> list[list[int]]:
    """The indices in each cluster of `count` photos, given the edges `pairs` [P, 2]."""
    return members(components(pairs, count))


def equal_pairs(keys: Sequence[Hashable]) -> np.ndarray:
    """int [P, 2]: the index of each key's first occurrence, paired with that of each repeat."""
    first_row: dict[Hashable, int] = {}
    pairs = [(j, i) for i, key in enumerate(keys) if (j := first_row.setdefault(key, i)) != i]
    return np.array(pairs, int).reshape(-1, 2)


def members(cluster_ids: np.ndarray) -> list[list[int]]:
    """Cluster ids [N] -> the indices in each cluster, in order of first appearance."""
    clusters: dict[int, list[int]] = {}
    for i, cluster_id in enumerate(cluster_ids.tolist()):
        clusters.setdefault(cluster_id, []).append(i)
    return list(clusters.values())
