"""The `netlib` command, on a run whose names try to be more than text."""

import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from netlib.base.errors import UserError
from tests.support import (
    BIN,
    QUICK,
    fit,
    netlib,
    result_of,
    rows_of,
    run,
    write_images,
)


def test_the_installed_command_lists_an_unreadable_file_and_goes_on(trained, tmp_path):
    write_images(tmp_path, ["new/deep/\x1b[2J.png"], tint=2)
    (tmp_path / "new/broken.jpg").touch()
    output = run(BIN / "netlib", "predict", trained, "new", "--top-k", 2)
    assert "Skipped new/broken.jpg: empty file" in output
    assert output.splitlines()[-2].split() == [
        "path",
        "label",
        "confidence",
        "label_2",
        "confidence_2",
    ]
    assert output.splitlines()[-1].split()[:2] == ["new/deep/\\x1b[2J.png", "=1+1"]


def test_a_path_that_does_not_exist_fails_after_the_rest_is_written(trained, tmp_path):
    write_images(tmp_path, ["a.png"])
    with pytest.raises(UserError, match=r"No such file or folder: absent\.png"):
        netlib("predict", trained, "absent.png", "a.png", "--csv", "out.csv")
    assert [row["path"] for row in rows_of("out.csv")] == ["a.png"]


def test_a_lone_path_that_does_not_exist_gets_one_line(trained, capsys):
    with pytest.raises(UserError, match=r"No such file or folder: absent\.png"):
        netlib("predict", trained, "absent.png")
    assert capsys.readouterr().err == ""


def test_an_export_that_lost_its_suffix_gets_a_hint(tmp_path):
    write_images(tmp_path, ["a.png"])
    shutil.copy(Path(__file__).parents[1] / "released/onnx/format-5.onnx", "model.bin")
    with pytest.raises(UserError, match=r"name must end in \.onnx"):
        netlib("predict", "model.bin", "a.png")


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        ("predict run a.png --csv", "csv"),
        ("evaluate run --data run/split.csv --json", "json"),
        ("compare run --plot", "png"),
        ("compare run --plot", "pdf"),
        ("compare run --plot", "svg"),
    ],
)
def test_an_output_replaces_only_its_own_kind(command, suffix, trained, tmp_path):
    shutil.copytree(trained, "run")
    write_images(tmp_path, ["a.png"])
    (tmp_path / "labels.csv").write_text("path,label\na.png,cat\n")
    for name in ("a.png", "labels.csv", *(f"run/{name}" for name in os.listdir("run"))):
        if before := (tmp_path / name).read_bytes():
            with pytest.raises(UserError, match="choose another name"):
                netlib(*command.split(), name)
            assert (tmp_path / name).read_bytes() == before
    assert [netlib(*command.split(), f"out.{suffix}") for _ in range(2)] == [0, 0]


def test_predict_leaves_no_empty_table(trained, tmp_path):
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(UserError, match="None of the files"):
        netlib("predict", trained, "empty.jpg", "--csv", "out.csv")
    assert os.listdir(tmp_path) == ["empty.jpg"]


def test_evaluate_matches_classes_by_name(trained, tmp_path):
    write_images(
        tmp_path / "new", ["<b>x/1.png", "<b>x/2.png", "=1+1/wrong.png", "stranger/1.png"], tint=1
    )
    write_images(tmp_path / "new", ["=1+1/1.png"], tint=2)
    netlib("evaluate", trained, "--data", "new", "--json", "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["accuracy"], scores["count"], len(scores["skipped_files"])) == (0.75, 4, 1)
    assert scores["confusion"][1:3] == [[0, 2, 0, 0], [0, 1, 1, 0]]


def test_evaluate_on_a_run_s_own_split_file_gives_its_test_score(trained, tmp_path):
    netlib("evaluate", trained, "--data", trained / "split.csv", "--json", "scores.json")
    assert (
        json.loads((tmp_path / "scores.json").read_text())["confusion"]
        == result_of(trained)["confusion"]
    )


def test_compare_gives_spread_over_seeds_and_says_when_test_sets_differ(trained, tmp_path, capsys):
    scores = [
        fit(tmp_path / str(seed), *QUICK, "--epochs", 1, "--seed", seed)["test_accuracy"]
        for seed in (0, 1)
    ]
    fit(tmp_path / "other", *QUICK, "--epochs", 1, "--model", "lenet")
    capsys.readouterr()
    netlib("compare", "0", "other")
    assert not re.search("differ|mean", capsys.readouterr().out)
    netlib("compare", "0", "1", trained)
    output = capsys.readouterr().out
    assert "test sets differ" in output
    assert f"mean {np.mean(scores):.2%}, standard deviation {np.std(scores, ddof=1):.2%}" in output
    assert str(trained) in ElementTree.parse("compare.svg").getroot().itertext()


def test_compare_ranks_by_validation_and_shows_only_settings_that_differ(tmp_path, capsys):
    for name, lr, val, test in (("low", 0.01, 0.5, 0.9), ("high", 0.02, 0.75, 0.25)):
        result = fit(tmp_path / name, *QUICK, "--epochs", 1, "--lr", lr, "--wandb-name", name)
        result |= {"val_accuracy": val, "test_accuracy": test}
        (tmp_path / name / "result.json").write_text(json.dumps(result))
    capsys.readouterr()
    netlib("compare", "low", "high")
    header, *rows, _ = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header[-2:] == ["Memory", "lr"]
    assert [[*row[:3], row[-1]] for row in rows] == [
        ["high", "75.00%", "25.00%", "0.02"],
        ["low", "50.00%", "90.00%", "0.01"],
    ]


def test_compare_summarises_folds_and_counts_a_copy_once(tmp_path, capsys):
    scores = [
        fit(tmp_path / f"fold-{k}", *QUICK, "--epochs", 1, "--fold", f"{k}/3")["val_accuracy"]
        for k in (1, 2)
    ]
    shutil.copytree("fold-1", "copy")
    capsys.readouterr()
    netlib("compare", "fold-1", "copy")
    assert "mean" not in capsys.readouterr().out
    netlib("compare", "fold-1", "fold-2", "copy")
    output = capsys.readouterr().out
    assert "lenet-bn over 2 of 3 folds" in output
    assert f"val   mean {np.mean(scores):.2%}" in output


def test_compare_leaves_out_unfinished_runs(trained, tmp_path, capsys):
    (tmp_path / "stopped").mkdir()
    assert netlib("compare", "stopped", trained) == 0
    assert "Left out, as not finished: stopped." in capsys.readouterr().out
    for runs in (["stopped"], ["misspelt", trained]):
        with pytest.raises(UserError, match=f"{runs[0]} is not a finished run"):
            netlib("compare", *runs)


def test_evaluate_counts_only_the_missing_files_of_the_split_that_it_scores(trained, tmp_path):
    write_images(tmp_path, [f"{number}.png" for number in range(9)], tint=1)
    rows = [f"{number}.png,<b>x,{'test' if number < 10 else 'train'}" for number in range(40)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    netlib("evaluate", trained, "--data", "labels.csv", "--json", "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["count"], scores["skipped_files"]) == (9, ["9.png"])
