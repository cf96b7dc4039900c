"""A folder of images as a recording."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from vpr_ros.core.durations import to_ns
from vpr_ros.core.frame import Frame
from vpr_ros.io.folders.depth_unit import assumed_unit
from vpr_ros.io.folders.layouts import Stream, read_layout
from vpr_ros.io.images.image_files import load_image, load_tum_depth
from vpr_ros.io.options import InputOptions, Recording
from vpr_ros.io.pairing.timeline import Timeline


class FolderRecording(Recording):
    def __init__(self, path: Path, options: InputOptions) -> None:
        self.path = path
        self._options = options
        self._layout = read_layout(path, options.fps)

        images = self._layout.images
        first_ns = images[0].stamp_ns
        self._images = [image for image in images if options.includes(image.stamp_ns - first_ns)]
        if not self._images:
            raise options.nothing_in_range(images[-1].stamp_ns - first_ns)
        self.frame_count = len(self._images)

        depths = [] if options.depth_topic == "none" else self._layout.depths
        rights = [] if options.right_topic == "none" else self._layout.rights
        if depths and not options.depth_scale:
            unit = assumed_unit([file.path for file in depths])
            self.notes.append(unit.note)
            depths = [] if unit.is_doubtful else depths
        self._depths = self._pair("depth", depths)
        self._rights = self._pair("right image", rights)

    @property
    def notes(self) -> list[str]:
        return self._layout.notes

    def frames(self) -> Iterator[Frame]:
        calibrated = self._options.camera_info_topic != "none"
        load_depth = partial(load_tum_depth, depth_scale=self._options.depth_scale)
        for image, depth, right in zip(self._images, self._depths, self._rights, strict=True):
            yield Frame(
                stamp_ns=image.stamp_ns,
                image=partial(load_image, image.path),
                calibration=self._layout.calibration if calibrated else None,
                depth=partial(load_depth, depth) if depth else None,
                right_image=partial(load_image, right) if right else None,
                right_calibration=self._layout.right_calibration if right else None,
                base_T_camera=self._options.mountings.get(0),
            )

    def _pair(self, role: str, stream: Stream) -> list[Path | None]:
        """For each image, the stream's nearest file, or None if none is within the tolerance."""
        timeline: Timeline[Path] = Timeline(capacity=len(stream))
        for file in sorted(stream):
            timeline.add(file.stamp_ns, file.path)

        tolerance_s = self._options.tolerance_s
        tolerance_ns = to_ns(tolerance_s)
        files = [timeline.nearest(image.stamp_ns, tolerance_ns) for image in self._images]
        if stream and None in files:
            self.notes.append(f"{files.count(None)} images had no {role} within {tolerance_s} s")
        return files
