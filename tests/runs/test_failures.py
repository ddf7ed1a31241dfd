import pytest
from torch.distributed import DistBackendError

from netlib.config.settings import Settings
from netlib.runs.failures import explained_failures
from netlib.runtime.process import RankError

NCCL = "NCCL error in: NCCLUtils.cpp:94, {}, NCCL version 2.28.9\n{}: see below.\nLast error:\n{}"


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        (
            ("unhandled system error", "ncclSystemError", "Error while creating /dev/shm/nccl-1"),
            "NCCL failed: Error while creating /dev/shm/nccl-1",
        ),
        (
            ("internal error", "ncclInternalError", "Bootstrap : no socket interface found"),
            "NCCL failed: Bootstrap : no socket interface found",
        ),
        (("remote process exited", "ncclRemoteError", "Connection closed by remote peer"), "died"),
    ],
)
def test_nccl_s_own_errors_are_not_taken_for_a_lost_process(parts, said):
    with pytest.raises(RankError, match=said), explained_failures(Settings(data="digits")):
        raise DistBackendError(NCCL.format(*parts))
