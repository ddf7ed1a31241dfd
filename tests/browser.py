"""Opening a page in Chromium."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest


def pictures_loaded(path):
    """How many. All must load, and with no request."""
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    page = path.read_text()
    probe = """<script>onload = () => document.title = JSON.stringify([
        document.images.length,
        [...document.images].filter(image => image.naturalWidth > 0).length,
        performance.getEntriesByType("resource").length])</script>"""
    # Without the page's own policy, which would block the probe and hide any request.
    unguarded = re.sub('<meta http-equiv="Content-Security-Policy"[^>]*>', probe, page)
    Path("probe.html").write_text(unguarded)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={Path.cwd()}/profile",
        "--dump-dom",
        "probe.html",
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    pictures, loaded, requests = json.loads(re.search("<title>(.*)</title>", dom)[1])
    assert pictures == loaded and requests == 0
    return loaded
