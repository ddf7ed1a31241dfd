"""File handling that stays correct when a job is killed or two jobs meet."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock, Timeout

from data.observer import Observer


def user_cache() -> Path:
    return platformdirs.user_cache_path("netlib")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is whole and on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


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
