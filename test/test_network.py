"""The real DINOv2 weights, and models that users plug in."""

import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from paths import ROOT
from sequences import closures_of, real_frames, run, simulated

from vpr_ros.core.errors import ConfigError, MapError
from vpr_ros.features import backbone, int8, weights
from vpr_ros.features.appearance import unit
from vpr_ros.features.backbone import Backbone
from vpr_ros.features.checkpoint import BLOCKS, INPUT_SIZE
from vpr_ros.features.engine import resampling


def cosine(a, b):
    return float((unit(a) * unit(b)).sum(-1).mean())


def test_tokens_equal_those_of_transformers():
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained(weights.REPOSITORY, revision=weights.REVISION).eval()
    image = simulated()[0].image()[: INPUT_SIZE[1], : INPUT_SIZE[0]]
    rgb = (image[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        states = model(
            torch.tensor(rgb).float().permute(2, 0, 1)[None], output_hidden_states=True
        ).hidden_states
    expected = torch.nn.functional.layer_norm(states[BLOCKS][0, 1:], [384], eps=1e-6).numpy()
    assert Backbone(device="cpu", precision="float32")(image) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_faster_number_formats_stay_close(precision):
    image = simulated()[0].image()
    assert (
        cosine(Backbone("", "cpu", precision)(image), Backbone("", "cpu", "float32")(image)) > 0.93
    )


def test_a_map_made_in_one_precision_works_in_another(tmp_path):
    run(simulated()[:20], map_path=str(tmp_path / "map"), precision="float32")
    assert (
        len(closures_of(run(simulated()[40:], map_path=str(tmp_path / "map"), localize_only=True)))
        == 12
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_asking_for_cuda_without_one_is_an_error():
    with pytest.raises(ConfigError, match="device is cuda"):
        Backbone(device="cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_auto_leaves_a_gpu_that_torch_sees_but_cannot_use(monkeypatch, caplog):
    expected = Backbone(device="cpu")
    monkeypatch.setattr(backbone, "has_gpu", lambda: True)
    chosen, image = Backbone(), simulated()[0].image()
    assert (chosen.device, chosen.precision) == ("cpu", expected.precision)
    assert np.array_equal(chosen(image), expected(image))
    assert "does not run in float16 on cuda" in caplog.text
    with pytest.raises(ConfigError, match="does not run in float32 on cuda"):
        Backbone(device="cuda")


@pytest.mark.parametrize("shape", [(480, 640), (188, 620), (32, 64), (100, 1000), (640, 150)])
def test_the_gpus_matrices_resize_as_opencv_does(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    rows, columns = resampling(shape)
    expected = cv2.resize(image, INPUT_SIZE, interpolation=cv2.INTER_AREA)
    assert np.abs(rows @ image @ columns.T - expected).max() < 1


def unknown_processor(*_):
    raise RuntimeError("unknown architecture")


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("_tokens", unknown_processor, "not run in int8 on cpu: RuntimeError: unknown arch"),
        ("_tokens", lambda *_: np.full((140, 384), np.nan), "wrong results in int8"),
        (
            "_product",  # as if its sums had only 16 bits
            lambda *quads, real=int8._product: real(*quads).astype(np.int16),
            "wrong results in int8",
        ),
    ],
)
def test_auto_leaves_int8_that_throws_or_is_wrong(name, function, message, monkeypatch, caplog):
    monkeypatch.setattr(int8, "is_fast_here", lambda: True)
    monkeypatch.setattr(int8, name, function)
    assert Backbone(device="cpu").precision == "float32"
    assert message in caplog.text
    with pytest.raises(ConfigError, match=message):
        Backbone(precision="int8")


@pytest.mark.data
def test_int8_is_close_to_float32_on_real_and_on_blank_images():
    in_int8, in_float32 = Backbone("", "cpu", "int8"), Backbone("", "cpu", "float32")
    real = [real_frames(name)[-1].image() for name in ("gardens_night", "kitti00", "nordland_tiny")]
    for image in real:
        assert cosine(in_int8(image), in_float32(image)) > 0.97
    for level in (0, 255):
        assert np.isfinite(in_int8(np.full((40, 40), level, np.uint8))).all()


def test_weights_from_a_local_folder(tmp_path):
    with pytest.raises(ConfigError, match=r"no model\.safetensors"):
        Backbone(str(tmp_path))
    shutil.copy(weights.find_weights(""), tmp_path)
    assert Backbone(str(tmp_path)).weights_hash == Backbone().weights_hash
    (tmp_path / weights.FILE).write_bytes(b"not weights")
    with pytest.raises(ConfigError, match="cannot run"):
        Backbone(str(tmp_path))


@pytest.mark.parametrize("setting", ["global_descriptor='none'", "precision='int8'"])
def test_the_tree_alone_and_int8_never_load_torch(setting):
    code = (
        "import sys, numpy as np; from vpr_ros.cli.main import main;"
        "from vpr_ros import LoopDetector;"
        "image = np.random.randint(0, 255, (99, 99), 'u1');"
        f"assert LoopDetector({setting}).add(image, 1).keyframe;"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def assert_retrieves(name, map_path):
    results = run(simulated(), global_descriptor=name, map_path=map_path)
    best = [
        max(result.candidates, key=lambda c: c.descriptor_score).keyframe.id
        for result in results[42:]
    ]
    assert np.mean(np.abs(np.array(best) - np.arange(2, 12)) <= 1) >= 0.8
    assert len(closures_of(results)) >= 12
    with pytest.raises(MapError, match="global_descriptor custom"):
        run([], map_path=map_path)


@pytest.mark.slow
def test_a_model_plugs_in_as_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "example-1.0.dist-info").mkdir()
    (tmp_path / "example-1.0.dist-info/METADATA").write_text(
        "Metadata-Version: 2.1\nName: example\nVersion: 1.0\n"
    )
    (tmp_path / "example-1.0.dist-info/entry_points.txt").write_text(
        "[vpr_ros.descriptors]\nmine = custom_descriptor:Descriptor\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert_retrieves("mine", str(tmp_path / "map"))
    with pytest.raises(ConfigError, match="none, mine"):
        run([], global_descriptor="yours")


@pytest.mark.slow
def test_a_model_plugs_in_as_an_exported_file(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples/custom_descriptor.py", tmp_path / "model.pt2"], check=True
    )
    assert_retrieves(str(tmp_path / "model.pt2"), str(tmp_path / "map"))
    (tmp_path / "broken.pt2").write_bytes(b"broken")
    with pytest.raises(ConfigError, match=r"broken\.pt2 does not work"):
        run([], global_descriptor=str(tmp_path / "broken.pt2"))
