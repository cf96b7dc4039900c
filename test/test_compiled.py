"""Compiled loops against NumPy and OpenCV."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vpr_ros.core.products import invert_3x3
from vpr_ros.features import scale_space
from vpr_ros.features.resizing import by_area
from vpr_ros.matching import nearest

CHECK = """
import numpy as np
from vpr_ros.core.compiled import Floats2, compiled
from vpr_ros.core.products import multiply
from vpr_ros.features.int8 import is_fast_here, products_are_right

@compiled
def product(left: Floats2, right: Floats2) -> np.ndarray:
    out = np.empty((len(left), right.shape[1]), np.float32)
    multiply(left, right, out)
    return out

rng = np.random.default_rng(0)
left, right = rng.random((16, 37), np.float32), rng.random((37, 96), np.float32)
print(products_are_right(), np.allclose(product(left, right), left @ right), is_fast_here())
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instructions")
@pytest.mark.parametrize(
    ("flag", "features"),
    [
        ("sse2", "+sse2"),
        ("avx2", "+avx2,+fma"),
        ("avx_vnni", "+avx2,+fma,+avxvnni"),
        ("avx512_vnni", "+avx512f,+avx512vl,+avx512vnni"),
    ],
)
def test_products_are_right_with_each_set_of_instructions(flag, features, tmp_path):
    if flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor has no {flag}")
    (tmp_path / "check.py").write_text(CHECK)
    settings = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    printed = subprocess.check_output(
        [sys.executable, tmp_path / "check.py"], env=os.environ | settings, text=True
    )
    assert printed.split() == ["True", "True", str(flag != "sse2")]


@given(st.integers(1, 130), st.integers(2, 130), st.sampled_from([128, 256]), st.integers(0, 99))
def test_the_nearest_descriptors_are_numpys(queries, matches, dimension, seed):
    rng = np.random.default_rng(seed)
    query, match = (17 * rng.integers(0, 16, (n, dimension), np.uint8) for n in (queries, matches))
    a, b = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (query, match))
    cosines = a @ b.T

    found, of_match = nearest._nearest(query, match)
    index, top, second = found[:, :queries]
    ordered = np.sort(cosines, axis=1)
    assert cosines[np.arange(queries), index] == pytest.approx(ordered[:, -1], abs=1e-5)
    assert top / nearest._ONE == pytest.approx(ordered[:, -1], abs=1e-5)
    assert second / nearest._ONE == pytest.approx(ordered[:, -2], abs=1e-5)
    assert of_match / nearest._ONE == pytest.approx(cosines.max(axis=0), abs=1e-5)


def test_inverses_are_lapacks():
    for matrix in np.random.default_rng(0).normal(size=(20, 3, 3)):
        inverse = np.empty((3, 3))
        invert_3x3(matrix, inverse)
        assert inverse == pytest.approx(np.linalg.inv(matrix))


SIDES = st.integers(1, 200)


@given(SIDES, SIDES, SIDES, SIDES, st.sampled_from([(), (3,)]))
def test_resizing_is_opencvs(height, width, new_height, new_width, channels):
    larger = np.random.default_rng(0).integers(0, 256, (height, width + 3, *channels), np.uint8)
    image = larger[:, 3:]
    expected = cv2.resize(image, (new_width, new_height), interpolation=cv2.INTER_AREA)
    found = by_area(image, (new_width, new_height))
    assert found.shape == expected.shape
    assert cv2.absdiff(found, expected).max() <= 1


@given(st.integers(8, 90), st.integers(8, 90))
def test_the_scale_space_is_blurred_as_by_opencv(height, width):
    grey = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    stack = scale_space.find_blobs(grey).pixels[: scale_space.STACK_HEIGHT * grey.size]
    expected = grey.astype(np.float32)
    sigmas = [scale_space.FIRST_BLUR, *scale_space.added_sigmas()]
    for found, sigma in zip(stack.reshape(-1, height, width), sigmas, strict=True):
        expected = cv2.GaussianBlur(expected, (scale_space.kernel_side(sigma),) * 2, sigma)
        assert np.abs(found - expected).max() < 1e-3
