"""File handling that stays correct when a job is killed or two jobs meet."""

import contextlib
import errno
import json
import os
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import platformdirs
import xxhash
from filelock import FileLock, Timeout

from netlib.base.errors import UserError
from netlib.base.observer import Observer


def user_cache() -> Path:
    return platformdirs.user_cache_path("netlib")


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Give a failed write the path that the system leaves out, as on a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename or not error.strerror:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is whole and on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    try:
        scratch.unlink(missing_ok=True)
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        yield scratch
        # Libraries that write through a temporary file of their own leave it private.
        if scratch.stat().st_mode != usual_mode:
            scratch.chmod(usual_mode)
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def sync(path: Path) -> None:
    """Put a file's content, or a folder's list of names, beyond the reach of a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def check_writable(folder: Path) -> None:
    """For --out, before any work is done and without making it."""
    if folder.is_file():
        raise UserError(f"--out takes a folder, and {folder} is a file.")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"--out {folder} cannot be written: {nearest} is no folder open to you.")


def make_folder(folder: Path) -> None:
    """With its parents, so that they outlast a power cut too."""
    absent = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in absent:
        sync(path.parent)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, values: dict[str, Any]) -> None:
    write_text(path, json.dumps(values, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def lock_of(entry: Path) -> FileLock:
    return FileLock(entry.with_name(f".{entry.name}.lock"))


@contextlib.contextmanager
def building(entry: Path, observer: Observer) -> Iterator[None]:
    """Wait for the sole right to build `entry`. The lock dies with its process."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = lock_of(entry)
    while not lock.is_locked:
        observer.check_stop()
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=0.2)
    try:
        with writing_to(entry):
            yield
    finally:
        lock.release()


def digest(*parts: object) -> str:
    """A short, stable name for plain Python values."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def stamp(path: str | Path) -> tuple[int, int, int]:
    """Changes whenever the file does: unlike mtime, ctime cannot be put back."""
    try:
        status = os.stat(path)
    except OSError:
        return (0, 0, 0)
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def joint_stamp(paths: Sequence[str]) -> bytes:
    stamps = array("q", [number for path in paths for number in stamp(path)])
    return xxhash.xxh3_128_digest(os.fsencode("\0".join(paths)) + stamps.tobytes())
