"""Our Muon beside timm's, whose checkpoints it goes on from."""

import copy

import pytest
import timm.optim
import torch
from torch import nn

from netlib.config.settings import Settings
from netlib.training import muon
from netlib.training.optimizers import make_optimizer

CPU = torch.device("cpu")


def network():
    torch.manual_seed(0)
    convs = nn.Conv2d(3, 40, 3), nn.Conv2d(40, 40, 3, groups=40), nn.Conv2d(40, 8, 1)
    dense = nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 32), nn.Linear(32, 2)
    return nn.Sequential(*convs, nn.Flatten(), *dense).to(memory_format=torch.channels_last)


def learn(model, optimizer, seeds, scaler=None):
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    for seed in seeds:
        images = torch.randn(64, 3, 6, 6, generator=torch.Generator().manual_seed(seed))
        scaler.scale(model(images).sub(images[:, :2, 0, 0]).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def ours_for(model):
    groups = [{"params": list(model.parameters()), "weight_decay": 0.5}]
    return muon.Muon(groups, 0.01, 0.8, torch.float32)


def test_it_goes_on_from_timm_s_state_with_timm_s_steps(monkeypatch):
    in_fp32 = lambda *args, **options: exact(*args, **options, dtype=torch.float32)  # noqa: E731
    exact = timm.optim.muon.zeropower_via_newtonschulz
    monkeypatch.setattr(timm.optim.muon, "zeropower_via_newtonschulz", in_fp32)
    theirs = network()
    reference = timm.optim.Muon(theirs.parameters(), 0.01, 0.5, 0.8, nesterov=True)
    learn(theirs, reference, range(2))
    ours = copy.deepcopy(theirs)
    optimizer = ours_for(ours)
    state = copy.deepcopy(reference.state_dict()["state"])
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    learn(theirs, reference, range(2, 5))
    learn(ours, optimizer, range(2, 5))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-4)


def test_padding_into_one_stack_changes_nothing():
    updates = [torch.randn(shape) for shape in ((6, 2, 3, 3), (30, 8), (12, 12))]
    shapes, alone = dict(enumerate(u.shape for u in updates)), [u.clone() for u in updates]
    muon._Stack(shapes, CPU, torch.float32).make_orthogonal(updates)
    for place, shape in shapes.items():
        muon._Stack({place: shape}, CPU, torch.float32).make_orthogonal(alone)
    torch.testing.assert_close(updates, alone, rtol=0, atol=1e-4)
    assert torch.linalg.svdvals(updates[1]).tolist() == pytest.approx([1] * 8, abs=0.05)


def test_an_overflowing_step_leaves_no_trace():
    plain, scaled = network(), network()
    learn(plain, ours_for(plain), [0, 2])
    optimizer = ours_for(scaled)
    for seed, scale in ((1, torch.inf), (0, 1024.0), (1, torch.inf), (2, 4.0)):
        learn(scaled, optimizer, [seed], torch.amp.GradScaler("cpu", scale))
    torch.testing.assert_close(scaled.state_dict(), plain.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("native", "expected"), [("fp32", "float"), ("bf16", "c10::BFloat16")])
def test_bf16_is_used_only_where_it_is_native(native, expected, monkeypatch):
    monkeypatch.setattr("netlib.training.optimizers.native_precision", lambda device: native)
    layer = nn.Linear(8, 8)
    optimizer = make_optimizer(layer, Settings(optimizer="muon"), CPU)
    layer(torch.rand(4, 8)).sum().backward()
    with torch.profiler.profile(record_shapes=True) as recorded:
        optimizer.step()
    products = [event for event in recorded.events() if event.name == "aten::baddbmm"]
    assert {event.input_dtypes[0] for event in products} == {expected}
