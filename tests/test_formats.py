"""Run folders of format 1, which every later version must open and predict the same from.

They were trained on generated images, and are complete but for report.html. Never write them anew.
"""

import pickle
import shutil

import pytest
from support import FORMAT_1, contents, read_json, run_cli

import plantjax
from plantjax import checkpoints, storage

EXPECTED = read_json(FORMAT_1 / "expected.json")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_of_the_first_format_predicts_the_same(name):
    before, run = contents(FORMAT_1), plantjax.load(FORMAT_1 / name)
    for row, expected in zip(run.predict(FORMAT_1 / "photos"), EXPECTED[name], strict=True):
        for key, value in expected.items():
            assert row[key] == (value if key == "label" else pytest.approx(value, rel=1e-3))
    assert checkpoints.read_weights(checkpoints.latest(run.folder.checkpoints))
    assert contents(FORMAT_1) == before


@pytest.mark.parametrize("name", EXPECTED)
def test_its_scores_can_be_compared(name, tmp_path, capsys):
    run_cli("compare", FORMAT_1 / name, shutil.copytree(FORMAT_1 / name, tmp_path / "copy"))
    score = next(iter(read_json(FORMAT_1 / name / "result.json")["val"].values()))
    assert f"{score:.4f}" in capsys.readouterr().out


def test_using_a_run_executes_nothing_from_it(tmp_path, monkeypatch):
    run, mark = shutil.copytree(FORMAT_1 / "count", tmp_path / "run"), tmp_path / "ran"

    class Marking:
        def __reduce__(self):
            return mark.touch, ()

    for folder in (run, *run.glob("checkpoints/*")):
        for name in ("config.py", "__init__.py", "sitecustomize.py"):
            (folder / name).write_text(f"open({str(mark)!r}, 'w')")
        (folder / "weights.pkl").write_bytes(pickle.dumps(Marking()))
    manifest = read_json(run / "config.json")
    manifest["config"]["model"] |= dict.fromkeys(
        ("segmenter", "pretrained"), str(run / "config.py")
    )
    storage.write_json(run / "config.json", manifest)
    monkeypatch.chdir(run)
    assert plantjax.load(run).predict(FORMAT_1 / "photos")[0]["count"] == 12

    manifest["config"]["data"]["path"] = "tfds:huggingface:someone/with_code"
    storage.write_json(run / "config.json", manifest)
    with pytest.raises(plantjax.UserError, match="TFDS's own"):
        plantjax.load(run).evaluate()
    assert not mark.exists()
