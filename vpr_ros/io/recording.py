"""Opens whatever the user recorded: a bag, a folder of images, or a video."""

from pathlib import Path

from vpr_ros.core.errors import InputError
from vpr_ros.io.bags.bag import bag_files
from vpr_ros.io.bags.recording import BagRecording
from vpr_ros.io.folders.recording import FolderRecording
from vpr_ros.io.options import InputOptions, Recording
from vpr_ros.io.video import VideoRecording


def open_recording(path: Path | str, options: InputOptions | None = None) -> Recording:
    path = Path(path)
    options = options or InputOptions()
    if not path.exists():
        raise InputError(f"{path} does not exist")

    bag = find_bag(path)
    if bag:
        return BagRecording(bag, options)
    if path.is_dir():
        return FolderRecording(path, options)
    return VideoRecording(path, options)


def find_bag(path: Path) -> Path | None:
    """The bag at a path, or in its subfolder `bag`."""
    for place in (path, path / "bag"):
        if place.exists() and bag_files(place):
            return place
    return None
