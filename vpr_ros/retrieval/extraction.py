"""Reads a set of images once, and keeps what the methods need of each."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.core.frame import Frame
from vpr_ros.features.appearance import PATCH_SIZE, TOKEN_SIZE, projection, unit
from vpr_ros.features.describer import Describer
from vpr_ros.features.pictures import Pictures, load_pictures
from vpr_ros.features.view import View
from vpr_ros.keyframes import thumbnails
from vpr_ros.maps.place_map import TREE_FEATURES
from vpr_ros.retrieval.descriptors import thumbnail


@dataclass(frozen=True)
class ImageSet:
    """Each array and list has an entry for each usable image, or none if it is not needed."""

    usable: np.ndarray  # the numbers of those images in the set, in the order of reading
    patches: np.ndarray  # (images, patches, PATCH_SIZE), of unit length
    plugin: np.ndarray
    thumbnails: np.ndarray
    words: list[np.ndarray]  # the descriptors of local features, for the tree
    views: list[View] = field(default_factory=list)  # points and grey images, for a proof
    faults: dict[int, str] = field(default_factory=dict)  # why an image is not usable, by number


class Extraction:
    def __init__(self, config: Config, needs: Collection[str]) -> None:
        """`needs` are those of the methods. The network is loaded only if one of them uses it."""
        _check_parameter(config.global_descriptor, needs)
        if "patches" not in needs and "plugin" not in needs:
            config = replace(config, global_descriptor="none")
        self._describer = Describer(replace(config, store_grey_images="views" in needs))
        self._needs = needs
        self._plugin_length = 0
        self.device = self._describer.device

    def __call__(self, frames: Iterable[Frame], stamps_ns: np.ndarray) -> ImageSet:
        """Takes the first frame with each of the set's stamps."""
        waiting = {stamp_ns: number for number, stamp_ns in enumerate(stamps_ns.tolist())}
        usable = []
        faults = {}
        found: dict[str, list[Any]] = {need: [] for need in _EXTRACTORS}
        for frame in frames:
            number = waiting.pop(frame.stamp_ns, None)
            if number is None:
                continue
            try:
                pictures = _load(frame)
            except BadMessage as error:
                faults[number] = str(error)
                continue
            usable.append(number)
            for need in self._needs:
                found[need].append(_EXTRACTORS[need](self._describer, pictures))
            if found["plugin"]:
                self._check_length(len(found["plugin"][-1]))

        return ImageSet(
            usable=np.array(usable, int),
            patches=np.array(found["patches"]),
            plugin=np.array(found["plugin"]),
            thumbnails=np.array(found["thumbnails"]),
            words=found["words"],
            views=found["views"],
            faults=faults,
        )

    def _check_length(self, length: int) -> None:
        self._plugin_length = self._plugin_length or length
        if length != self._plugin_length:
            raise ConfigError(
                f"global_descriptor has given vectors of {self._plugin_length} and of {length} "
                "numbers, but all must have one length"
            )


def _check_parameter(global_descriptor: str, needs: Collection[str]) -> None:
    has_plugin = global_descriptor not in ("dinov2", "none")
    if "plugin" in needs and not has_plugin:
        raise ConfigError("the step plugin needs your model: -p global_descriptor:=model.pt2")
    if has_plugin and "plugin" not in needs:
        raise ConfigError(f"no method has the step plugin, so {global_descriptor} would go unused")
    if "patches" in needs and global_descriptor == "none":
        raise ConfigError("a method needs the network's patches, but global_descriptor is none")


def _load(frame: Frame) -> Pictures:
    """Only the image counts, since not every set has calibration or depth."""
    pictures = load_pictures(Frame(frame.stamp_ns, frame.image))
    if thumbnails.is_blank(thumbnails.thumbnail(pictures.working)):
        raise BadMessage("it is blank")  # All blank images would match each other.
    return pictures


def _patches(describer: Describer, pictures: Pictures) -> np.ndarray:
    tokens = describer.tokens(pictures)
    return unit(tokens @ projection(TOKEN_SIZE, PATCH_SIZE))


def _plugin(describer: Describer, pictures: Pictures) -> np.ndarray:
    # A copy, since a model may write each result into the same memory.
    vector = np.array(describer.custom_vector(pictures), np.float32).ravel()
    if not np.isfinite(vector).all():
        raise ConfigError("global_descriptor has given a vector that is not finite")
    return vector


def _thumbnail(describer: Describer, pictures: Pictures) -> np.ndarray:
    return thumbnail(describer.masked(pictures, pictures.grey))


def _words(describer: Describer, pictures: Pictures) -> np.ndarray:
    return describer.points(pictures).features.descriptors[:TREE_FEATURES]


def _view(describer: Describer, pictures: Pictures) -> View:
    points = describer.points(pictures)
    return View(points.features, None, points.grey)


_EXTRACTORS = {
    "patches": _patches,
    "plugin": _plugin,
    "thumbnails": _thumbnail,
    "words": _words,
    "views": _view,
}
