"""Where files that are made from a map may go."""

from collections.abc import Collection
from pathlib import Path

from vpr_ros.io.output_folder import OutputFolder
from vpr_ros.maps.map_file import MapFile

_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


def output_folder(file: MapFile, folder: Path, names: Collection[str]) -> OutputFolder:
    """Refuses names that the map has, or that SQLite may need for it."""
    inputs = [f"{file.database.path}{suffix}" for suffix in _SQLITE_SUFFIXES]
    return OutputFolder(folder, names, inputs)
