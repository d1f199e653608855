import collections
import dataclasses
import random

import pytest

from plantjax import UserError
from plantjax.data.index import Sample
from plantjax.data.splits import holdout, leaks
from plantjax.data.splits.near_duplicates import NearDuplicates

TENTHS = {"val": 0.1, "test": 0.1}


def samples(sizes, group=lambda name, i: ""):
    return [
        Sample(f"{name}/{i}", name, group=group(name, i), sha256=f"{name}{i}")
        for name, size in sizes.items()
        for i in range(size)
    ]


def counts(assigned):
    return collections.Counter((sample.target, sample.split) for sample in assigned)


def leaked(assigned):
    return sum(bool(sample.leak) for sample in leaks.mark(assigned, NearDuplicates()))


def sides(assigned, tie):
    found = collections.defaultdict(set)
    for sample in assigned:
        found[getattr(sample, tie) or sample.file].add(sample.split)
    return {len(splits) for splits in found.values()}


def test_each_class_gives_its_share_and_rare_ones_still_train():
    found = counts(holdout.assign(samples({"a": 200, "b": 50, "c": 3, "d": 1}), TENTHS, 0))
    table = {name: [found[name, part] for part in ("train", "val", "test")] for name in "abcd"}
    assert table == {"a": [160, 20, 20], "b": [40, 5, 5], "c": [1, 1, 1], "d": [1, 0, 0]}


def test_the_split_follows_the_seed_and_not_the_order():
    given = samples({"a": 40, "b": 40})
    first = holdout.assign(given, TENTHS, 0)
    assert set(holdout.assign(given[::-1], TENTHS, 0)) == set(first)
    assert holdout.assign(given, TENTHS, 1) != first


@pytest.mark.parametrize("seed", range(20))
def test_groups_and_identical_files_stay_on_one_side(seed):
    rng = random.Random(seed)
    sizes = {name: rng.randint(150, 400) for name in "abc"}
    given = samples(sizes, lambda name, i: rng.choice(["", f"{name}{i // 6}", f"mixed{i}"]))
    given += [
        dataclasses.replace(s, file=f"copy/{s.file}", group="") for s in rng.sample(given, 40)
    ]
    assigned = holdout.assign(given, TENTHS, seed)
    assert [sample.file for sample in assigned] == [sample.file for sample in given]
    assert sides(assigned, "group") == sides(assigned, "sha256") == {1}
    assert leaked(assigned) == 0
    for name, size in collections.Counter(sample.target for sample in given).items():
        for part in TENTHS:
            assert counts(assigned)[name, part] == pytest.approx(size / 10, abs=2)


@pytest.mark.parametrize("plots", [3, 4, 5])
def test_a_few_large_groups_still_split(plots):
    assigned = holdout.assign(samples({"a": 60, "b": 60}, lambda _, i: str(i % plots)), TENTHS, 0)
    held = collections.Counter(sample.split for sample in assigned)
    assert held["val"] == held["test"] == 120 // plots
    assert sides(assigned, "group") == {1}


def test_too_few_groups_are_refused():
    with pytest.raises(UserError, match="form 2 independent groups"):
        holdout.assign(samples({"a": 9, "b": 9}, lambda _, i: str(i % 2)), TENTHS, 0)


def test_a_leaky_given_split_is_kept_and_counted_and_not_made_worse():
    given = [dataclasses.replace(s, given_split="train") for s in samples({"a": 10})]
    given += [dataclasses.replace(s, file=f"v/{s.file}", given_split="val") for s in given[:9]]
    assigned = holdout.assign(given, TENTHS, 0)
    assert [sample.split for sample in assigned] == ["train"] * 9 + ["test"] + ["val"] * 9
    assert leaked(assigned) == 9


def test_a_count_per_class_comes_first_and_a_share_is_of_the_rest():
    given = samples({"background": 703, "healthy": 768, "scab": 700})
    found = counts(holdout.assign(given, {"val": 0.15, "test": 0.1}, 0, {"val": 0, "test": 64}))
    assert [found[name, "test"] for name in ("background", "healthy", "scab")] == [64] * 3
    assert [found[name, "val"] for name in ("background", "healthy", "scab")] == [96, 106, 95]
    with pytest.raises(UserError, match="test_per_class=700 would leave scab"):
        holdout.assign(given, TENTHS, 0, {"test": 700})
