"""Opens the maps of a detector that searches a store, or pushes to one."""

from dataclasses import replace

from vpr_ros.config import Config
from vpr_ros.core.passwords import is_store
from vpr_ros.fleet.store.store_map import StoreMap
from vpr_ros.fleet.store.uplink import Uplink, check_store
from vpr_ros.maps.opening import OpenMaps, open_file
from vpr_ros.maps.place_map import PlaceMap


def open_with_store(config: Config, signature: dict[str, str]) -> OpenMaps:
    if is_store(config.map_path):
        store = StoreMap(config.map_path, signature)
        # The detector's own map then holds nothing but the faults of its sensors.
        scratch = replace(config, map_path="", localize_only=False, store="", vocabulary="")
        return OpenMaps(PlaceMap(scratch, signature), store)

    check_store(config.store, signature)
    maps = open_file(config, signature)
    return replace(maps, uplink=Uplink(config.store, maps.own.file))
