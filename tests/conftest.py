import os
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
pytest.register_assert_rewrite("tests.support")

REAL_DATA = os.environ.get("NETLIB_DATA_DIR") and Path(os.environ["NETLIB_DATA_DIR"]).absolute()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's W&B account or caches, and none can reach the real service."""
    from tests.support import BIN, free_port

    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.copy():
            if name.startswith(("WANDB_", "SLURM_", "ACCELERATE_")):
                patch.delenv(name)
        for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
            patch.setenv(f"WANDB_{name}", str(home / name))
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{free_port()}")
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("NETLIB_CACHE_DIR", str(home / "cache"))
        patch.setenv("NETLIB_DATA_DIR", str(home / "data"))
        patch.setenv("VIRTUAL_ENV", str(BIN.parent))
        patch.setenv("PATH", str(BIN), prepend=os.pathsep)
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each launch compiles afresh
        yield


@pytest.fixture(autouse=True)
def own_folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if torch.cuda.is_available() and not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def real_data():
    if not REAL_DATA or not (REAL_DATA / "coil20").exists():
        pytest.skip("set NETLIB_DATA_DIR to the real datasets")
    return REAL_DATA


@pytest.fixture(scope="session")
def resnet18_weights(tmp_path_factory):
    """A weight file with torchvision's keys and batch-norm statistics of its own."""
    from safetensors.torch import save_file
    from torchvision.models import resnet18

    torch.manual_seed(1)
    network = resnet18()
    for _ in range(20):
        network(torch.randn(4, 3, 32, 32))
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    save_file(network.state_dict(), path)
    return path


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A run whose names try to be more than text."""
    from tests.support import NAMES, fit, write_images

    root = tmp_path_factory.mktemp("trained")
    for tint, name in enumerate(NAMES):
        write_images(root / "photos", [f"{name}/<i>{number}\x1b.png" for number in range(20)], tint)
    options = [
        "--data",
        root / "photos",
        "--model",
        "fastnet",
        "--epochs",
        8,
        "--test-fraction",
        0.3,
    ]
    fit(root / "$run$ <猫>", *options)
    return root / "$run$ <猫>"
