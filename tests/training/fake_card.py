"""The real recipe, batches and step on CUDA tensors without a card, and what the step dispatches.

python -m tests.training.fake_card JSON     a list of [processes, options]; prints a list of counts

It changes torch for good, so it needs a process of its own. A fake tensor has no values: reading
one back to the host raises.
"""

import contextlib
import json
import sys
from collections import Counter
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
import torch.distributed as dist
from accelerate import DistributedType, PartialState
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

from netlib.config.recipes import Device, augmentation_of, resolve
from netlib.data.batches import TrainingBatches
from netlib.data.feed import Feed
from netlib.data.order import Order
from netlib.data.outline import Outline
from netlib.models.registry import build
from netlib.models.spec import Spec
from netlib.tasks.single_label import SingleLabel
from netlib.training import learner as learning

CARD, CLASSES, WARM_STEPS = torch.device("cuda:0"), tuple("abcdefghij"), 2
META = torch.device("meta")
DATA = {"fashion-mnist": Outline(60_000, 28, 1), "coil20": Outline(1440, 128, 1)}


class Faked(FakeTensorMode):
    avoid_device_init, in_backward = True, False

    def dispatch(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._to_copy.default and not isinstance(args[0], FakeTensor):
            args = [self.from_tensor(args[0], static_shapes=True)]  # or it would copy for real
        kwargs = dict(kwargs or {})
        if self.in_backward and function is torch.ops.prim.device.default:
            return META  # of a card, autograd would want streams
        if self.in_backward and kwargs.get("device") == META:
            kwargs["device"] = CARD
        return super().dispatch(function, types, args, kwargs)

    def backward(self, loss):
        self.in_backward = True
        torch.autograd.backward(loss)
        self.in_backward = False

    def may_turn_const(self, tensor):
        return False


class Counted(TorchDispatchMode):
    """Views and bare allocations are left out, since they start no kernel."""

    def __init__(self):
        super().__init__()
        self.operations, self.reduced = Counter(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, result = function.name(), function(*args, **kwargs or {})
        if name.startswith(("aten", "c10d")) and not function.is_view and "empty" not in name:
            self.operations[name] += 1
        if name == "c10d::allreduce_":
            self.reduced += sum(tensor.numel() for tensor in args[0])
        if name == "aten::_to_copy" and args[0].is_cuda and not result.is_cuda:
            raise AssertionError("a copy to the host")
        return result


def stand_in_for_the_driver():
    # With another accelerator in name, autograd does not ask the driver about streams.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("absent")
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    answers = {
        "is_available": True,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "_lazy_init": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.default_generators = [torch.Generator()]
    torch.nn.parallel.distributed._verify_param_shape_across_processes = MagicMock()
    torch.nn.parallel.distributed._sync_module_states = MagicMock()
    torch.Tensor.pin_memory = lambda tensor: tensor
    learning.Replayed = {learning.Batch: lambda device: None}  # count the step, not its replay


def counts(processes, options):
    outline = DATA[options["data"]]
    settings = resolve(options, outline, Device(True, "bf16", processes))
    size, rows = settings.image_size, np.arange(settings.batch_size)
    model = build(Spec(settings.model, CLASSES, size, outline.channels))
    objective = learning.Objective(model, SingleLabel(CLASSES), torch.ones(10), 0.1)
    PartialState._reset_state()
    PartialState(cpu=True)
    PartialState._shared_state |= {"device": CARD, "num_processes": processes}
    if processes > 1:
        dist.init_process_group("fake", rank=0, world_size=processes, store=FakeStore())
        PartialState._shared_state["distributed_type"] = DistributedType.MULTI_GPU
    with Faked(allow_non_fake_inputs=True) as mode:
        FakeTensor.backward = lambda loss: mode.backward(loss)
        job = SimpleNamespace(device=CARD, rank=0, world_size=processes)
        for layer in objective.to(CARD).modules():
            layer.to = lambda *_, layer=layer: layer  # a fake parameter cannot be moved twice
        learner = learning.Learner(objective, settings, job)
        if processes > 1:
            learner._objective.register_comm_hook(None, _reduced)
            learner._objective.reducer = _Untimed(learner._objective.reducer)
            learner._objective.logger = MagicMock()
        feed = Feed(np.zeros((len(rows), size, size, outline.channels), np.uint8), CARD, True)
        order, augmentation = Order(rows, len(rows), 0), augmentation_of(settings)
        batches = TrainingBatches(feed, rows % 10, order, augmentation, size, 0, 0, processes)
        for step in range(WARM_STEPS + 1):
            with Counted() as counted:
                learner.step(batches.at(step), step, 0.1)
    if processes > 1:
        dist.destroy_process_group()
    return vars(counted) | {"parameters": model.parameter_count}


def _reduced(state, bucket):
    """As DDP's own, which would wait for a result that the fake group never gives."""
    dist.all_reduce(bucket.buffer())
    done = torch.futures.Future()
    done.set_result(bucket.buffer())
    return done


class _Untimed:
    """DDP's reducer, less its timing with the driver's events and its one regrouping."""

    def __init__(self, reducer):
        self._reducer = reducer
        for _ in range(11):  # it times its first ten passes
            with contextlib.suppress(RuntimeError):
                reducer.prepare_for_forward()

    def _rebuild_buckets(self):
        return False

    def __getattr__(self, name):
        return getattr(self._reducer, name)


if __name__ == "__main__":
    stand_in_for_the_driver()
    found = [counts(*case) for case in json.loads(sys.argv[1])]
    print(
        json.dumps(
            [{key: one[key] for key in ("operations", "reduced", "parameters")} for one in found]
        )
    )
