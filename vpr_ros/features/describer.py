"""Everything that is computed from a keyframe's own images."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame
from vpr_ros.features import depth
from vpr_ros.features.appearance import GRID, Appearance, Standardizer
from vpr_ros.features.local import Extractor, LocalFeatures, to_grey
from vpr_ros.features.masks import FixedParts, read_mask, resize_mask
from vpr_ros.features.plugins import load_descriptor


class Describer:
    def __init__(self, config: Config) -> None:
        self.mask = read_mask(config.mask) if config.mask else None
        self._extractor = Extractor(config.local_features, config.max_features)
        self.signature = {"local_features": config.local_features, "global_descriptor": "none"}
        self.device, self.network_is_slow = "cpu, no network", False
        self._backbone = self._custom = None
        if config.global_descriptor != "none":
            from vpr_ros.features.backbone import (
                Backbone,  # Only here, so that the tree alone never loads torch.
            )

            self._backbone = backbone = Backbone(
                config.weights, config.device, config.precision, config.thread_count()
            )
            self.device, self.network_is_slow = (
                f"{backbone.device}, {backbone.precision}",
                backbone.device == "cpu",
            )
            self.signature.update(global_descriptor="dinov2", weights=backbone.weights_hash)
            if config.global_descriptor != "dinov2":
                self._custom = load_descriptor(config.global_descriptor, backbone.device)
                self.signature.update(global_descriptor=f"custom {self._custom.weights_hash}")
        self.start_session()

    def start_session(self) -> None:
        self._standardizers: dict[int, Standardizer] = defaultdict(Standardizer)
        self.fixed_parts: dict[int, FixedParts] = defaultdict(FixedParts)

    def tokens(
        self,
        images: Sequence[np.ndarray],
        cameras: Sequence[int],
        core_is_taken: Callable[[], bool] = lambda: False,
    ) -> Sequence[np.ndarray | None]:
        """The network's output for each image. It has no memory, so it may run ahead in batches."""
        if self._backbone is None:
            return [None] * len(images)
        return list(
            self._backbone(
                [self._masked(*pair) for pair in zip(images, cameras, strict=True)], core_is_taken
            )
        )

    def _masked(self, image: np.ndarray, camera: int) -> np.ndarray:
        if self.mask is None or camera:
            return image
        return cv2.bitwise_and(image, image, mask=resize_mask(self.mask, image.shape[1::-1]))

    def appearance(self, image: np.ndarray, camera: int, tokens: np.ndarray) -> Appearance:
        usable = np.ones(len(tokens), bool)
        if self.mask is not None and not camera:
            share = cv2.resize(self.mask, GRID[::-1], interpolation=cv2.INTER_AREA).ravel()
            usable = share >= min(share.max(), 128)
        custom = None
        if self._custom:
            conversion = cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB
            custom = self._custom(cv2.cvtColor(self._masked(image, camera), conversion))
        return self._standardizers[camera](tokens, usable, custom)

    def local_features(
        self, frame: Frame, grey: np.ndarray, working: np.ndarray
    ) -> tuple[LocalFeatures, str]:
        """The features, with rays and depths as far as the sensors allow, and what was wrong with a sensor's data."""
        size = working.shape[1], working.shape[0]
        mask = self.fixed_parts[frame.camera].mask(size)
        self.fixed_parts[frame.camera].look(working)
        if self.mask is not None and not frame.camera:
            own = cv2.erode(resize_mask(self.mask, size), np.ones((7, 7), np.uint8))
            mask = own if mask is None else mask & own
        points, calibration, focal_px = self._extractor(working, mask), frame.calibration, 0.0
        try:
            if calibration and len(points):
                depth.check_size(calibration, grey.shape)
                points["ray"] = calibration.normalize(
                    depth.rescale(points["xy"], size, calibration.size)
                )
                points = points[
                    np.linalg.norm(points["ray"], axis=1) < 4
                ]  # A pinhole cannot stand in beyond 76°.
                focal_px = float(np.float32(calibration.focal_px * size[0] / calibration.size[0]))
            if focal_px and frame.depth:
                measured = depth.from_depth_image(points["xy"], size, frame.depth())
                points["inverse_depth"], points["inverse_depth_sigma"] = measured
            elif calibration and len(points) and frame.right_image and frame.right_calibration:
                images, calibrations = (
                    (grey, to_grey(frame.right_image())),
                    (calibration, frame.right_calibration),
                )
                measured = depth.from_stereo(points["xy"], size, images, calibrations)
                points["inverse_depth"], points["inverse_depth_sigma"] = measured
        except BadMessage as error:
            return LocalFeatures(points, focal_px), str(error)
        return LocalFeatures(points, focal_px), ""
