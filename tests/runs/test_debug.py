import pytest

from netlib.base.errors import UserError
from netlib.train import command
from tests.support import (
    QUICK,
    class_folders,
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--dry-run", "--report"], "backbone.0 Conv2d 6 x 28 x 28 156"),
        (["--overfit"], "The model memorised one batch"),
    ],
)
def test_debugging_keeps_nothing(options, expected, tmp_path, capsys):
    assert command([*QUICK, *options, "--out", "run"]) == 0
    output = capsys.readouterr().out
    assert expected in " ".join(output.split()) and "could not be drawn" not in output
    assert not list(tmp_path.iterdir())


def test_a_profile_splits_the_step_and_writes_a_trace(tmp_path, capsys):
    assert command([*QUICK, "--profile", "--out", "run"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-5:-1]]
    assert [row[0] for row in rows] == ["data", "forward", "backward", "optimizer"]
    assert all(float(row[1]) > 0 for row in rows)
    assert '"optimizer"' in (tmp_path / "run/trace.json").read_text()


def test_debugging_fails_when_one_batch_cannot_be_memorised():
    with pytest.raises(UserError, match="could not memorise"):
        command([*QUICK, "--overfit", "--lr", "0", "--batch-size", "8", "--optimizer", "sgd"])


def test_a_dry_run_shows_the_real_run_s_counts_and_fails_where_it_would(tmp_path, capsys):
    options = ["--data", "photos", "--model", "lenet", "--batch-size", "4", "--epochs", "2"]
    class_folders(tmp_path / "photos", {"cat": 40, "dog": 30})
    openings = []
    for last in (["--dry-run"], ["--out", "run", "--no-report"]):
        assert command([*options, *last]) == 0
        openings.append(capsys.readouterr().out.splitlines()[:7])
    assert openings[0][:6] == openings[1][:6] and "Classes cat (40), dog (30)" in openings[0]
    with pytest.raises(UserError, match="holds a run with other settings"):
        command([*options, "--dry-run", "--out", "run", "--seed", "1"])
    for number in range(20, 40):
        (tmp_path / f"photos/cat/{number}.png").write_bytes(b"")
    with pytest.raises(UserError, match="20 of 70 files are missing or unreadable"):
        command([*options, "--dry-run"])
