"""The tables of a store. docs/reference.md describes them."""

from collections.abc import Mapping

from vpr_ros.core.errors import MapError
from vpr_ros.features.appearance import DESCRIPTOR_SIZE
from vpr_ros.fleet.store.connection import Connection

_FORMAT = "1"
_CREATION_LOCK = 0x56505231  # Robots that find the store empty at once take turns.
# Reading or rewriting the rows of all keyframes takes well under this for each of them.
_WAIT_PER_KEYFRAME_S = 0.001

IS_PLACED = "(odom_T_camera IS NOT NULL OR given_pose IS NOT NULL)"
SIGNS = f"binary_quantize(vector)::bit({DESCRIPTOR_SIZE})"
# A graph of the descriptors' sign bits. It needs no training, so it serves from the first row on.
SEARCH_INDEX = f"""CREATE INDEX descriptors_signs ON vpr.descriptors
    USING hnsw (({SIGNS}) bit_hamming_ops) WITH (m = 16, ef_construction = 64)"""

# Ids differ between a store and the files. In both, a keyframe is known by its session's uid, its
# camera and its travel, which grows with each keyframe.
_TABLES = f"""
CREATE EXTENSION IF NOT EXISTS vector;
CREATE SCHEMA IF NOT EXISTS vpr;
CREATE TABLE vpr.settings (name text PRIMARY KEY, value text NOT NULL);
CREATE TABLE vpr.sessions (
    uid bigint PRIMARY KEY, number bigint GENERATED ALWAYS AS IDENTITY, robot text NOT NULL,
    given_frame bigint);
CREATE INDEX ON vpr.sessions (number);
CREATE TABLE vpr.keyframes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session bigint NOT NULL REFERENCES vpr.sessions ON DELETE CASCADE, camera integer NOT NULL,
    frame_id text NOT NULL, stamp_ns bigint NOT NULL, travel float8 NOT NULL, base_T_camera bytea,
    odom_T_camera bytea, segment integer, path_m float8, spacing_m float8,
    latitude_deg float8, longitude_deg float8, sigma_m float8, zone text NOT NULL,
    variance_m2 bytea, key text, has_view boolean NOT NULL,
    label text, given_pose bytea, pose bytea, is_joined boolean NOT NULL DEFAULT false,
    UNIQUE (session, camera, travel));
CREATE INDEX ON vpr.keyframes (session, camera, travel) WHERE has_view;
CREATE INDEX ON vpr.keyframes (session) WHERE NOT is_joined;
CREATE INDEX ON vpr.keyframes (session) WHERE {IS_PLACED};
CREATE INDEX ON vpr.keyframes USING gist (point(longitude_deg, latitude_deg))
    WHERE has_view AND latitude_deg IS NOT NULL;
CREATE TABLE vpr.descriptors (
    keyframe bigint PRIMARY KEY REFERENCES vpr.keyframes ON DELETE CASCADE, zone text NOT NULL,
    vector halfvec({DESCRIPTOR_SIZE}) NOT NULL);
CREATE INDEX ON vpr.descriptors (zone);
{SEARCH_INDEX};
CREATE TABLE vpr.views (
    keyframe bigint PRIMARY KEY REFERENCES vpr.keyframes ON DELETE CASCADE, data bytea NOT NULL,
    jpeg bytea);
ALTER TABLE vpr.views ALTER data SET STORAGE EXTERNAL, ALTER jpeg SET STORAGE EXTERNAL;
CREATE TABLE vpr.closures (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    query bigint NOT NULL REFERENCES vpr.keyframes ON DELETE CASCADE,
    match bigint NOT NULL REFERENCES vpr.keyframes ON DELETE CASCADE,
    score float8 NOT NULL, inliers integer NOT NULL, pose_kind text NOT NULL, match_T_query bytea,
    covariance bytea, probability float8, retracted boolean NOT NULL,
    is_by_join boolean NOT NULL DEFAULT false, UNIQUE (query, match));
CREATE INDEX ON vpr.closures (match);
CREATE TABLE vpr.optimized AS SELECT '' AS graph;
CREATE TABLE vpr.faults (
    session bigint NOT NULL REFERENCES vpr.sessions ON DELETE CASCADE, camera integer NOT NULL,
    kind text NOT NULL, text text NOT NULL, since_ns bigint, until_ns bigint,
    stated_R_true bytea NOT NULL, focal_ratio float8 NOT NULL, distortion float8 NOT NULL,
    depth_ratio float8, is_depth_absurd boolean NOT NULL, sigma_m float8 NOT NULL,
    sigma_rad float8 NOT NULL, shift_share float8 NOT NULL, turn_share float8 NOT NULL)"""


def check_searchable(signature: Mapping[str, str]) -> None:
    if signature["global_descriptor"] == "none":
        raise MapError("a store is searched by the global descriptor, and this map has none")


def create_if_empty(connection: Connection, signature: Mapping[str, str]) -> None:
    check_searchable(signature)
    if exists(connection):
        return
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
        if not exists(connection):
            connection.execute(_TABLES)
            settings = {**signature, "format": _FORMAT}.items()
            connection.cursor().executemany("INSERT INTO vpr.settings VALUES (%s, %s)", settings)


def read_signature(connection: Connection, expected: Mapping[str, str]) -> dict[str, str]:
    """Raises MapError if the store is empty, or was made with other descriptors."""
    name = f"the store in database {connection.info.dbname}"
    if not exists(connection):
        raise MapError(f"{name} is empty: `vpr map push` fills it")
    signature = dict(connection.execute("SELECT name, value FROM vpr.settings"))
    found_format = signature.pop("format", None)
    if found_format != _FORMAT:
        raise MapError(f"{name} has format {found_format}, not this release's {_FORMAT}: upgrade")
    for setting, value in expected.items():
        found = signature.get(setting)
        if found != value:
            raise MapError(f"{name} was made with {setting} {found}, not {value}")
    return signature


def allow_for_size(connection: Connection) -> None:
    """Before statements that go through the whole store, and say nothing meanwhile."""
    (keyframes,) = connection.execute("SELECT coalesce(max(id), 0) FROM vpr.keyframes").fetchone()
    connection.patience_s += _WAIT_PER_KEYFRAME_S * keyframes


def exists(connection: Connection) -> bool:
    query = "SELECT FROM pg_tables WHERE schemaname = 'vpr' AND tablename = 'settings'"
    return bool(connection.execute(query).fetchall())
