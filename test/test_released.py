"""Every released map and store opens whole, and localizes as it did in its release."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from paths import DATA
from sequences import score

from vpr_ros.cli.main import main
from vpr_ros.features.view import View
from vpr_ros.maps.map_file import MapFile

pytestmark = pytest.mark.data
MAPS = DATA / "maps"
DUMP = "store_1_euroc.dump"
FILES = ["format_1_euroc.vpr", "format_1_gardens_day.vpr", "format_2_euroc.vpr"]


def counts_by_sql(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        tables = ("sessions", "keyframes", "views", "closures")
        return [database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables]


def counts(file):
    views = [View.from_bytes(file.view_bytes(k)) for k in file.keyframes if file.has_view(k)]
    assert all(view.is_sane() for view in views)
    assert len(file.descriptors()) == len(views)
    closures = len(file.closures()) + file.retracted_count
    return [len(file.sessions), len(file.keyframes), len(views), closures]


def closures_in_the_rest(map_path, out):
    bag = DATA / "euroc_v101/bag"
    assert (
        main(["localize", str(bag), "--map", str(map_path), "--start", "75", "--out", str(out)])
        == 0
    )
    found = score("euroc_v101", out / "closures.csv")
    assert found["false"] == 0
    return found["closures"]


def test_no_released_file_is_left_out():
    assert sorted(path.name for path in MAPS.iterdir()) == [*FILES, DUMP]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("writable", [False, True])
def test_a_map_opens_whole(name, writable, tmp_path):
    with closing(MapFile(shutil.copyfile(MAPS / name, tmp_path / name), writable)) as file:
        assert counts(file) == counts_by_sql(MAPS / name)


@pytest.mark.slow
def test_format_2_keeps_its_label_and_retraction_and_localizes(tmp_path):
    path = shutil.copyfile(MAPS / "format_2_euroc.vpr", tmp_path / "map")
    with closing(MapFile(path, False)) as file:
        assert (list(file.labels.values()), file.retracted_count) == (["dock"] * 8, 1)
    assert closures_in_the_rest(path, tmp_path / "run") >= 43  # 45, less what rounding may cost


@pytest.mark.tool
@pytest.mark.slow
def test_the_store_opens_whole_and_localizes(store, tmp_path):
    restore = ["pg_restore", "--no-owner", "--exit-on-error", "--dbname", store, MAPS / DUMP]
    subprocess.run(restore, check=True)
    assert main(["map", "pull", store, "--out", str(tmp_path / "back")]) == 0
    with closing(MapFile(tmp_path / "back", False)) as file:
        assert counts(file) == counts_by_sql(MAPS / "format_2_euroc.vpr")
        assert (list(file.labels.values()), file.retracted_count) == (["dock"] * 8, 1)
    assert closures_in_the_rest(store, tmp_path / "run") >= 41  # 43, likewise
