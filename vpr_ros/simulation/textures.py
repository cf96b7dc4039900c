"""Random murals: each has its own colours and kinds of shape, and detail at several scales."""

import colorsys
import string

import cv2
import numpy as np


def mural(
    rng: np.random.Generator, size_m: tuple[float, float], px_per_m: float, shapes_per_m2: float
) -> np.ndarray:
    """A BGR texture for a surface of this width and height."""
    width, height = (max(8, round(metres * px_per_m)) for metres in size_m)
    hue, contrast_hue = rng.random(2)

    def colour(lightness: float) -> tuple[int, ...]:
        shade = (contrast_hue if rng.random() < 0.3 else hue) + rng.normal(0, 0.04)
        return tuple(
            round(255 * value)
            for value in colorsys.hls_to_rgb(shade % 1, lightness, rng.uniform(0.3, 0.9))
        )

    ground = rng.uniform(0.3, 0.8)
    wash = np.array(
        [[colour(ground + rng.uniform(-0.1, 0.1)) for _ in range(4)] for _ in range(3)], np.uint8
    )
    texture = cv2.resize(wash, (width, height), interpolation=cv2.INTER_CUBIC)
    kinds = rng.choice(6, 2, replace=False)
    radii_m = 0.04 * 12 ** (rng.random(round(shapes_per_m2 * size_m[0] * size_m[1])) ** 2.5)
    for radius_m in sorted(radii_m, reverse=True):
        centre = rng.random(2) * (width, height)
        _draw(
            texture,
            rng,
            rng.choice(kinds),
            centre,
            radius_m * px_per_m,
            colour(rng.uniform(0.05, 0.95)),
        )
    grain = rng.integers(0, 30, (height // 5 + 1, width // 5 + 1), dtype=np.uint8)
    grain = cv2.cvtColor(
        cv2.resize(grain, (width, height), interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2BGR
    )
    return cv2.subtract(texture, grain)


def _draw(
    texture: np.ndarray,
    rng: np.random.Generator,
    kind: int,
    centre: np.ndarray,
    radius: float,
    ink: tuple[int, ...],
) -> None:
    at, stroke = (int(centre[0]), int(centre[1])), max(2, round(radius / 5))
    corners = (centre + rng.uniform(-1.4, 1.4, (5, 2)) * radius).astype(np.int32)
    axes = round(radius), round(radius * rng.uniform(0.4, 1))
    if kind == 0:
        cv2.rectangle(texture, tuple(corners[0].tolist()), tuple(corners[1].tolist()), ink, -1)
    elif kind == 1:
        cv2.ellipse(texture, at, axes, rng.uniform(0, 180), 0, 360, ink, -1, cv2.LINE_AA)
    elif kind == 2:
        cv2.fillPoly(texture, [corners[:3]], ink, cv2.LINE_AA)
    elif kind == 3:
        cv2.polylines(texture, [corners], False, ink, stroke, cv2.LINE_AA)
    elif kind == 4:
        cv2.ellipse(
            texture,
            at,
            axes,
            rng.uniform(0, 360),
            0,
            rng.uniform(150, 360),
            ink,
            stroke,
            cv2.LINE_AA,
        )
    else:
        word = "".join(rng.choice(list(string.ascii_uppercase + string.digits), rng.integers(1, 4)))
        cv2.putText(
            texture, word, at, cv2.FONT_HERSHEY_DUPLEX, radius / 14, ink, stroke, cv2.LINE_AA
        )
