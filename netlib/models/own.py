"""The user's own network: finding its function, and trying what it makes before any training."""

import contextlib
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial, wraps

import torch
from torch import Tensor, nn

from netlib.base.errors import UserError, counted
from netlib.base.files import digest
from netlib.models.classifier import copy_of
from netlib.models.cpu.layers import use_cpu_layers
from netlib.models.spec import Body, Spec

NetworkFunction = Callable[..., nn.Module]  # of num_classes and in_chans


def is_own(name: str) -> bool:
    return ":" in name and not name.startswith("timm/")


def name_of(function: object) -> str:
    if isinstance(function, nn.Module) or not callable(function):
        raise UserError(
            "model takes a name, or a function that makes a fresh network each time, as in "
            f"def net(num_classes, in_chans): ..., and not a {type(function).__name__}."
        )
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return f"{function.__module__}:{name}"


def find_function(model: str | NetworkFunction) -> NetworkFunction:
    """Only for what the user names. A name that comes out of a file must never get here."""
    if not isinstance(model, str):
        name_of(model)
        return model
    if not re.fullmatch(r"[\w.]+(?<!\.py):[\w.]+", model):
        raise UserError(
            f"--model {model} is not of the form package.module:function. For def net in "
            "nets/small.py below the working folder, write nets.small:net."
        )
    with _in_working_folder(), _explained(f"Cannot import {model}"):
        found = pkgutil.resolve_name(model)
    name_of(found)

    @wraps(found, updated=())
    def function(**shape: int) -> nn.Module:
        with _in_working_folder():
            return found(**shape)

    return function


def own_body(spec: Spec, function: NetworkFunction) -> Body:
    with _explained(f"{spec.name}(num_classes=..., in_chans=...) failed"):
        network = function(num_classes=len(spec.classes), in_chans=spec.channels)
    if not isinstance(network, nn.Module):
        raise UserError(f"{spec.name} returns a {type(network).__name__}, not an nn.Module.")
    shape = (spec.channels, spec.image_size, spec.image_size)
    images = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    # The first also gives lazy layers their weights. One image alone catches a bare squeeze().
    for count, training in ((2, False), (1, False), (3, True)):
        batch = " x ".join(map(str, (count, *shape)))
        failure = f"{spec.name} fails on a batch of {batch} (--image-size sets the size)"
        with _explained(failure), torch.no_grad():
            trial = copy_of(network) if training else network.cpu()
            output = trial.train(training)(images[:count])
        _check_logits(output, count, spec)
    if not all(isinstance(value, Tensor) for value in network.state_dict().values()):
        raise UserError(f"{spec.name} has state that is not a tensor, and netlib pickles nothing.")
    return Body(network, nn.Identity(), 0, _takes_channels_last(network, images))


def structure_of(network: nn.Module) -> str:
    """Changes with the layers, their settings and their shapes."""
    shapes = [(name, tuple(tensor.shape)) for name, tensor in network.state_dict().items()]
    layers = [(type(layer).__name__, layer.extra_repr()) for layer in network.modules()]
    return digest(shapes, re.sub(r" at 0x\w+", "", str(layers)))


def _check_logits(output: object, count: int, spec: Spec) -> None:
    wanted = (count, len(spec.classes))
    found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
    if not isinstance(output, Tensor) or found != wanted:
        images = counted(count, "image")
        raise UserError(
            f"For {images}, {spec.name} must give logits of shape {wanted}, not {found}."
        )
    if (output >= 0).all() and torch.allclose(output.float().sum(1), torch.ones(count)):
        raise UserError(f"{spec.name} gives probabilities. Leave out its last softmax.")


def _takes_channels_last(network: nn.Module, images: Tensor) -> bool:
    """Many networks flatten with `view`, which cannot."""
    try:
        trial = copy_of(network).to(memory_format=torch.channels_last)
        use_cpu_layers(trial)
        with torch.no_grad():
            for training in (True, False):
                trial.train(training)(images.to(memory_format=torch.channels_last))
    except (RuntimeError, ValueError):
        return False
    return True


@contextlib.contextmanager
def _in_working_folder() -> Iterator[None]:
    """As for `python -m`. An installed command does not look there by itself."""
    folder = os.getcwd()
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    """One line for an error in the user's code, with the place where it arose."""
    try:
        yield
    except Exception as error:
        foreign = (os.path.dirname(torch.__file__), os.path.dirname(os.__file__), __file__, "<")
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(foreign)]
        place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{what}: {type(error).__name__}: {cause}{place}") from error
