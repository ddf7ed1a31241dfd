"""The shipped batch script on a real two-node SLURM on loopback."""

import contextlib
import os
import secrets
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from tests.support import QUICK, ROOT, free_port, history_of, result_of, run, started, wait_for

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd-%n.log
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1
PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""


@pytest.fixture
def cluster(monkeypatch):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))) or os.geteuid() != 0:
        pytest.skip("needs SLURM's daemons, and root to start them")
    with contextlib.ExitStack() as running:
        home = Path(running.enter_context(tempfile.TemporaryDirectory()))  # socket paths are short
        (home / "munge.key").write_bytes(secrets.token_bytes(128))
        ports = [free_port() for _ in range(3)]
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(CONFIG.format(home=home, host=host, ports=ports))
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        running.enter_context(
            started("munged", "-F", "-f", f"--socket={home}/munge.socket", *files)
        )
        wait_for((home / "munge.socket").exists)
        for folder in ("state", "spool-n1", "spool-n2"):
            (home / folder).mkdir()
        for daemon in (["slurmctld"], ["slurmd", "-N", "n1"], ["slurmd", "-N", "n2"]):
            running.enter_context(started("sh", "-c", 'exec "$@" -D 2>/dev/null', "-", *daemon))
        wait_for(lambda: run("sinfo", "--noheader", "--format=%D %t").strip() == "2 idle", 60)
        yield
        run("scancel", "--partition=all")
        wait_for(lambda: not run("squeue", "--noheader").strip(), 60)


def test_a_two_node_job_is_signalled_requeues_resumes_and_finishes(cluster, tmp_path, monkeypatch):
    monkeypatch.delenv("NETLIB_CACHE_DIR")
    options = [*QUICK, "--epochs", 25, "--wandb-name", "two  words $HOME"]
    script = ROOT / "launch/slurm.sbatch"
    variables = {"TMPDIR": tmp_path, "NETLIB_PORT": free_port()}
    job = run("sbatch", "--parsable", "--nodes=2", script, *options, **variables).strip()
    log, folder = tmp_path / f"slurm-{job}.out", tmp_path / f"runs/slurm-{job}"

    def state():
        return run("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}").strip()

    def logged(text):
        output = log.read_text() if log.exists() else ""
        assert state() != "FAILED", output
        return text in output

    wait_for(lambda: logged("Epoch 1/"))
    run("scancel", "--batch", "--signal=USR1", job)  # what SLURM sends before the time limit
    wait_for(lambda: logged("Requeueing") and state() == "PENDING")
    wait_for(lambda: logged("Test accuracy") and state() == "COMPLETED", 240)

    saved = log.read_text().partition("Saved at step ")[2].partition(".")[0]
    assert f"Resuming from step {saved}." in log.read_text()
    assert result_of(folder)["world_size"] == 2
    assert [point["epoch"] for point in history_of(folder) if "val/loss" in point] == [
        *range(1, 26)
    ]
    assert "two  words $HOME" in (folder / "config.yaml").read_text()
    assert len(list(tmp_path.glob("netlib-0-n?/images"))) == 2

    (tmp_path / "mine.yaml").write_text("out: chosen")
    run("sbatch", "--parsable", script, *QUICK, "--config", "mine.yaml", **variables)
    wait_for((tmp_path / "chosen/result.json").exists)
    assert list(tmp_path.glob("runs/*")) == [folder]
