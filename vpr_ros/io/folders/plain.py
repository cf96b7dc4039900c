"""A folder that holds nothing but images: their order, and their stamps."""

import re
from dataclasses import dataclass
from pathlib import Path

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.io.bags.bag import natural_key
from vpr_ros.io.folders.file_names import is_image_name, position_in_name
from vpr_ros.io.folders.name_stamps import stamps_in_names
from vpr_ros.io.options import DEFAULT_FPS


@dataclass(frozen=True)
class PlainFolder:
    files: list[Path]
    stamps_ns: list[int]  # one for each file, not always rising
    has_stamps: bool  # of its own, rather than from a rate
    notes: list[str]


def image_files(folder: Path) -> list[Path]:
    """In natural order, in which 2.png comes before 10.png."""
    files = [
        file
        for file in folder.glob("*")
        if is_image_name(file.name) and not file.name.startswith(".")
    ]
    files.sort()  # decides between names that the natural order ties, such as 1.png and 01.png
    return sorted(files, key=natural_key)


def read_plain_folder(folder: Path, fps: float | None) -> PlainFolder:
    """With `fps`, the images are evenly spaced whatever their names say."""
    natural = image_files(folder)
    files = in_route_order(natural)
    notes = []
    if files != natural:
        notes.append("the images are ordered by the times or numbers after their names' positions")

    named = stamps_in_names([file.name for file in files])
    if named and not named.odd_names and fps is None:
        span_s = (max(named.stamps_ns) - min(named.stamps_ns)) / NS_PER_S
        notes.append(
            f"the images' names are taken to be stamps, as {named.meaning}, which span "
            f"{span_s:.1f} s; --fps spaces the images evenly instead"
        )
        return PlainFolder(files, named.stamps_ns, has_stamps=True, notes=notes)

    rate = fps or DEFAULT_FPS
    spacing = f"are taken to be {1 / rate:g} s apart (--fps)"
    if named is None:
        notes.append(f"the images have no stamps, and {spacing}")
    elif fps is None:
        notes.append(f"{named.odd_names[0]} has no stamp in its name, so all images {spacing}")
    else:
        notes.append(f"the stamps in the names are not used, and the images {spacing}")
    stamps_ns = [round(index * NS_PER_S / rate) for index in range(len(files))]
    return PlainFolder(files, stamps_ns, has_stamps=False, notes=notes)


def in_route_order(files: list[Path]) -> list[Path]:
    """Names that start with a position sort from west to east, which is no route.

    They are ordered by what follows it, if that differs only in its numbers.
    """
    labels = {}
    for file in files:
        position = position_in_name(file.name)
        if position is None:
            return files
        labels[file] = f"{position.time}@{position.label}"

    forms = {re.sub(r"[0-9]+", "0", label) for label in labels.values()}
    if len(forms) > 1 or len(set(labels.values())) < len(files):
        return files
    return sorted(files, key=lambda file: natural_key(Path(labels[file])))
