"""CUDA graphs: a step's hundreds of kernels, recorded once and then launched by a single call.

Issuing the kernels from Python takes several times as long as running them, for all but large
networks on large images. Unlike compiling, recording costs only about one step.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

# A graph holds on to its memory, so a step of another shape needs as much again.
MOST_MEMORY_SHARE = 0.3


class Replayed[Arguments]:
    """Calls a function, or a recording of it for arguments of a shape that it has seen before.

    It must be the same function each time, and do the same whatever the tensors hold.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen: set[object] = set()
        self._recordable: bool | None = None
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def call(self, function: Callable[[Arguments], None], arguments: Arguments) -> None:
        leaves, structure = pytree.tree_flatten(arguments)
        key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self._seen or self._recordable is False:
            function(arguments)  # which makes what is made once: moments, kernels' plans
            self._seen.add(key)
        elif self._recordable is None:
            self._recordable = (
                _runs_without_waiting(partial(function, arguments)) and self._has_room()
            )
        else:
            if key not in self._graphs:
                self._graphs[key] = self._recorded(function, leaves, structure)
            graph, inputs = self._graphs[key]
            for fixed, tensor in zip(inputs, _tensors(leaves), strict=True):
                fixed.copy_(tensor)
            graph.replay()

    def _has_room(self) -> bool:
        peak = torch.cuda.max_memory_allocated(self._device)
        room = torch.cuda.mem_get_info(self._device)[0] + torch.cuda.memory_reserved(self._device)
        return peak < MOST_MEMORY_SHARE * room

    def _recorded(
        self, function: Callable[[Arguments], None], leaves: list[Any], structure: pytree.TreeSpec
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        leaves = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        graph = torch.cuda.CUDAGraph()
        # Another thread goes on fetching batches meanwhile.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            function(pytree.tree_unflatten(leaves, structure))
        return graph, _tensors(leaves)


def _runs_without_waiting(work: Callable[[], None]) -> bool:
    """Code that reads from the card may act on what it read, which no recording repeats."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        caught.clear()
        try:
            work()
            return not any("synchronizing" in str(warning.message) for warning in caught)
        finally:
            torch.cuda.set_sync_debug_mode(mode)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
