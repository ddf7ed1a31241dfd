"""Checked downloads that appear whole or not at all."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from data.errors import UserError
from data.files import building
from data.observer import Observer
from data.parallel import interruptibly

TIMEOUT = (3, 20)  # seconds to connect, and of silence


def download(urls: Sequence[str], checksum: str, target: Path, observer: Observer) -> None:
    """Fetch `target` from the first address that gives the expected bytes."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=1 << 20)
    fetch = partial(
        pooch.retrieve,
        known_hash=checksum,
        fname=target.name,
        path=target.parent,
        downloader=downloader,
    )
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
                cause = error.strerror or type(error).__name__
        if not target.exists():
            raise UserError(f"The download of {target.name} failed ({cause}). {by_hand}")
