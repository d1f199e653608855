"""Stratified group k-fold of the training photos, which also keeps near-duplicates together."""

import collections
import dataclasses
from collections.abc import Collection, Iterator, Sequence

from plantjax.core.errors import UserError
from plantjax.data.index import FOLD, Sample
from plantjax.data.splits import connected_components, holdout


def hold_out(
    samples: Sequence[Sample], fold: int, folds: int, seed: int, trained: Collection[str] = ()
) -> list[Sample]:
    """Moves one fold out of training. Files that an earlier run `trained` on stay there."""
    if folds < 2 or fold >= folds:
        raise UserError(
            f"data.folds={folds} and data.fold={fold} do not fit together: use at least 2 folds, "
            "and number them from 0."
        )
    rows = [i for i, sample in enumerate(samples) if sample.split == "train"]
    clusters = [
        [rows[i] for i in cluster]
        for cluster in connected_components.linked_clusters([samples[i].links for i in rows])
    ]
    clusters.sort(key=lambda cluster: (-len(cluster), holdout.shuffle_key(seed, samples, cluster)))
    class_counts = [collections.Counter(samples[i].target for i in cluster) for cluster in clusters]
    assignments = list(zip(clusters, class_counts, _assign_folds(class_counts, folds), strict=True))

    # A class that falls entirely in this fold keeps one cluster to train on.
    train_classes = {name for _, counts, k in assignments if k != fold for name in counts}
    held_out: set[int] = set()
    for cluster, counts, k in assignments:
        is_unseen = all(samples[i].file not in trained for i in cluster)
        if k == fold and is_unseen and counts.keys() <= train_classes:
            held_out.update(cluster)
        train_classes.update(counts)
    if not held_out:
        raise UserError(
            f"Fold {fold} of {folds} would be empty: the training photos form {len(clusters):,} "
            "independent groups"
            + (f", and an earlier run has trained on {len(trained):,} photos" if trained else "")
            + ". Use fewer folds."
        )
    return [
        dataclasses.replace(s, split=FOLD) if i in held_out else s for i, s in enumerate(samples)
    ]


def _assign_folds(class_counts: Sequence[collections.Counter[str]], folds: int) -> Iterator[int]:
    """Gives each cluster the fold with the fewest photos of its classes, or if tied, of all."""
    fold_counts = [collections.Counter[str]() for _ in range(folds)]
    sizes = [0] * folds
    for counts in class_counts:
        overlaps = [sum(n * in_fold[name] for name, n in counts.items()) for in_fold in fold_counts]
        *_, fold = min(zip(overlaps, sizes, range(folds), strict=True))
        fold_counts[fold].update(counts)
        sizes[fold] += counts.total()
        yield fold
