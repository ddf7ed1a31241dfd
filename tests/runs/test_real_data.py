"""The real datasets, where NETLIB_DATA_DIR has them."""

from tests.support import LAUNCH, ROOT, fit, result_of, run


def test_the_main_job(real_data, tmp_path):
    options = ["--model", "resnet50", "--data", "coil20", "--data-dir", real_data, "--out", "run"]
    run(*LAUNCH, ROOT / "train.py", *options)
    result = result_of(tmp_path / "run")
    assert result["counts"] == {"train": 1152, "val": 144, "test": 144}
    assert result["test_correct"] >= 143 and result["peak_memory_gb"] < 3


def test_fashion_mnist_is_scored_on_its_official_test_set(real_data, tmp_path):
    options = ["--model", "lenet-bn", "--data", "fashion-mnist", "--epochs", 1]
    result = fit(tmp_path, *options, "--data-dir", real_data)
    assert result["test_count"] == 10_000 and result["test_accuracy"] > 0.877


def test_hub_weights_tell_cats_from_dogs(real_data, tmp_path):
    (tmp_path / "pets").mkdir()
    photos = sorted((real_data / "dogs-vs-cats/train").iterdir())
    for photo in photos[::10]:
        (tmp_path / "pets" / photo.name).symlink_to(photo)
    options = ["--model", "resnet18", "--pretrained", "--freeze", "--test-fraction", 0.4]
    assert fit(tmp_path / "run", "--data", "pets", *options)["test_accuracy"] > 0.93
