"""What a step asks of the card and of the other processes. A wait for the host would raise."""

import json
import sys

import pytest
import torch

from tests.support import ROOT, run

CASES = [
    [1, {"data": "fashion-mnist", "model": "lenet-bn"}],
    [1, {"data": "coil20", "model": "cnn4", "precision": "fp16", "trivial_augment": 1, "mixup": 1}],
    [8, {"data": "coil20", "model": "resnet50"}],
]


@pytest.mark.skipif(not torch.version.cuda, reason="needs torch's CUDA build, but no card")
def test_no_wait_few_operations_and_no_collective_but_the_gradients():
    command = sys.executable, "-m", "tests.training.fake_card", json.dumps(CASES)
    lenet, half, resnet = json.loads(run(*command, cwd=ROOT).splitlines()[-1])
    assert 80 < sum(lenet["operations"].values()) <= 120
    assert half["operations"]["aten::_amp_update_scale_"] == 1
    assert [name for name in resnet["operations"] if "c10d" in name] == ["c10d::allreduce_"]
    assert resnet["reduced"] == resnet["parameters"]
    assert resnet["operations"]["aten::convolution_backward"] == 53
