"""A damaged checkpoint is refused with a message, and is never read as something else."""

import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from support import FORMAT_1, contents, refusal, tiny_arguments

from plantjax import UserError
from plantjax.runs import checkpoints

DAMAGE = {
    "emptied": lambda _: b"",
    "halved": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "flipped": lambda c: c[: len(c) // 2] + bytes([c[len(c) // 2] ^ 1]) + c[len(c) // 2 + 1 :],
    "removed": None,
}
RECORD = {"epochs": [{"epoch": 1, "loss": 0.25}] * 30}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_file_is_refused_unless_the_file_is_never_read(tmp_path, damage, caplog):
    state = {"kernel": jnp.arange(1, 4001.0), "half": jnp.ones(3, "bfloat16"), "step": jnp.int32(7)}
    with checkpoints.Writer(tmp_path) as writer:
        writer.save(7, state, RECORD, [])
    messages = {}
    for path, content in contents(tmp_path).items():
        path.write_bytes(DAMAGE[damage](content)) if DAMAGE[damage] else path.unlink()
        try:
            read = checkpoints.read_latest(tmp_path, state)
        except UserError as error:
            messages[path] = str(error)
        else:
            np.testing.assert_equal(read, ({k: np.asarray(v) for k, v in state.items()}, RECORD))
        path.write_bytes(content)
    largest = max(contents(tmp_path), key=lambda path: path.stat().st_size)
    assert messages.keys() >= {largest, checkpoints.latest(tmp_path) / "_CHECKPOINT_METADATA"}
    assert all("missing or damaged; restore it" in message for message in messages.values())
    assert not caplog.records


def test_the_time_budget_holds_for_the_first_save_too(tmp_path):
    with checkpoints.Writer(tmp_path) as small, checkpoints.Writer(tmp_path, 10**10) as large:
        assert (small.is_due(0), large.is_due(0)) == (True, False)


def test_a_record_that_json_changes_is_not_taken_for_damage(tmp_path):
    with checkpoints.Writer(tmp_path) as writer:
        writer.save(1, [jnp.ones(1)], {"by_epoch": {2: (1,), 10: (2,)}}, [])
    assert checkpoints.read_latest(tmp_path, [jnp.ones(1)])[1] == {
        "by_epoch": {"2": [1], "10": [2]}
    }


def test_a_checkpoint_without_a_checksum_is_refused_when_its_record_is_cut(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "classify/checkpoints", tmp_path / "checkpoints")
    latest = checkpoints.latest(folder)
    assert checkpoints.read_weights(latest)
    (latest / "_CHECKPOINT_METADATA").write_text('{"item_handlers": ')
    with pytest.raises(UserError, match="missing or damaged"):
        checkpoints.read_weights(latest)


def test_resuming_from_a_cut_record_is_a_message(leaves, finished, tmp_path, capsys):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "result.json").unlink()
    (checkpoints.latest(run / "checkpoints") / "_CHECKPOINT_METADATA").write_text("")
    assert "missing or damaged" in refusal(capsys, tiny_arguments(leaves, run))
