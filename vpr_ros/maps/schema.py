"""The layout of the map file in each format. docs/reference.md describes it.

What a later release adds goes into tables of its own, keyed by a session, keyframe or closure.
"""

from vpr_ros.maps.database import FORMAT_VERSION, Statement

_CLOSURES = """
CREATE TABLE closures (
    id INTEGER PRIMARY KEY, query INTEGER NOT NULL, match INTEGER NOT NULL, score REAL NOT NULL,
    inliers INTEGER NOT NULL, pose_kind TEXT NOT NULL, match_T_query BLOB, covariance BLOB,
    probability REAL, retracted INTEGER NOT NULL)"""
# The key has no type, so "7" and 7 stay apart. Format 1 has this table only if it has keys.
_KEYS = "CREATE TABLE IF NOT EXISTS keys (keyframe INTEGER PRIMARY KEY, key)"
LABELS = "CREATE TABLE IF NOT EXISTS labels (keyframe INTEGER PRIMARY KEY, name TEXT NOT NULL)"
_FAULTS = """
CREATE TABLE faults (
    session INTEGER NOT NULL, camera INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL,
    since_ns INTEGER, until_ns INTEGER, stated_R_true BLOB NOT NULL,
    focal_ratio REAL NOT NULL, distortion REAL NOT NULL,
    depth_ratio REAL, is_depth_absurd INTEGER NOT NULL, sigma_m REAL NOT NULL,
    sigma_rad REAL NOT NULL, shift_share REAL NOT NULL, turn_share REAL NOT NULL)"""

_TABLES = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY, uid INTEGER NOT NULL UNIQUE, robot TEXT NOT NULL);
CREATE TABLE keyframes (
    id INTEGER PRIMARY KEY, session INTEGER NOT NULL, camera INTEGER NOT NULL,
    frame_id TEXT NOT NULL, stamp_ns INTEGER NOT NULL, travel REAL NOT NULL, base_T_camera BLOB,
    odom_T_camera BLOB, segment INTEGER, path_m REAL, spacing_m REAL,
    latitude_deg REAL, longitude_deg REAL, sigma_m REAL,
    zone TEXT NOT NULL DEFAULT '', variance_m2 BLOB);
{_KEYS};
CREATE TABLE descriptors (keyframe INTEGER PRIMARY KEY, crc INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE views (keyframe INTEGER PRIMARY KEY, crc INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE images (keyframe INTEGER PRIMARY KEY, jpeg BLOB NOT NULL);
{_CLOSURES};
{_FAULTS};
CREATE TABLE poses (
    keyframe INTEGER PRIMARY KEY, is_given INTEGER NOT NULL, map_T_camera BLOB NOT NULL);
CREATE TABLE tree_cache (part INTEGER PRIMARY KEY, settings TEXT NOT NULL, data BLOB NOT NULL)"""

# The closures of format 1, with the columns of today's.
_CLOSURES_OF_FORMAT_1 = """
SELECT rowid AS id, query, match, score, inliers, pose_kind, match_T_query, covariance,
    NULL AS probability, 0 AS retracted"""

# The views, which are nearly all of a map, stay where they are. So this is quick at any size.
_FROM_FORMAT_1 = f"""
ALTER TABLE keyframes ADD COLUMN zone TEXT NOT NULL DEFAULT '';
ALTER TABLE keyframes ADD COLUMN variance_m2 BLOB;
{_KEYS};
ALTER TABLE closures RENAME TO old_closures;
{_CLOSURES};
INSERT INTO closures {_CLOSURES_OF_FORMAT_1} FROM old_closures;
DROP TABLE old_closures;
{_FAULTS};
PRAGMA user_version = {FORMAT_VERSION}"""


def new_tables() -> list[Statement]:
    return _statements(_TABLES)


def migration() -> list[Statement]:
    """What brings a map of format 1 to today's. It must run in one transaction."""
    return _statements(_FROM_FORMAT_1)


def closures_table(format_number: int) -> str:
    """What to select from, to get today's columns."""
    if format_number < FORMAT_VERSION:
        return f"({_CLOSURES_OF_FORMAT_1} FROM closures)"
    return "closures"


def _statements(script: str) -> list[Statement]:
    return [Statement(query) for query in script.split(";")]
