"""The maps that one detector works on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from vpr_ros.config import Config
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.maps.places import SearchedMap


class Uplink(Protocol):
    """Copies a growing map to somewhere else. Neither property waits."""

    @property
    def problem(self) -> str: ...

    @property
    def waiting_keyframes(self) -> int: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class OpenMaps:
    own: PlaceMap  # the one that is written
    searched: SearchedMap  # the same, unless the map is a fleet's store
    uplink: Uplink | None = None

    def close(self) -> None:
        if self.uplink:
            self.uplink.close()
        if self.searched is not self.own:
            self.searched.close()
        self.own.close()


MapOpener = Callable[[Config, dict[str, str]], OpenMaps]  # The dictionary is the map's signature.


def open_file(config: Config, signature: dict[str, str]) -> OpenMaps:
    places = PlaceMap(config, signature)
    return OpenMaps(places, places)
