"""Linear layers in 8-bit integers on the CPU, which take half the time of float32.

The products are oneDNN's, through the operators that torchao compiles its x86 models to. They take
plain integer tensors, so nothing here depends on torch's quantized tensor types or on TorchScript.
"""

import cv2
import torch
from torch import Tensor

_WEIGHT_LEVELS = 127
# Seven bits, not eight: without VNNI, the processor adds two products in 16 bits, and larger
# inputs would overflow.
_INPUT_LEVELS = 127
_SMALLEST_SCALE = 1e-12  # for values that are all zero
_ONE_BY_ONE = {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1], "groups": 1}


def is_fast_here() -> bool:
    """Whether oneDNN has fast kernels for this processor. Elsewhere, float32 may be faster."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class Int8Linear:
    """Each row of the weights has its own scale. Each input gets one scale, from its own range.

    It runs as a 1x1 convolution over a row of tokens. oneDNN packs a convolution's weights once,
    but on AVX2 those of a matrix product at every call, which costs a sixth more.
    """

    def __init__(self, weight: Tensor, bias: Tensor, tokens: int) -> None:
        """`weight` is (outputs, inputs), and `bias` (outputs,). Inputs will have `tokens` rows."""
        outputs, inputs = weight.shape
        self._scales = (weight.abs().amax(1) / _WEIGHT_LEVELS).clamp(min=_SMALLEST_SCALE)
        self._zero_points = torch.zeros(outputs, dtype=torch.int64)
        levels = (weight / self._scales[:, None]).round()
        self._bias = bias.numpy()
        self._row_sums = (levels.sum(1) * self._scales).numpy()
        self._packed = torch.ops.onednn.qconv_prepack(
            weight=levels.to(torch.int8)[:, :, None, None],
            w_scales=self._scales,
            x_scale=1.0,
            x_zp=0,
            x_shape=[1, inputs, 1, tokens],
            **_ONE_BY_ONE,
        )
        self._convolve = torch.ops.onednn.qconv2d_pointwise.default

    def __call__(self, x: Tensor) -> Tensor:
        """(tokens, inputs) float32 to (tokens, outputs) float32."""
        # OpenCV scales, shifts and rounds in one pass. torch needs three, and four times as long.
        values = x.numpy()
        lowest, highest, _, _ = cv2.minMaxLoc(values)
        scale = max((max(highest, 0) - min(lowest, 0)) / _INPUT_LEVELS, _SMALLEST_SCALE)
        shift = round(-min(lowest, 0) / scale)
        levels = cv2.convertScaleAbs(values, alpha=1 / scale, beta=shift)

        # The shift made all inputs positive. The bias takes out what that adds to each output.
        bias = self._bias - shift * scale * self._row_sums

        # Shapes change in NumPy: each torch call gives up the GIL, and must wait to get it back.
        result = self._convolve(
            qx=torch.from_numpy(levels[None, None].transpose(0, 3, 1, 2)),
            x_scale=scale,
            x_zero_point=0,
            qw=self._packed,
            w_scale=self._scales,
            w_zero_point=self._zero_points,
            bias=torch.from_numpy(bias),
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            attr="none",
            scalars=[],
            algorithm="",
            **_ONE_BY_ONE,
        )
        return torch.from_numpy(result.numpy()[0, :, 0].T)
