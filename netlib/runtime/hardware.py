"""What the device does fastest, and how much memory the job has taken."""

import contextlib
import importlib.util
import os
import re
import resource
import shutil
import sys
import sysconfig
from pathlib import Path

import psutil
import torch

from netlib.base.errors import UserError

DRIVER_FAULTS = ("too old", "driver version is insufficient", "unsupported display driver")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Per batch, by a CPU's precision. Small ones stay in its cache, but Winograd's method needs more.
CPU_INFERENCE_PIXELS, GPU_INFERENCE_PIXELS = {"bf16": 2**19, "fp32": 2**20}, 2**22


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def check_card() -> None:
    """torch passes over a card that it cannot use, and training would crawl on the CPU."""
    try:
        torch.cuda.init()
        major, minor = torch.cuda.get_device_capability(0)
    except (AssertionError, RuntimeError) as error:
        if not any(sign in str(error) for sign in DRIVER_FAULTS):
            return  # there is no card, or this is torch's build for CPUs
        cause = f"The NVIDIA driver does not suit this torch, built for CUDA {torch.version.cuda}"
    else:
        built = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
        if min(map(int, built), default=0) <= 10 * major + minor:
            return
        cause = f"This torch has no kernels for the {torch.cuda.get_device_name(0)}"
    raise UserError(
        f"{cause}. Install a build of torch and torchvision for an older CUDA, such as cu126, or "
        "set CUDA_VISIBLE_DEVICES= to train on the CPU."
    )


def native_precision(device: torch.device) -> str:
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16" if native else "fp32"


def tune(device: torch.device) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = False  # until a run turns out long enough to repay it
        torch.set_float32_matmul_precision("high")  # TF32, which convolutions use already


def can_compile() -> bool:
    """Triton builds its launchers with a C compiler, which many containers leave out."""
    compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return compiler and headers and importlib.util.find_spec("triton") is not None


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32")


def inference_batch(device: torch.device, image_size: int) -> int:
    on_gpu = device.type == "cuda"
    pixels = GPU_INFERENCE_PIXELS if on_gpu else CPU_INFERENCE_PIXELS[native_precision(device)]
    return min(1024, max(1, pixels // image_size**2))


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    with contextlib.suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        name = next(line for line in lines if "model name" in line).partition(":")[2].strip()
        return f"{name}, {torch.backends.cpu.get_cpu_capability()}"
    return "CPU"


def peak_memory_gb(device: torch.device) -> float:
    """On the card for a GPU, else this process's resident memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return psutil.virtual_memory().total + psutil.swap_memory().total


def is_out_of_memory(error: BaseException) -> bool:
    kinds = (torch.OutOfMemoryError, MemoryError)
    signs: tuple[str, ...] = ("can't allocate memory", "bad_alloc", "could not create a primitive")
    signs += ("out of memory", "_STATUS_ALLOC_FAILED", "unable to find an engine")  # CUDA's
    return isinstance(error, kinds) or any(sign in str(error) for sign in signs)
