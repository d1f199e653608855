"""No command replaces a file that the user has edited."""

import json
import os
import shutil

import pytest
from support import read_csv, refusal, run_cli, run_tiny, write_photos

from plantjax import UserError
from plantjax.core import outputs


@pytest.mark.parametrize(
    ("command", "out", "edited"),
    [
        (["predict", "--split=val"], "p.csv", "p.csv"),
        (["predict", "--split=val", "--submission"], "s.csv", "s.csv"),
        (["evaluate"], "e.json", "e.json"),
        (["explain", "--split=val"], "maps", "maps/explanations.csv"),
    ],
)
def test_an_output_is_replaced_until_it_is_edited(finished, tmp_path, capsys, command, out, edited):
    command = [command[0], finished, *command[1:], "--out", tmp_path / out]
    run_cli(*command)
    run_cli(*command)
    corrected = (tmp_path / edited).read_text().replace("0.", "1.", 1)
    (tmp_path / edited).write_text(corrected)
    assert "perhaps your edits" in refusal(capsys, command)
    assert (tmp_path / edited).read_text() == corrected


def write(output, text):
    with output.writing() as path:
        path.write_text(text)


def test_an_edit_made_while_a_job_runs_is_kept(tmp_path):
    write(outputs.claim_file(tmp_path / "p.csv"), "first")
    output = outputs.claim_file(tmp_path / "p.csv")
    output.path.write_text("corrected")
    with pytest.raises(UserError, match="perhaps your edits"):
        write(output, "second")
    assert {path.name for path in tmp_path.iterdir()} == {".plantjax.json", "p.csv"}
    assert output.path.read_text() == "corrected"


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="a pipe or a device"):
        outputs.claim_file(tmp_path / "pipe")


def test_jobs_that_overlap_or_die_leave_a_true_record(tmp_path):
    names = ['a "1".csv', "ü/b.csv", "c.csv"]
    first, second, _ = (outputs.claim(tmp_path, [name])[0] for name in names)
    write(second, "b")
    write(first, "a")
    assert len(outputs.claim(tmp_path, names)) == 3
    (tmp_path / "c.csv").write_text("the user's, after the third job died")
    with pytest.raises(UserError, match=r"c\.csv exists and holds something else"):
        outputs.claim(tmp_path, names)


def test_the_record_of_the_first_release_still_counts(tmp_path):
    write(outputs.claim_file(tmp_path / "a.png"), "a")
    record = tmp_path / ".plantjax.json"
    record.write_text(json.dumps(json.loads(record.read_text()), indent=2) + "\n")
    write(outputs.claim_file(tmp_path / "a.png"), "b")
    assert outputs.claim_file(tmp_path / "a.png").path.read_text() == "b"


@pytest.mark.parametrize(("given", "inner"), [("labels.csv", ""), (".", "images/")])
def test_a_table_in_the_current_folder_may_have_runs_and_pictures_beside_it(
    tmp_path, monkeypatch, capsys, given, inner
):
    names = [f"{inner}{i}.png" for i in range(24)]
    monkeypatch.chdir(write_photos(tmp_path, names))
    rows = "".join(f"{name},{'ab'[i % 2]}\n" for i, name in enumerate(names))
    (tmp_path / "labels.csv").write_text("file,label\n" + rows)
    result = run_tiny(given, "runs/first", {"train.epochs": 1})
    run_cli("explain", "runs/first", "--split=test", "--out", "maps")
    assert len(read_csv(tmp_path / "maps/explanations.csv")) == result["images"]["test"]
    assert run_tiny(given, "runs/first", {"train.epochs": 1}) == result
    if inner:
        shutil.rmtree("maps")
        explain = ["explain", "runs/first", "--split=test", "--out", "images/maps"]
        assert "taken for your data" in refusal(capsys, explain)
