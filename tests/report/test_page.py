"""The report, on a run whose names try to be more than text."""

import base64
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from netlib import Predictor
from netlib.runs import run as running
from tests.support import (
    QUICK,
    fit,
)


def test_names_stay_text_in_the_report(trained):
    page = (trained / "report.html").read_text()
    assert "<b>x" not in page and "<i>" not in page
    assert all(name in page for name in ("&lt;b&gt;x", "=1+1", "$a$", "猫", "&lt;i&gt;"))
    curves = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]+)", page)[1])
    assert {"Loss", "Accuracy", "Learning rate"} <= set(ElementTree.fromstring(curves).itertext())


def test_in_a_browser_every_picture_loads_with_no_request(trained, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    page = (trained / "report.html").read_text()
    probe = """<script>onload = () => document.title = JSON.stringify([
        document.images.length,
        [...document.images].filter(image => image.naturalWidth > 0).length,
        performance.getEntriesByType("resource").length])</script>"""
    # Without the page's own policy, which would block the probe and hide any request.
    unguarded = re.sub('<meta http-equiv="Content-Security-Policy"[^>]*>', probe, page)
    (tmp_path / "probe.html").write_text(unguarded)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        "probe.html",
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    pictures, loaded, requests = json.loads(re.search("<title>(.*)</title>", dom)[1])
    assert pictures == loaded > 12 and requests == 0
    assert {address[:5] for address in re.findall('(?:src|href)="([^"]*)', page)} == {"data:"}


def test_a_failure_while_drawing_costs_neither_model_nor_result(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "write_report", lambda *_: 1 / 0)
    assert fit(tmp_path, *QUICK, "--report")["test_count"] == 180
    assert "could not be drawn" in capsys.readouterr().out
    assert len(Predictor(tmp_path).classes) == 10
