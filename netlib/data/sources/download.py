"""Checked downloads that appear whole or not at all."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from netlib.base.errors import UserError
from netlib.base.files import atomic, building
from netlib.base.observer import Observer
from netlib.base.parallel import interruptibly

TIMEOUT = (3, 20)  # seconds to connect, and of silence


def download(urls: Sequence[str], checksum: str, target: Path, observer: Observer) -> None:
    """Fetch `target` from the first address that gives the expected bytes."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=1 << 20)

    def fetch(url: str) -> None:
        with atomic(target) as scratch:
            scratch.unlink()
            pooch.retrieve(url, checksum, scratch.name, scratch.parent, downloader=downloader)

    by_hand = f"Download {urls[0]} and put it at {target}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make {target.parent}: {error.strerror}. {by_hand}") from None
    if not os.access(target.parent, os.W_OK):
        raise UserError(f"{target.parent} is read-only and lacks the data. {by_hand}")
    with building(target, observer):
        cause = ""
        for url in urls:
            if target.exists():
                break
            observer.notice(f"Downloading {url}")
            try:
                interruptibly(partial(fetch, url), observer.check_stop)
            except ValueError:
                cause = "wrong checksum"
            except OSError as error:
                reason = error.__cause__ or error  # under `atomic`'s name for it
                cause = getattr(reason, "strerror", None) or type(reason).__name__
        if not target.exists():
            raise UserError(f"The download of {target.name} failed ({cause}). {by_hand}")
