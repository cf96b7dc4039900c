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
# Arguments of the convolution. They go by position, since torch is slow to read so many names.
_SHAPE = ([1, 1], [0, 0], [1, 1], 1)  # stride, padding, dilation and groups
# An output that is not scaled, shifted or activated.
_PLAIN_FLOAT_OUTPUT: tuple = (1.0, 0, torch.float32, "none", [], "")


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
        scales = (weight.abs().amax(1) / _WEIGHT_LEVELS).clamp(min=_SMALLEST_SCALE)
        levels = (weight / scales[:, None]).round()
        self._bias = bias.numpy()
        self._row_sums = (levels.sum(1) * scales).numpy()
        kernel = levels.to(torch.int8)[:, :, None, None]
        input_shape = [1, inputs, 1, tokens]
        packed = torch.ops.onednn.qconv_prepack(kernel, scales, 1.0, 0, *_SHAPE, input_shape)
        zero_points = torch.zeros(outputs, dtype=torch.int64)
        self._weights = (packed, scales, zero_points)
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
        row = torch.from_numpy(levels[None, None].transpose(0, 3, 1, 2))
        result = self._convolve(
            row, scale, 0, *self._weights, torch.from_numpy(bias), *_SHAPE, *_PLAIN_FLOAT_OUTPUT
        )
        return torch.from_numpy(result.numpy()[0, :, 0].T)
