"""The benchmark's bookkeeping. Nothing here is timed."""

import collections
import math
import sys

import pytest

import jobs
import scaling
import subsets
import summary
from cases import MODES, Case, Mode


def test_subsets_repeat_the_photos_with_the_classes_in_turn(leaves, tmp_path):
    subsets.make(leaves, tmp_path, {"train": 200, "val": 4})
    links = list(tmp_path.glob("train/*/*"))
    assert set(collections.Counter(link.parent.name for link in links).values()) == {50}
    assert all(link.resolve().parent.name == link.parent.name for link in links)
    assert not {link.resolve() for link in links} & {v.resolve() for v in tmp_path.glob("val/*/*")}


def test_ratios_are_of_medians_and_leave_out_first_epochs():
    results = {
        "alexnet-32/cold/ours": {"epochs": [1, 90, 100, 140], "wall_seconds": 10},
        "alexnet-32/cold/peer": {"epochs": [1, 50], "wall_seconds": 30},
        "alexnet-32/step/peer": {"error": "no torch"},
    }
    text = summary.text(MODES["cpu"], results)
    assert "| whole epochs, images/s | 100.0 (90.0 to 140.0) | 50.0 | 2.00 |" in text
    assert "| whole command, cold, s | 10.0 | 30.0 | 3.00 |" in text
    assert summary.failures(results) == ["alexnet-32/step/peer: no torch"]


def test_collective_bytes_are_read_from_the_program():
    program = "%a = (f32[3,4]{1,0}, bf16[5]{0}) all-reduce(%x, %y)\n%b = f32[] all-reduce(%z)"
    assert scaling.all_reduces(program) == [58, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_our_side_of_a_job_runs(leaves, tmp_path):
    cases = {"demo-8": Case("demo", 8, 16)}
    mode = Mode("cpu", cases, {}, 8, None, 0.01, 8, on_gpu_path=False, minutes=1)
    job = jobs.Jobs(mode, leaves, tmp_path, sys.executable, math.inf, {}).in_order()
    result = job["demo-8/step/ours"]()
    assert result["parameters"] == 60_948
    assert len(result["rates"]) == 5
