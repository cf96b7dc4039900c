"""The CUDA path against the CPU's. VPR_WEIGHTS may name a folder with the weights."""

import os
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from vpr_ros.features.appearance import unit
from vpr_ros.features.backbone import Backbone

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("shape", [(480, 640, 3), (188, 620), (120, 160, 3), (720, 1280, 3)])
def test_the_gpu_agrees_with_the_cpu(shape):
    rng = np.random.default_rng(0)
    coarse_images = [rng.integers(0, 256, (9, 12, *shape[2:]), np.uint8) for _ in range(3)]
    images = [cv2.resize(coarse, shape[1::-1]) for coarse in coarse_images]
    weights = os.environ.get("VPR_WEIGHTS", "")
    expected = unit(Backbone(weights, "cpu", "float32")(images))

    gpu = Backbone(weights, "cuda")
    # As in the node, another thread runs the network than the one that loaded it.
    with ThreadPoolExecutor(1) as pool:
        singly = np.concatenate([pool.submit(gpu, [image]).result() for image in images])
    for tokens in (singly, gpu(images)):
        assert (unit(tokens) * expected).sum(-1).mean(-1).min() > 0.99
