"""The CUDA path against the CPU's. VPR_WEIGHTS may name a folder with the weights."""

import os
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from vpr_ros.features.appearance import unit
from vpr_ros.features.backbone import Backbone
from vpr_ros.features.plugins import load_descriptor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

WEIGHTS = os.environ.get("VPR_WEIGHTS", "")
# More shapes than there are cached graphs. Some are enlarged, and some only along one axis.
SHAPES = [
    (480, 640, 3),
    (480, 640),
    (188, 620),
    (120, 160, 3),
    (32, 64),
    (100, 1000, 3),
    (640, 200),
    (720, 1280, 3),
    (1079, 1917, 3),
    (2160, 3840, 3),
]


def textured(shape, rng):
    """Large blobs under fine grain, which shows whether both devices resize alike."""
    coarse = rng.integers(0, 200, (9, 12, *shape[2:]), np.uint8)
    return cv2.resize(coarse, shape[1::-1]) + rng.integers(0, 56, shape, np.uint8)


@pytest.mark.parametrize("precision", ["float16", "float32"])
def test_the_gpu_agrees_with_the_cpu(precision):
    rng = np.random.default_rng(0)
    images = [textured(shape, rng) for shape in SHAPES * 2]
    cpu = Backbone(WEIGHTS, "cpu", "float32")
    gpu = Backbone(WEIGHTS, "cuda", precision)
    # As in the node, another thread runs the network than the one that loaded it.
    with ThreadPoolExecutor(1) as pool:
        found = list(pool.map(gpu, images))

    cosines = [
        (image.shape, (unit(tokens) * unit(cpu(image))).sum(-1).mean())
        for image, tokens in zip(images, found, strict=True)
    ]
    assert [(shape, cosine) for shape, cosine in cosines if not cosine > 0.99] == []


def test_two_networks_at_once_give_what_each_gives_alone():
    rng = np.random.default_rng(1)
    images = [textured(shape, rng) for shape in SHAPES[:7] * 3]

    def describe(gpu):
        return np.array([gpu(image) for image in images])

    alone = describe(Backbone(WEIGHTS, "cuda"))
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(describe, [Backbone(WEIGHTS, "cuda") for _ in range(2)]))
    assert all(np.array_equal(tokens, alone) for tokens in together)


def test_a_model_that_was_exported_on_the_cpu_runs_on_the_gpu(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, stride=8), torch.nn.Flatten())
    path = str(tmp_path / "model.pt2")
    torch.export.save(torch.export.export(model, (torch.rand(1, 3, 32, 32),)), path)

    image = textured((120, 160, 3), np.random.default_rng(2))
    on_cpu, on_gpu = (load_descriptor(path, device)(image) for device in ("cpu", "cuda"))
    assert on_gpu == pytest.approx(on_cpu, abs=0.01)
