"""DINOv2 in 8-bit integers on the CPU, as one compiled call. A test holds it to `dinov2`.

A matrix here has a row for each feature and a column for each token. So every inner loop runs along
the tokens, and none has to sum across a vector. Each row of weights has its own scale, and so has
each token.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vpr_ros.core.compiled import Bytes3, Floats2, Ints2, Ints3, compiled, helper
from vpr_ros.core.products import COLUMNS, MAX_RIGHT_BYTE, MAX_RUN_SUM, ROWS, RUN, multiply
from vpr_ros.features.appearance import GRID, TOKEN_SIZE
from vpr_ros.features.checkpoint import (
    HEADS,
    HIDDEN_SIZE,
    MID_GREY,
    NORM_EPSILON,
    PATCH_PX,
    TOKENS,
    Checkpoint,
    Linear,
    resized,
)

_WIDTH = TOKENS + -TOKENS % COLUMNS  # The tokens that fill it up are never attended to.
_HEAD_SIZE = TOKEN_SIZE // HEADS
_WEIGHT_LEVELS = 127
# For the weights of one sign that share a sum in a run. Rounding adds half a level to each.
_RUN_LEVELS = MAX_RUN_SUM // MAX_RIGHT_BYTE - RUN
# Numba would compute in float64 with any other kind of number.
_f = np.float32
_SMALLEST_STEP = _f(1e-12)  # for values that are all alike
_PER_SCORE = _f(_HEAD_SIZE**-0.5)
# GELU is x times the logistic function of this cubic (Hendrycks and Gimpel, 2016).
_GELU_LINEAR = _f(2 * (2 / np.pi) ** 0.5)
_GELU_CUBIC = _f(0.044715 * _GELU_LINEAR)


class _Layers(NamedTuple):
    """One layer of each block. The arrays after the first are (blocks, outputs)."""

    quads: Ints3  # (blocks, outputs, inputs / 4)
    scales: Floats2
    sums: Floats2  # of each row of weights
    biases: Floats2


class _Weights(NamedTuple):
    embedding: Floats2
    offsets: Floats2  # (TOKEN_SIZE, _WIDTH)
    attend: _Layers
    mix: _Layers
    expand: _Layers
    contract: _Layers


class _Levels(NamedTuple):
    """A matrix in bytes. A token's value is its `lowest`, plus its `step` times the byte."""

    quads: np.ndarray
    lowest: np.ndarray
    step: np.ndarray


def is_fast_here() -> bool:
    from vpr_ros.core.product_tiles import HAS_FAST_QUADS

    return HAS_FAST_QUADS


def products_are_right() -> bool:
    """Whether this processor's instructions give NumPy's result, also for the largest sums."""
    rng = np.random.default_rng(0)
    quads, _, _ = _quantized_weights(rng.normal(0, 1, (ROWS, TOKEN_SIZE)))
    left = quads.view(np.int8)
    right = rng.integers(0, MAX_RIGHT_BYTE, (COLUMNS, TOKEN_SIZE), np.int8)
    right[:ROWS] = MAX_RIGHT_BYTE * (left > 0)
    return np.array_equal(_product(quads, right.view(np.int32).T), left.astype(int) @ right.T)


@compiled
def _product(left: Ints2, right: Ints2) -> np.ndarray:
    out = np.empty((ROWS, COLUMNS), np.int32)
    multiply(left, right, out)
    return out


class Int8Network:
    def __init__(self, checkpoint: Checkpoint) -> None:
        blocks = checkpoint.blocks
        self._weights = _Weights(
            embedding=checkpoint.embedding.copy(),
            offsets=np.pad(checkpoint.offsets, [(0, _WIDTH - TOKENS), (0, 0)]).T.copy(),
            attend=_quantized_layers([block.attend for block in blocks]),
            mix=_quantized_layers([block.mix for block in blocks]),
            expand=_quantized_layers([block.expand for block in blocks]),
            contract=_quantized_layers([block.contract for block in blocks]),
        )
        self._weights.embedding.flags.writeable = False
        self._weights.offsets.flags.writeable = False

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(patches, TOKEN_SIZE) float32 tokens of a grey or BGR image."""
        return _tokens(resized(image), self._weights)


def _quantized_layers(layers: Sequence[Linear]) -> _Layers:
    quads, scales, sums = zip(*(_quantized_weights(each.weight) for each in layers), strict=True)
    arrays = [np.array(each) for each in (quads, scales, sums, [layer.bias for layer in layers])]
    for array in arrays:
        array.flags.writeable = False
    return _Layers(*arrays)


@compiled
def _quantized_weights(weights: Floats2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The quads, and each row's scale and sum."""
    outputs, inputs = weights.shape
    levels = np.empty((outputs, inputs), np.int8)
    scales = np.empty(outputs, np.float32)
    sums = np.zeros(outputs, np.float32)
    for row in range(outputs):
        scale = _scale(weights[row])
        for n in range(inputs):
            level = np.rint(weights[row, n] / scale)
            levels[row, n] = level
            sums[row] += level * scale
        scales[row] = scale
    return levels.view(np.int32), scales, sums


