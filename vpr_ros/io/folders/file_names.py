"""The names of image files, and the `@east@north@…` names of place recognition data sets."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp")

# Each follows an @, in this order. All but the first two may be empty.
_FIELDS = (
    "east",
    "north",
    "zone",
    "band",
    "latitude",
    "longitude",
    "panorama",
    "tile",
    "heading",
    "pitch",
    "roll",
    "height",
    "time",
    "note",
)
_DECIMAL = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_UTM_ZONE = re.compile(r"(0?[1-9]|[1-5][0-9]|60)([C-X])")  # its number, and its band of latitude
_FIRST_NORTHERN_BAND = "N"


@dataclass(frozen=True)
class UtmZone:
    number: int
    is_northern: bool


@dataclass(frozen=True)
class NamedPosition:
    east_m: float
    north_m: float
    zone: UtmZone | None
    heading_deg: float | None
    height_m: float | None
    time: str  # as much of YYYYMMDD_hhmmss as is known
    label: str  # what else tells the image from others, such as its number in a video


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def name_parts(name: str) -> list[str]:
    """The folders of a path of any system, and then the file's name without an image's suffix."""
    bare = name.rpartition(".")[0] if is_image_name(name) else name
    return re.split(r"[/\\]+", bare)


def position_in_name(name: str) -> NamedPosition | None:
    _, *cells = name_parts(name)[-1].split("@")
    if len(cells) < 2 or not all(map(_DECIMAL.fullmatch, cells[:2])):
        return None

    fields = dict.fromkeys(_FIELDS, "")
    if len(cells) >= len(_FIELDS):
        fields.update(zip(_FIELDS, cells, strict=False))
        label = "@".join(fields[key] for key in ("panorama", "tile", "note"))
    else:  # In a shorter name, the later fields may mean anything.
        fields.update(zip(("east", "north", "zone", "band"), cells, strict=False))
        label = "@".join(cells[2:])
    return NamedPosition(
        east_m=float(fields["east"]),
        north_m=float(fields["north"]),
        zone=_zone(fields["zone"] + fields["band"].upper()),
        heading_deg=_optional_number(fields["heading"]),
        height_m=_optional_number(fields["height"]),
        time=fields["time"],
        label=label,
    )


def names_hold_positions(names: Iterable[str]) -> bool:
    """Whether there are names, and each of them gives a position."""
    positions = [position_in_name(name) for name in names]
    return bool(positions) and all(positions)


def _zone(text: str) -> UtmZone | None:
    match = _UTM_ZONE.fullmatch(text)
    if not match:
        return None
    return UtmZone(int(match[1]), is_northern=match[2] >= _FIRST_NORTHERN_BAND)


def _optional_number(text: str) -> float | None:
    return float(text) if _DECIMAL.fullmatch(text) else None
