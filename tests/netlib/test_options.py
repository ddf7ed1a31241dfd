import pytest
import torch

from data.augment import Augmentation
from data.errors import UserError
from data.sources import Outline
from netlib.options import read_options
from netlib.recipes import CLASSIC, resolve
from netlib.run_folder import write_config
from netlib.settings import FIELDS, flag
from netlib.training.assemble import augmentation_of
from tests.support import PYTHON, QUICK, ROOT, fit, run

CPU = torch.device("cpu")
PHOTOS = Outline(count=2000, side=375, grey=False, skewed=False)


def options(text):
    return read_options(f"--data digits {text}".split())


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
    write_config(tmp_path, resolve(options("--model cnn4"), PHOTOS, CPU))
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
        ("--epochs 0", "whole number of 1 or more"),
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


def test_a_loss_that_stays_non_finite_stops_with_advice(tmp_path):
    with pytest.raises(UserError, match=r"not finite .* try --lr"):
        fit(tmp_path, *QUICK, "--model", "lenet-relu", "--optimizer", "sgd", "--lr", 1e20)
    assert not (tmp_path / "result.json").exists()


# optimizer, rate, schedule, epochs, batch, image size, patience
PUBLISHED = {
    "lenet-wide": ("adam", 1e-4, "constant", 200, 32, 128, 5),
    "alexnet": ("adam", 1e-4, "constant", 100, 32, 128, 5),
    "vgg16-bn": ("adam", 1e-3, "step", 50, 32, 128, 5),
    "resnet50": ("adam", 1e-3, "step", 30, 32, 128, 5),
    "lenet": ("sgd", 0.01, "constant", 10, 256, 28, 0),
    "lenet-relu": ("sgd", 0.01, "constant", 10, 256, 28, 0),
    "lenet-bn": ("sgd", 0.01, "constant", 10, 256, 28, 0),
    "cnn4": ("adam", 1e-3, "constant", 20, 50, 224, 0),
    "vgg16": ("adam", 1e-3, "constant", 10, 10, 224, 0),
}


@pytest.mark.parametrize("model", CLASSIC)
def test_every_classic_recipe_has_the_published_settings(model):
    s = resolve({"data": "dogs-vs-cats", "model": model, "recipe": "classic"}, PHOTOS, CPU)
    assert (
        s.optimizer,
        s.lr,
        s.schedule,
        s.epochs,
        s.batch_size,
        s.image_size,
        s.patience,
    ) == PUBLISHED[model]
    assert (s.weight_decay, s.label_smoothing, s.warmup, s.ema, s.step_epochs, s.test_fraction) == (
        0,
        0,
        0,
        0,
        10,
        0.2,
    )
    used = {name: amount for name, amount in vars(augmentation_of(s)).items() if amount}
    if s.image_size == 128:
        assert used.keys() == {"rotate", "shift"}
    elif s.image_size == 28:
        assert (used, s.normalize, s.momentum) == ({}, "half", 0)
    else:
        assert used == {"hflip": 0.5, "vflip": 0.5, "rotate": 30, "jitter": 0.2, "hue": 0.1}
        assert (s.normalize, s.train_dense) == ("imagenet", model == "vgg16")


def test_without_a_model_a_pretrained_one_is_picked_and_no_augment_spares_explicit_options():
    picked = resolve({"data": "photos"}, PHOTOS, CPU)
    assert (picked.model, picked.pretrained, picked.freeze) == ("resnet50", True, True)
    plain = resolve(options("--model fastnet --no-augment --rotate 5"), PHOTOS, CPU)
    assert {name for name, amount in vars(augmentation_of(plain)).items() if amount} == {"rotate"}


def test_a_few_epochs_on_many_grey_images_go_without_augmentation():
    garments = Outline(count=60_000, side=28, grey=True, skewed=False)
    short, usual = (
        augmentation_of(resolve(options(f"--model fastnet {length}"), garments, CPU))
        for length in ("--epochs 2", "")
    )
    assert (short.active, usual.active) == (False, True)


@pytest.mark.parametrize(("model", "lr"), [("vgg16", 1e-4), ("resnet50", 2e-3)])
def test_train_dense_lowers_the_rate_only_where_there_are_dense_layers(model, lr):
    given = options(f"--model {model} --pretrained --freeze --train-dense")
    assert resolve(given, PHOTOS, CPU).lr == lr


def test_the_manual_lists_every_option():
    page = (ROOT / "docs/training.md").read_text()
    assert [name for name in FIELDS if f"`{flag(name)}" not in page] == []
