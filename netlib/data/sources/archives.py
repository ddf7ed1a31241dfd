"""Zip and tar archives, unpacked once into the cache and never outside it."""

import io
import json
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from netlib.base.errors import UserError
from netlib.base.files import building, digest, stamp, write_text
from netlib.base.observer import Observer

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_BYTES = 2**40
MAX_FILES = 20_000_000

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size, opener
DAMAGED = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(SUFFIXES)


def unpacked(archive: Path, cache_dir: Path, observer: Observer) -> Path:
    """The folder that holds the archive's files."""
    entry = cache_dir / "archives" / digest(str(archive), stamp(archive))
    with building(entry, observer):
        if not (entry / "state.json").exists():
            shutil.rmtree(entry, ignore_errors=True)
            (entry / "files").mkdir(parents=True)
            try:
                _extract(archive, entry / "files", observer)
            except BaseException:
                shutil.rmtree(entry, ignore_errors=True)
                raise
            write_text(entry / "state.json", json.dumps({"source": str(archive)}))
    return entry / "files"


def _extract(archive: Path, target: Path, observer: Observer) -> None:
    room = min(MAX_BYTES, shutil.disk_usage(target).free)
    try:
        with _open(archive) as opened:
            # All are checked before any is written.
            members = list(_checked(_files(opened, archive), archive, room))
            for done, (name, _, opener) in enumerate(members, 1):
                destination = target / name
                destination.parent.mkdir(parents=True, exist_ok=True)
                if source := opener():
                    with source, destination.open("wb") as file:
                        shutil.copyfileobj(source, file)
                observer.progress("Unpacking", done, len(members))
                observer.check_stop()
    except (*DAMAGED, NotImplementedError) as error:
        raise damaged_archive(archive, error) from None


def damaged_archive(archive: Path, error: Exception) -> UserError:
    cause = str(error).partition("\n")[0].rstrip(":")
    return UserError(f"{archive} is damaged or not an archive: {cause}.")


def tar_members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """All of them. tarfile takes a damaged header, or a cut between two files, for the end."""
    yield from tar
    if isinstance(tar.fileobj, io.BufferedReader):  # a compressed stream has checks of its own
        if os.pread(tar.fileobj.fileno(), tarfile.BLOCKSIZE, tar.offset) != bytes(
            tarfile.BLOCKSIZE
        ):
            raise tarfile.ReadError("it breaks off before its end")


def _open(archive: Path) -> zipfile.ZipFile | tarfile.TarFile:
    return zipfile.ZipFile(archive) if archive.suffix.lower() == ".zip" else tarfile.open(archive)


def _files(opened: zipfile.ZipFile | tarfile.TarFile, archive: Path) -> Iterator[Member]:
    """The regular files. Symbolic links are never followed."""
    if isinstance(opened, zipfile.ZipFile):
        if any(info.flag_bits & 1 for info in opened.infolist()):
            raise UserError(f"{archive} needs a password. Unpack it and pass the folder.")
        files = (info for info in opened.infolist() if not info.is_dir())
        return ((info.filename, info.file_size, partial(opened.open, info)) for info in files)
    parts = (part for part in tar_members(opened) if part.isfile() or part.islnk())
    return ((part.name, part.size, partial(opened.extractfile, part)) for part in parts)


def _checked(members: Iterator[Member], archive: Path, room: int) -> Iterator[Member]:
    total = 0
    for count, (name, size, opener) in enumerate(members, 1):
        name = name.replace("\\", "/")
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise UserError(f"{archive} holds {name}, which points outside the archive.")
        total += size
        if total > room:
            raise UserError(
                f"{archive} unpacks to more than {room / 2**30:,.1f} GiB. The limit is the free "
                f"space under --cache-dir, and at most {MAX_BYTES // 2**30:,} GiB."
            )
        if count > MAX_FILES:
            raise UserError(f"{archive} holds more than the limit of {MAX_FILES:,} files.")
        if not name.endswith("/"):
            yield name, size, opener
