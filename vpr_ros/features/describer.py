"""Everything that is computed from a keyframe's own images."""

import copy
import threading
from collections import defaultdict
from dataclasses import dataclass, replace

import cv2
import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.timing import timed
from vpr_ros.features import depth
from vpr_ros.features.appearance import (
    GRID,
    MIN_STEP,
    Appearance,
    Standardizer,
)
from vpr_ros.features.backbone import Backbone
from vpr_ros.features.grey_image import GreyImage
from vpr_ros.features.local import Extractor, LocalFeatures, to_grey
from vpr_ros.features.masks import FixedParts, read_mask, resize_mask
from vpr_ros.features.pictures import Pictures
from vpr_ros.features.plugins import GlobalDescriptor, load_descriptor
from vpr_ros.features.registration import from_beside
from vpr_ros.features.view import View

# The tangent of 76°. Further off the axis, a point on the plane z = 1 cannot stand for a ray.
_MAX_RAY_LENGTH = 4
_MASK_MARGIN = np.ones((7, 7), np.uint8)  # The edge of a masked part would give features too.
_HALF_VISIBLE = 128  # of a mask's 255: a patch that is less visible is left out


@dataclass(frozen=True)
class Points:
    features: LocalFeatures
    fault: str = ""  # why the calibration, the depth or the right image could not be used
    grey: GreyImage | None = None


@dataclass(frozen=True)
class Description:
    view: View
    descriptor: np.ndarray | None  # None with the vocabulary tree alone
    step: float  # how far the view moved since the last keyframe, from 0 to 1
    fault: str


class Describer:
    """`appearance` and `points` may run at the same time. `combine` then ends the keyframe."""

    def __init__(self, config: Config) -> None:
        self.masks = {camera: read_mask(path) for camera, path in config.masks().items()}
        self.extractor = Extractor(config.local_features, config.max_features)
        self._extracting = threading.Lock()  # OpenCV's detectors keep their scratch space.
        # Names the descriptors. Only maps with the same signature can be used.
        self.signature = {"local_features": config.local_features, "global_descriptor": "none"}
        self.device = "cpu, no network"
        self.is_on_gpu = False
        self._keeps_grey = config.store_grey_images and config.global_descriptor != "none"
        self._backbone = None
        self._custom: GlobalDescriptor | None = None
        if config.global_descriptor != "none":
            threads = max(config.thread_count() - 1, 1)  # One core is left to the local features.
            backbone = Backbone(config.weights, config.device, config.precision, threads)
            self._backbone = backbone
            self.device = f"{backbone.device}, {backbone.precision}"
            self.is_on_gpu = backbone.device == "cuda"
            self.signature.update(global_descriptor="dinov2", weights=backbone.weights_hash)
            if config.global_descriptor != "dinov2":
                from vpr_ros.features.engine import TorchThreads  # Only this needs torch.

                self._torch_threads = TorchThreads(threads)
                self._custom = load_descriptor(config.global_descriptor, backbone.device)
                self.signature.update(global_descriptor=f"custom {self._custom.weights_hash}")
        self.start_session()

    def start_session(self) -> None:
        """Forget what each camera has seen lately."""
        self._standardizers: dict[int, Standardizer] = defaultdict(Standardizer)
        self._fixed_parts: dict[int, FixedParts] = defaultdict(FixedParts)

    def without_memory(self) -> "Describer":
        """A describer with the same network, for images that must leave no trace in this one."""
        other = copy.copy(self)
        other.start_session()
        return other

    def tokens(self, pictures: Pictures) -> np.ndarray | None:
        """The network's output, if there is a network."""
        network = self._backbone
        if network is None:
            return None
        key = ("tokens", pictures.image.shape)
        return pictures.frame.once(key, lambda: network(self.masked(pictures, pictures.image)))

    def work_ahead(self, pictures: Pictures) -> None:
        """Compute what depends on no earlier keyframe. Any thread may do so, at any time."""
        fixed_parts = self._fixed_parts.get(pictures.frame.camera)
        if not (fixed_parts and fixed_parts.had_mask):
            with timed("features"):
                self._unmasked_points(pictures)
        self.tokens(pictures)

    def appearance(self, pictures: Pictures) -> Appearance | None:
        """The patches and the global descriptor."""
        tokens = self.tokens(pictures)
        if tokens is None:
            return None

        usable = np.ones(len(tokens), bool)
        mask = self._mask_of(pictures)
        if mask is not None:
            visible = cv2.resize(mask, GRID[::-1], interpolation=cv2.INTER_AREA).ravel()
            usable = visible >= min(visible.max(), _HALF_VISIBLE)
        standardize = self._standardizers[pictures.frame.camera]
        return standardize(tokens, usable, self.custom_vector(pictures))

    @timed("features")
    def points(self, pictures: Pictures) -> Points:
        """The local features, with rays and depths as far as the sensors allow."""
        fixed_parts = self._fixed_parts[pictures.frame.camera]
        mask = fixed_parts.mask(_size(pictures.working))
        fixed_parts.look(pictures.working)
        return self._unmasked_points(pictures) if mask is None else self._points(pictures, mask)

    def _unmasked_points(self, pictures: Pictures) -> Points:
        """Those of a camera without fixed parts. Its calibration may be read anew at any frame."""
        frame = pictures.frame
        lenses = map(_numbers, (frame.calibration, frame.right_calibration))
        key = ("points", pictures.image.shape, *lenses)
        return frame.once(key, lambda: self._points(pictures, None))

    def _points(self, pictures: Pictures, mask: np.ndarray | None) -> Points:
        size = _size(pictures.working)
        users_mask = self._mask_of(pictures)
        if users_mask is not None:
            users_mask = cv2.erode(resize_mask(users_mask, size), _MASK_MARGIN)
            mask = users_mask if mask is None else mask & users_mask

        with self._extracting:
            points = self.extractor(pictures.working, mask)
        calibration = pictures.frame.calibration
        found = Points(LocalFeatures(points))
        if calibration and len(points):
            found = _with_geometry(points, pictures, calibration)
        if not self._keeps_grey:
            return found

        visible = self.masked(pictures, pictures.working)
        grey = GreyImage.of(visible, calibration if found.features.focal_px else None)
        return replace(found, grey=grey)

    def combine(
        self, pictures: Pictures, change: float, appearance: Appearance | None, points: Points
    ) -> Description:
        """`change` is the share of the image that differs from the last keyframe's."""
        if appearance:
            view = View(points.features, appearance.patches, points.grey)
            description = Description(view, appearance.descriptor, appearance.step, points.fault)
        else:
            step = max(change**2, MIN_STEP)  # Pixels change much sooner than the place does.
            description = Description(View(points.features, None), None, step, points.fault)
        self._fixed_parts[pictures.frame.camera].learn(description.step)
        return description

    def _mask_of(self, pictures: Pictures) -> np.ndarray | None:
        return self.masks.get(pictures.frame.camera)

    def masked(self, pictures: Pictures, image: np.ndarray) -> np.ndarray:
        """One of the pictures' forms, black under the user's mask."""
        mask = self._mask_of(pictures)
        if mask is None:
            return image
        return cv2.bitwise_and(image, image, mask=resize_mask(mask, _size(image)))

    def custom_vector(self, pictures: Pictures) -> np.ndarray | None:
        if self._custom is None:
            return None
        conversion = cv2.COLOR_GRAY2RGB if pictures.image.ndim == 2 else cv2.COLOR_BGR2RGB
        rgb = cv2.cvtColor(self.masked(pictures, pictures.image), conversion)
        with self._torch_threads():
            return self._custom(rgb)


