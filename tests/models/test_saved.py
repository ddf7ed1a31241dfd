from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from netlib.base.errors import UserError
from netlib.models.hub import find_weights
from netlib.models.registry import build
from netlib.models.saved import load_model, metadata_of, save_model
from netlib.models.spec import Spec
from tests.support import settled

TEN = tuple("0123456789")


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(build(Spec("lenet", TEN, 12, 1, temperature=0.25)), path)
    return path


@pytest.mark.parametrize("name", ["lenet-bn", "resnet18", "cnn4", "fastnet"])
def test_a_saved_model_and_its_folded_copy_give_the_same_logits(name, tmp_path):
    spec = Spec(name, ("猫", "b"), 32, 1, "pad", (0.2,), (0.3,), temperature=0.5)
    model, images = settled(build(spec)), torch.rand(2, 1, 32, 32)
    save_model(model, tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors")
    assert loaded.spec == spec
    assert torch.equal(loaded(images), model(images))
    fastest = loaded.for_inference(torch.float32, torch.device("cpu"))
    for count in (2, 40, 2):  # the batch decides each convolution's form
        images = torch.rand(count, 1, 32, 32)
        torch.testing.assert_close(fastest(images), model(images), atol=1e-4, rtol=1e-4)


def test_foreign_and_newer_model_files_are_refused(resnet18_weights):
    with pytest.raises(UserError, match="not a model that netlib wrote"):
        load_model(resnet18_weights)
    save_file(
        {}, "new.safetensors", metadata_of(Spec("lenet", TEN, 28, 1)) | {"format_version": "99"}
    )
    with pytest.raises(UserError, match="newer netlib"):
        load_model(Path("new.safetensors"))


@given(st.floats(0, 1), st.sampled_from([1, 4000]), st.booleans())
def test_a_model_file_with_changed_bytes_never_opens_as_another_model(
    model_file, place, length, early
):
    content, changed = bytearray(model_file.read_bytes()), model_file.with_name("changed")
    start = int(place * (1500 if early else len(content) - length))
    content[start : start + length] = bytes(byte ^ 1 for byte in content[start : start + length])
    changed.write_bytes(content)
    with pytest.raises(UserError, match=r"damaged|newer netlib"):
        load_model(changed)


@pytest.mark.parametrize("ending", [b"", bytes(4000)], ids=["cut short", "zeroed"])
def test_a_damaged_model_beside_a_config_file_is_not_taken_for_timm_s(ending, model_file):
    Path("model.safetensors").write_bytes(model_file.read_bytes()[:-4000] + ending)
    Path("config.json").write_text("{}")
    with pytest.raises(UserError, match="damaged"):
        load_model(Path("model.safetensors"))


def test_a_damaged_model_file_is_refused_as_weights_too(model_file, tmp_path):
    (tmp_path / "zeroed.safetensors").write_bytes(model_file.read_bytes()[:-4000] + bytes(4000))
    with pytest.raises(UserError, match="damaged"):
        find_weights("zeroed.safetensors", tmp_path)
