"""Weights & Biases on a thread of its own, so that nothing it does can hold up training."""

import os
import queue
import shlex
import shutil
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from netlib.base.run_files import REPORT, Point
from netlib.config.settings import Settings
from netlib.runtime.process import seconds_from

INIT_SECONDS = 10.0
FINISH_SECONDS = 10.0
MARGIN_SECONDS = 5.0
STOPPING_SECONDS = 2.0  # the launcher kills five seconds after its SIGTERM


@dataclass(frozen=True)
class Ending:
    exit_code: int = 0
    preempted: bool = False
    summary: dict[str, Any] = field(default_factory=dict)
    pictures: dict[str, Any] = field(default_factory=dict)


class Tracker:
    """One W&B run. The history's nth point is W&B's step n, in every attempt of the job."""

    def __init__(
        self, settings: Settings, folder: Path, run_id: str, notice: Callable[[str], None]
    ) -> None:
        self._settings, self._folder, self._run_id = settings, folder, run_id
        self._notice, self._troubled = notice, False
        self._root = Path(os.environ.get("WANDB_DIR") or folder)
        self._waits = {
            "init_timeout": seconds_from("WANDB_INIT_TIMEOUT", INIT_SECONDS),
            "finish_timeout": seconds_from("WANDB_FINISH_TIMEOUT", FINISH_SECONDS),
        }
        self._mode: str = settings.wandb
        if self._mode == "auto":
            self._mode = os.environ.get("WANDB_MODE") or "auto"
        self._inbox: queue.SimpleQueue[Point | Ending] = queue.SimpleQueue()
        self._upload = ""
        self._alone = getattr(sys.modules.get("wandb"), "run", None) is None
        self._thread = threading.Thread(target=self._work, daemon=True)
        if self._mode != "disabled":
            self._thread.start()

    def log(self, point: Point) -> None:
        self._inbox.put(point)

    def end(self, ending: Ending) -> None:
        """Start the last upload; `wait` sees it through."""
        self._inbox.put(ending)

    def wait(self, stopping: Callable[[], object]) -> None:
        limit, waited = sum(self._waits.values()) + MARGIN_SECONDS, 0.0
        while self._thread.is_alive() and waited < limit:
            if stopping():
                limit = min(limit, waited + STOPPING_SECONDS)
            self._thread.join(0.1)
            waited += 0.1
        if self._upload:
            self._notice(f"W&B recorded offline. To upload: {self._upload}")
        elif self._thread.is_alive() and not stopping():
            self._trouble("W&B did not finish in time.")

    def _work(self) -> None:
        run = None
        try:
            import wandb

            run = self._start(wandb)
            run.define_metric("*", step_metric="step")
            position, delivered = 0, run.step
            while not isinstance(item := self._inbox.get(), Ending):
                if position >= delivered:
                    run.log(dict(item), step=position, commit=True)
                position += 1
            self._finish(wandb, run, item)
            if run.settings.mode == "offline":
                self._upload = _sync_command(run)
            self._tear_down(wandb)
        except Exception as error:
            later = f" `{_sync_command(run)}` uploads the rest." if run else ""
            self._trouble(f"W&B failed ({type(error).__name__}).{later}")

    def _start(self, wandb: Any) -> Any:
        os.environ.setdefault("WANDB_SILENT", "true")
        if self._mode in ("auto", "online", "shared"):
            try:
                if self._has_key(wandb):
                    run = self._init(wandb, "online")
                    self._notice(f"W&B is streaming to {run.url}")
                    return run
                if self._mode != "auto":
                    self._trouble("W&B has no key (see `wandb login`), so it records offline.")
            except Exception as error:
                # Only the error's type is shown: its text may quote the key.
                cause = f"{type(error).__name__}: server out of reach, or key rejected"
                self._trouble(f"W&B could not start ({cause}), so it records offline.")
                self._tear_down(wandb)  # the failed start still holds the run's id
        # This attempt records the whole history again, so earlier recordings would only repeat it.
        for earlier in self._root.glob(f"wandb/offline-run-*-{self._run_id}"):
            shutil.rmtree(earlier, ignore_errors=True)
        return self._init(wandb, "offline")

    def _has_key(self, wandb: Any) -> bool:
        if wandb.run is None:
            return bool(wandb.login(prompt=False, verify=False))
        return wandb.run.settings.mode in ("online", "shared")  # beside a run, login will not tell

    def _init(self, wandb: Any, mode: str) -> Any:
        settings = self._settings
        return wandb.init(
            mode=mode,
            id=self._run_id,
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            dir=self._root,
            project=settings.wandb_project or os.environ.get("WANDB_PROJECT") or "netlib",
            entity=settings.wandb_entity or None,
            name=settings.wandb_name
            or os.environ.get("WANDB_NAME")
            or self._folder.absolute().name,
            tags=[tag.strip() for tag in settings.wandb_tags.split(",") if tag.strip()] or None,
            config=asdict(settings),
            settings=wandb.Settings(
                console="off",
                silent=True,
                finish_timeout_raises=True,
                x_file_stream_transmit_interval=2.0,
                **self._waits,
            ),
        )

    def _finish(self, wandb: Any, run: Any, ending: Ending) -> None:
        if ending.preempted:
            run.mark_preempting()
        run.summary.update(ending.summary)
        if ending.pictures:
            media = {name: wandb.Image(picture) for name, picture in ending.pictures.items()}
            # The tables travel in the page. A wandb.Table is an artifact, staged outside the run
            # folder, which an offline run that is uploaded from another machine would lose.
            page = (self._folder / REPORT).read_text(encoding="utf-8")
            run.log(media | {"report": wandb.Html(page, inject=False)})
        run.finish(exit_code=ending.exit_code)

    def _tear_down(self, wandb: Any) -> None:
        if self._alone:  # else it would end a run of the caller's too
            wandb.teardown()

    def _trouble(self, text: str) -> None:
        if not self._troubled:
            self._notice(f"{text} metrics.jsonl has the whole history.")
        self._troubled = True


def _sync_command(run: Any) -> str:
    return shlex.join(["wandb", "sync", run.settings.sync_dir])