@helper
def _scale(row: np.ndarray) -> np.float32:
    """The finest at which no weight and no run overflows."""
    scale = _SMALLEST_STEP
    for run in range(0, len(row), 4 * RUN):
        for half in (0, 2):
            total = size = _f(0)
            for first in range(run + half, run + 4 * RUN, 4):
                a, b = row[first], row[first + 1]
                total += a + b
                size += abs(a) + abs(b)
                scale = _most(scale, _most(abs(a), abs(b)) / _f(_WEIGHT_LEVELS))
            of_one_sign = (size + abs(total)) / _f(2)
            scale = _most(scale, of_one_sign / _f(_RUN_LEVELS))
    return scale


@compiled
def _tokens(image: Bytes3, weights: _Weights) -> np.ndarray:
    x = _embedded(image, weights)
    projected = np.empty((3 * TOKEN_SIZE, _WIDTH), np.float32)
    hidden = np.empty((HIDDEN_SIZE, _WIDTH), np.float32)
    for block in range(len(weights.attend.quads)):
        _apply(weights.attend, block, _normalized(x), projected, np.bool_(False))
        _apply(weights.mix, block, _quantized(_attention(projected)), x, np.bool_(True))
        _apply(weights.expand, block, _normalized(x), hidden, np.bool_(False))
        _gelu(hidden)
        _apply(weights.contract, block, _quantized(hidden), x, np.bool_(True))

    mean, gain = _moments(x)
    tokens = np.empty((TOKENS - 1, TOKEN_SIZE), np.float32)
    for token in range(1, TOKENS):
        for feature in range(TOKEN_SIZE):
            tokens[token - 1, feature] = (x[feature, token] - mean[token]) * gain[token]
    return tokens


@helper
def _embedded(image: np.ndarray, weights: _Weights) -> np.ndarray:
    pixels = np.zeros((3 * PATCH_PX**2, _WIDTH), np.float32)
    for patch in range(TOKENS - 1):
        top = patch // GRID[1] * PATCH_PX
        left = patch % GRID[1] * PATCH_PX
        for y in range(PATCH_PX):
            for x in range(PATCH_PX):
                for colour in range(3):
                    level = _f(image[top + y, left + x, colour]) - _f(MID_GREY)
                    pixels[3 * (y * PATCH_PX + x) + colour, 1 + patch] = level

    embedded = np.empty((TOKEN_SIZE, _WIDTH), np.float32)
    multiply(weights.embedding, pixels, embedded)
    for feature in range(TOKEN_SIZE):
        for token in range(_WIDTH):
            embedded[feature, token] += weights.offsets[feature, token]
    return embedded


