import numpy as np
import pytest
from support import NO_AUGMENTATION, run_tiny

import plantjax
from plantjax.runs.inference import Inference

HEAD_ONLY = NO_AUGMENTATION | {"model.freeze": "backbone", "data.test_views": "centre"}
SOLVED = {"model.pooling": "moments", "train.solve_head": True, "train.epochs": 1}


@pytest.mark.parametrize(
    ("settings", "through_backbone"),
    [
        (HEAD_ONLY, ["test"]),
        (SOLVED, ["test"]),
        (HEAD_ONLY | {"train.precision": "bfloat16"}, ["val", "test"]),  # Prediction's is float32.
    ],
)
def test_validation_scores_are_those_of_the_whole_model(
    leaves, finished, tmp_path, monkeypatch, empty_cache, settings, through_backbone
):
    splits, outputs = [], Inference.outputs

    def noting_splits(self, photos, split="test", **options):
        splits.extend([split] * bool(photos))
        return outputs(self, photos, split, **options)

    monkeypatch.setattr(Inference, "outputs", noting_splits)
    result = run_tiny(leaves, tmp_path / "run", settings | {"model.pretrained": finished})
    assert splits == through_backbone
    cached = [np.load(path).dtype for path in empty_cache.glob("decoded/*/*.npy")]
    assert cached.count(np.float32) == 2  # The features of train and of val, each computed once.
    assert plantjax.load(tmp_path / "run").evaluate(split="val") == pytest.approx(
        result["val"], abs=1e-4
    )