def _size(image: np.ndarray) -> tuple[int, int]:
    """Width and height."""
    return image.shape[1], image.shape[0]


def _numbers(lens: Calibration | None) -> tuple | None:
    """All that rays and depths depend on."""
    if lens is None:
        return None
    rotation = None if lens.rectified_R_camera is None else lens.rectified_R_camera.tobytes()
    return lens.size, lens.matrix.tobytes(), lens.model, lens.distortion, rotation, lens.baseline_m


def _with_geometry(points: np.ndarray, pictures: Pictures, calibration: Calibration) -> Points:
    size = _size(pictures.working)
    try:
        depth.check_size(calibration, pictures.grey.shape)
    except BadMessage as error:
        return Points(LocalFeatures(points), str(error))

    points["ray"] = calibration.normalize(depth.rescale(points["xy"], size, calibration.size))
    points = points[np.linalg.norm(points["ray"], axis=1) < _MAX_RAY_LENGTH]
    # Rounded as a map stores it, so that a view is the same before and after it is stored.
    focal_px = float(np.float32(calibration.focal_px * size[0] / calibration.size[0]))

    try:
        _fill_in_depths(points, pictures, calibration)
    except BadMessage as error:
        return Points(LocalFeatures(points, focal_px), str(error))
    return Points(LocalFeatures(points, focal_px))


def _fill_in_depths(points: np.ndarray, pictures: Pictures, calibration: Calibration) -> None:
    frame = pictures.frame
    size = _size(pictures.working)
    if frame.depth and frame.depth_sensor and len(points):
        measured = from_beside(points["ray"], frame.depth(), frame.depth_sensor)
    elif frame.depth:
        measured = depth.from_depth_image(points["xy"], size, frame.depth())
    elif frame.right_image and frame.right_calibration and len(points):
        images = (pictures.grey, to_grey(frame.right_image()))
        calibrations = (calibration, frame.right_calibration)
        measured = depth.from_stereo(points["xy"], size, images, calibrations)
    else:
        return
    points["inverse_depth"], points["inverse_depth_sigma"] = measured
