"""Keyframes of different zones never match."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from bag_writing import grey, write_bag
from paths import DATA
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from sequences import SECOND, allowed_pairs, closures_of, real_frames, rows, run, simulated

from vpr_ros import Fix, InputError, LoopDetector
from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.features.appearance import DESCRIPTOR_SIZE, quantize, unit
from vpr_ros.index.descriptor_index import EXACT_UP_TO, DescriptorIndex
from vpr_ros.io.options import InputOptions
from vpr_ros.io.recording import open_recording
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.place_map import PlaceMap, may_match
from vpr_ros.simulation import messages
from vpr_ros.tools.merge import merge

TREE_ALONE = {"global_descriptor": "none"}
PARIS = Fix(48.9, 2.3, 5)


def keyframe(zone="", fix=None, number=0):
    return Keyframe(number, Session(0, 1, ""), 0, "", number, number, fix=fix, zone=zone)


def test_only_known_and_different_zones_or_positions_rule_a_match_out():
    assert may_match(keyframe("1"), keyframe("1"))
    assert may_match(keyframe("1", PARIS), keyframe())
    assert may_match(keyframe(), keyframe("1"))
    assert not may_match(keyframe("1"), keyframe("2"))
    assert not may_match(keyframe("1", PARIS), keyframe("1", Fix(52.5, 13.4, 5)))


@pytest.mark.parametrize("count", [100, 3 * EXACT_UP_TO])
def test_the_index_finds_the_best_allowed_row_behind_thousands_of_better_ones(count):
    rng = np.random.default_rng(0)
    directions = unit(rng.standard_normal((count, DESCRIPTOR_SIZE), np.float32))
    wanted = directions[0].copy()
    allowed = np.arange(count) % 2 == 1
    directions[~allowed] += 3 * wanted
    directions[count - 11] += wanted
    index = DescriptorIndex()
    index.add(quantize(directions))

    found, _ = index.search(quantize(wanted), 5, count, allowed)
    assert found[0] == count - 11
    assert allowed[found].sum() == 5
    assert index.search(quantize(wanted), 5, count - 11, allowed)[0].max() < count - 11
    assert not len(index.search(quantize(wanted), 5, 1, allowed)[0])


@pytest.mark.parametrize("fix", [None, PARIS])
def test_a_map_finds_its_own_zone_behind_better_look_alikes(fix):
    same, near, *others = (result.view for result in run(simulated()[:5], **TREE_ALONE))
    wanted, noise = np.random.default_rng(0).standard_normal((2, DESCRIPTOR_SIZE), np.float32)
    stored = [("elsewhere", view, noise) for view in others]
    stored += [("elsewhere", same, wanted)] * 12 + [("here", near, wanted + noise)]
    stored += [("", others[-1], noise)]
    with closing(PlaceMap(Config(), {"local_features": "sift"})) as places:
        for number, (zone, view, descriptor) in enumerate(stored):
            places.add(keyframe(zone, fix, number), view, quantize(descriptor))

        def zones_found(zone):
            by_looks = places.by_descriptor(quantize(wanted), 2, len(stored), fix, zone)
            by_words = places.by_words(same.features, 2, len(stored), fix, zone)
            assert [each.zone for each in by_looks] == [each.zone for each in by_words]
            return [each.zone for each in by_looks]

        assert zones_found("here") == ["here", ""]
        assert zones_found("") == ["elsewhere", "elsewhere"]
        assert zones_found("new") == [""]


def mapped(path, frames, zone):
    with LoopDetector(map_path=path, **TREE_ALONE) as detector:
        return [detector.add(frame.image(), frame.stamp_ns, zone=zone) for frame in frames]


def test_a_twin_in_another_zone_is_neither_closed_nor_located_nor_merged(tmp_path):
    mapped(tmp_path / "first", simulated()[:5], "floor 1")
    mapped(tmp_path / "second", simulated()[40:49], "floor 2")
    assert merge([tmp_path / "first", tmp_path / "second"], tmp_path / "both") == 0

    with LoopDetector(map_path=tmp_path / "both", localize_only=True, **TREE_ALONE) as detector:
        image = simulated()[2].image()
        assert {each.keyframe.zone for each in detector.locate(image, zone="floor 2")} == {
            "floor 2"
        }
        assert detector.locate(image, zone="floor 3") == []
        with pytest.raises(InputError, match="zone must be text"):
            detector.locate(image, zone=2)

    closures = closures_of(mapped(tmp_path / "both", simulated()[:9], "floor 2"))
    assert {closure.match.zone for closure in closures} == {"floor 2"}
    with closing(MapFile(tmp_path / "both", writable=False)) as file:
        assert [each.zone for each in file.keyframes] == ["floor 1"] * 5 + ["floor 2"] * 18


def test_a_lift_ride_makes_a_keyframe():
    image = simulated()[0].image()
    with LoopDetector(**TREE_ALONE) as detector:
        results = [detector.add(image, n * SECOND, zone=zone) for n, zone in enumerate("1122")]
    assert [bool(result.keyframe) for result in results] == [True, False, True, False]


def text(data):
    return messages.message("std_msgs/String", data)


def zones_of(bag, **options):
    return [frame.zone for frame in open_recording(bag, InputOptions(**options)).frames()]


@pytest.mark.parametrize("kind", ["mcap", "ros1"])
def test_a_bags_zone_holds_from_its_arrival_until_the_next(tmp_path, kind):
    records = [("/image", 5 * n, grey(5 * n)) for n in range(6)]
    records += [
        ("/robot/zone", 0.5, text("étage 1, west")),
        ("/robot/zone", 14, text("lift")),
        ("/robot/zone", 15, text("2")),
        ("/robot/zone", 21, text("")),
        ("/timezone", 1, text("UTC")),
    ]
    bag = write_bag(tmp_path / "bag", sorted(records, key=lambda record: record[1]), kind)
    assert zones_of(bag) == ["", "étage 1, west", "étage 1, west", "2", "2", ""]
    assert zones_of(bag, start_s=10, end_s=16) == ["étage 1, west", "2"]
    assert zones_of(bag, zone_topic="timezone") == ["", *["UTC"] * 5]
    assert zones_of(bag, zone_topic="none") == [""] * 6
    with pytest.raises(InputError, match="--zone-topic image: the bag has no such topic"):
        zones_of(bag, zone_topic="image")


@pytest.mark.data
@pytest.mark.slow
def test_with_its_floors_as_zones_the_tower_has_no_false_closure():
    frames = real_frames("tower_floors")
    numbers = {str(frame.stamp_ns): number for number, frame in enumerate(frames)}
    pairs = rows(DATA / "tower_floors/truth.csv")
    queries = [numbers[pair["query_stamp_ns"]] for pair in pairs]
    matches = [numbers[pair["match_stamp_ns"]] for pair in pairs]
    links = coo_matrix((np.ones(len(pairs)), (queries, matches)), shape=[len(frames)] * 2)
    count, floors = connected_components(links, directed=False)
    assert count == 8

    zoned = [replace(each, zone=str(floor)) for each, floor in zip(frames, floors, strict=True)]
    found = {(each.query_stamp_ns, each.match_stamp_ns) for each in closures_of(run(zoned))}
    assert found <= allowed_pairs("tower_floors")
