"""The track points of a GPX file."""

from datetime import datetime, timedelta, timezone
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from dateutil.parser import isoparse

from vpr_ros.core.errors import InputError
from vpr_ros.core.geodesy import local_metres
from vpr_ros.io.poses.reading import PoseFile, poses_at
from vpr_ros.io.tables.table_lines import check_file

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_NS_PER_US = 1000


def read_gpx(path: Path) -> PoseFile:
    """Points without a time are left out, since no image can be tied to them."""
    check_file(path)
    try:
        points = ElementTree.parse(path).iterfind(".//{*}trkpt")
        timed = [point for point in points if point.findtext("{*}time")]
        degrees = np.array([[point.attrib["lat"], point.attrib["lon"]] for point in timed], float)
        altitudes_m = np.array([point.findtext("{*}ele") or "nan" for point in timed], float)
        stamps_ns = np.array(
            [_stamp_ns(point.findtext("{*}time", "")) for point in timed], np.int64
        )
    except KeyError as error:
        raise InputError(f"{path} has a track point without {error}") from None
    except (ElementTree.ParseError, LookupError, OverflowError, ValueError) as error:
        raise InputError(f"{path} cannot be read as GPX: {error}") from None
    if not timed:
        raise InputError(f"{path} has no track point with a time")
    poses = poses_at(local_metres(degrees, str(path)))
    return PoseFile(path, poses, stamps_ns, altitudes_m=altitudes_m)


def _stamp_ns(text: str) -> int:
    """GPX's times are in UTC, unless they name an offset."""
    time = isoparse(text.strip())
    since_epoch = time.replace(tzinfo=time.tzinfo or timezone.utc) - _EPOCH
    return since_epoch // timedelta(microseconds=1) * _NS_PER_US
