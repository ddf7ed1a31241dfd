import pytest

from netlib.base.errors import UserError
from netlib.config.options import from_arguments
from netlib.config.recipes import Device, augmentation_of, resolve
from netlib.config.settings import FIELDS, flag
from netlib.config.stored import write_config
from netlib.data.augment import Augmentation
from netlib.data.outline import Outline
from tests.support import PYTHON, QUICK, ROOT, fit, run

CPU = Device(gpu=False, precision="fp32")
PHOTOS = Outline(count=2000, side=375, channels=3)


def options(text):
    return from_arguments(f"--data digits {text}".split()).given


def test_spellings_and_sweep_style_booleans():
    given = options(
        "--batch_size=64 --lr 1e-3 --freeze=False --pretrained --no-report --precision auto"
    )
    assert given == {
        "data": "digits",
        "batch_size": 64,
        "lr": 0.001,
        "freeze": False,
        "pretrained": True,
        "report": False,
    }


def test_flags_that_stand_for_many_settings_act_on_a_saved_config_or_say_why_not(tmp_path):
    write_config(tmp_path / "config.yaml", resolve(options("--model cnn4"), PHOTOS, CPU))
    plain = resolve(options("--config config.yaml --no-augment --hue 0.1"), PHOTOS, CPU)
    assert augmentation_of(plain) == Augmentation(hue=0.1)
    with pytest.raises(UserError, match="--recipe cannot change a --config"):
        options("--config config.yaml --recipe classic")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_means_what_flags_mean_and_flags_win(encoding, tmp_path):
    text = "lr: 1e-3\r\nbatch-size: 8\r\nepochs: 3\r\naugment: no\r\n"
    text += "wandb_name: 007\r\nwandb_tags: [a, b]\r\nseed:\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    assert options("--config c.yaml --epochs 5") == options(
        "--lr 0.001 --batch-size 8 --epochs 5 --no-augment --wandb-name 007 --wandb-tags a,b"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--epoch 3", "Did you mean --epochs"),
        ("--epochs 0", "whole number from 1 to"),
        ("--lr 1e38", "--lr takes a number from 0 to"),
        ("--weight-decay 1e38", "--weight-decay takes a number from 0 to"),
        ("--accumulate 1000000000", "from 1 to 4,096"),
        ("--fold 1/1000000000", "--fold takes K/N"),
        ("--epochs 2.5", "whole number"),
        ("--lr nan", "takes a number"),
        ("--optimizer adamww", "Did you mean adamw"),
        ("--lr", "expected one argument"),
        ("--model resnet18 --freeze", "needs --pretrained"),
        ("--fold 6/5", "--fold takes K/N"),
        ("--split arc", "coil20 only"),
        ("--model fastnet --recipe classic", "No tutorial trains fastnet"),
    ],
)
def test_a_bad_option_is_named(text, message):
    with pytest.raises(UserError, match=message):
        resolve(options(text), PHOTOS, CPU)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "line 1: unknown option epoch. Did you mean epochs"),
        ("lr: 1\nlr: 2", "line 2: lr is set twice"),
        ("lr: [1, 2]", "single value"),
        ("- lr", "option: value"),
        ("lr: 'open", "not valid YAML"),
        ("lr: !!python/object/apply:os.getpid []", "single value"),
    ],
)
def test_a_bad_config_file_is_named(text, message, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        options("--config c.yaml")


def test_bad_input_is_one_line_and_leaves_nothing_behind(tmp_path):
    output = run(*PYTHON, *QUICK, "--precision", "fp16", status=1)
    assert output == "error: fp16 needs a GPU. On a CPU, use --precision bf16.\n"
    assert (
        run(*PYTHON, "--config", "absent.yaml", status=1)
        == "error: absent.yaml: No such file or directory.\n"
    )
    assert not list(tmp_path.iterdir())


def test_the_manual_lists_every_option():
    page = (ROOT / "docs/training.md").read_text()
    assert [name for name in FIELDS if f"`{flag(name)}" not in page] == []


@pytest.mark.parametrize(
    ("idle", "reason"),
    [
        ("--label-column y", "digits has no table"),
        ("--step-epochs 2", "it needs --schedule step"),
        ("--hue 0.1", "the images are grey"),
    ],
)
def test_an_idle_option_is_refused_when_typed_and_noted_in_a_file(idle, reason, tmp_path, capsys):
    name, value = idle.split()
    objection = f"{name} does nothing here: {reason}"
    with pytest.raises(UserError, match=objection):
        fit(tmp_path / "typed", *QUICK, name, value)
    (tmp_path / "c.yaml").write_text(f"{name[2:]}: {value}")
    fit(tmp_path / "filed", *QUICK, "--config", "c.yaml", "--epochs", 1)
    assert objection in capsys.readouterr().out
    fit(tmp_path / "repeated", "--config", "filed/config.yaml")
    assert "does nothing" not in capsys.readouterr().out


def test_the_environment_s_run_folder_yields_to_a_file_s_and_a_flag_s(tmp_path, monkeypatch):
    monkeypatch.setenv("NETLIB_OUT", "default")
    (tmp_path / "c.yaml").write_text("out: filed")
    texts = ("", "--config c.yaml", "--config c.yaml --out typed")
    assert [options(text)["out"] for text in texts] == ["default", "filed", "typed"]


def test_a_config_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("format_version: 99")
    with pytest.raises(UserError, match="newer netlib"):
        options("--config c.yaml")
