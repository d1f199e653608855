"""The whole training step, with the CPU's kernels, against PyTorch's stored losses."""

import json

import loss_reference
import numpy as np
import pytest

import replay


@pytest.mark.parametrize("config", loss_reference.CASES)
def test_twenty_steps_follow_pytorchs_losses(config, leaves):
    losses = [loss for loss, _ in replay.steps(*loss_reference.case(config, leaves))]
    expected = json.loads(loss_reference.STORED.read_text())[config]
    np.testing.assert_allclose(losses[:3], expected[:3], rtol=1e-5)
    # Once rounding has moved a ReLU across its kink, the two runs drift apart.
    np.testing.assert_allclose(losses, expected, rtol=2e-3)