@helper
def _apply(layers: _Layers, block: int, given: _Levels, out: np.ndarray, adds: np.bool_) -> None:
    """Writes a layer's outputs to `out`, or adds them to it."""
    sums = np.empty((ROWS, _WIDTH), np.int32)
    for group in range(len(out) // ROWS):
        first = group * ROWS
        multiply(layers.quads[block, first : first + ROWS], given.quads, sums)
        for row in range(ROWS):
            scale = layers.scales[block, first + row]
            weight_sum = layers.sums[block, first + row]
            bias = layers.biases[block, first + row]
            outputs = out[first + row]
            for token in range(_WIDTH):
                value = _f(sums[row, token]) * given.step[token] * scale
                value += given.lowest[token] * weight_sum + bias
                outputs[token] = outputs[token] + value if adds else value


@helper
def _quantized(x: np.ndarray) -> _Levels:
    lowest = np.zeros(_WIDTH, np.float32)
    highest = np.zeros(_WIDTH, np.float32)
    for feature in range(len(x)):
        for token in range(_WIDTH):
            lowest[token] = _least(lowest[token], x[feature, token])
            highest[token] = _most(highest[token], x[feature, token])

    step = np.empty(_WIDTH, np.float32)
    per_step = np.empty(_WIDTH, np.float32)
    for token in range(_WIDTH):
        step[token] = _most((highest[token] - lowest[token]) / _f(MAX_RIGHT_BYTE), _SMALLEST_STEP)
        per_step[token] = _f(1) / step[token]

    quads = np.empty((len(x) // 4, _WIDTH), np.int32)
    for row in range(len(quads)):
        for token in range(_WIDTH):
            offset = _f(0.5) - lowest[token] * per_step[token]
            quad = np.int32(0)
            for byte in range(4):
                level = np.int32(x[4 * row + byte, token] * per_step[token] + offset)
                quad = np.int32(quad | level << 8 * byte)
            quads[row, token] = quad
    return _Levels(quads, lowest, step)


@helper
def _normalized(x: np.ndarray) -> _Levels:
    """A layer norm changes no byte, but only what the bytes stand for."""
    levels = _quantized(x)
    mean, gain = _moments(x)
    for token in range(_WIDTH):
        levels.lowest[token] = (levels.lowest[token] - mean[token]) * gain[token]
        levels.step[token] *= gain[token]
    return levels


@helper
def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each token's mean, and one over its standard deviation."""
    mean = np.zeros(_WIDTH, np.float32)
    gain = np.zeros(_WIDTH, np.float32)
    for feature in range(TOKEN_SIZE):
        for token in range(_WIDTH):
            mean[token] += x[feature, token]
            gain[token] += x[feature, token] * x[feature, token]
    for token in range(_WIDTH):
        mean[token] /= TOKEN_SIZE
        variance = gain[token] / TOKEN_SIZE - mean[token] * mean[token]
        gain[token] = 1 / np.sqrt(variance + NORM_EPSILON)
    return mean, gain


@helper
def _attention(projected: np.ndarray) -> np.ndarray:
    """From the queries, keys and values of all heads, one below the other."""
    attended = np.empty((TOKEN_SIZE, _WIDTH), np.float32)
    scores = np.empty((_WIDTH, _WIDTH), np.float32)  # a row for each key
    for start in range(0, TOKEN_SIZE, _HEAD_SIZE):
        queries = projected[start:][:_HEAD_SIZE]
        keys = projected[start + TOKEN_SIZE :][:_HEAD_SIZE]
        values = projected[start + 2 * TOKEN_SIZE :][:_HEAD_SIZE]
        multiply(keys.T, queries, scores)
        _softmax(scores)
        multiply(values, scores[:TOKENS], attended[start:][:_HEAD_SIZE])
    return attended


@helper
def _softmax(scores: np.ndarray) -> None:
    highest = np.zeros(_WIDTH, np.float32)
    for query in range(_WIDTH):
        highest[query] = scores[0, query]
    for key in range(TOKENS):
        for query in range(_WIDTH):
            highest[query] = _most(highest[query], scores[key, query])

    totals = np.zeros(_WIDTH, np.float32)
    for key in range(TOKENS):
        for query in range(_WIDTH):
            scores[key, query] = _exp((scores[key, query] - highest[query]) * _PER_SCORE)
            totals[query] += scores[key, query]

    for query in range(_WIDTH):
        totals[query] = _f(1) / totals[query]
    for key in range(TOKENS):
        for query in range(_WIDTH):
            scores[key, query] *= totals[query]


@helper
def _gelu(hidden: np.ndarray) -> None:
    for feature in range(HIDDEN_SIZE):
        for token in range(_WIDTH):
            x = hidden[feature, token]
            hidden[feature, token] = x / (_f(1) + _exp(-x * (_GELU_LINEAR + _GELU_CUBIC * x * x)))


@helper
def _exp(x: np.float32) -> np.float32:
    """The 32nd power of a Taylor series, which is exact where it counts. The library's is scalar.

    Under the lower limit, numbers would become denormal, which some processors are slow with.
    """
    x = _least(_most(x, _f(-30)), _f(30)) * _f(1 / 32)
    power = _f(1) + x * (_f(1) + x * (_f(1 / 2) + x * (_f(1 / 6) + x * _f(1 / 24))))
    for _ in range(5):
        power *= power
    return power


@helper
def _least(a: np.float32, b: np.float32) -> np.float32:
    """Unlike `min`, this is one instruction."""
    return a if a < b else b


@helper
def _most(a: np.float32, b: np.float32) -> np.float32:
    return a if a > b else b
