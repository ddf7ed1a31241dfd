"""The report, on a run whose names try to be more than text."""

import base64
import re
from xml.etree import ElementTree

from netlib import Predictor
from netlib.runs import run as running
from tests.browser import pictures_loaded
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


def test_in_a_browser_every_picture_loads_with_no_request(trained):
    page = (trained / "report.html").read_text()
    assert pictures_loaded(trained / "report.html") > 12
    assert {address[:5] for address in re.findall('(?:src|href)="([^"]*)', page)} == {"data:"}


def test_a_failure_while_drawing_costs_neither_model_nor_result(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "write_report", lambda *_: 1 / 0)
    assert fit(tmp_path, *QUICK, "--report")["test_count"] == 180
    assert "could not be drawn" in capsys.readouterr().out
    assert len(Predictor(tmp_path).classes) == 10
