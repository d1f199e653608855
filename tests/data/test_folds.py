import collections
import random

import pytest

from plantjax import UserError
from plantjax.data.index import Sample
from plantjax.data.splits import folds


def training(sizes, group=lambda name, i: ""):
    return [
        Sample(f"{name}/{i}", name, group=group(name, i), sha256=f"{name}{i}", split="train")
        for name, size in sizes.items()
        for i in range(size)
    ]


def held(samples, fold, count=5, **options):
    return [s for s in folds.hold_out(samples, fold, count, 0, **options) if s.split == "fold"]


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_a_stratified_partition_of_whole_groups(seed):
    rng = random.Random(seed)
    sizes = {name: rng.randint(60, 300) for name in "abc"}
    given = training(sizes, lambda name, i: rng.choice(["", f"{name}{i // 6}", f"mixed{i}"]))
    parts = [held(given, fold) for fold in range(5)]
    assert sorted(s.file for part in parts for s in part) == sorted(s.file for s in given)
    groups = [group for part in parts for group in {s.group for s in part} if group]
    assert len(groups) == len(set(groups))
    for part in parts:
        counts = collections.Counter(sample.target for sample in part)
        assert counts == pytest.approx({name: size / 5 for name, size in sizes.items()}, abs=1)
    assert set(held(given[::-1], 0)) == set(parts[0])


def test_a_lone_photo_of_its_class_and_what_an_ancestor_saw_stay_in_training():
    given = training({"a": 10, "b": 1})
    scored = {s.file for fold in range(2) for s in held(given, fold, 2, trained={"a/0", "a/1"})}
    assert scored == {f"a/{i}" for i in range(2, 10)}


def test_more_folds_than_groups_are_refused():
    with pytest.raises(UserError, match="form 3 independent groups"):
        held(training({"a": 30}, lambda _, i: str(i % 3)), 4)
