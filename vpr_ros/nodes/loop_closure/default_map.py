"""Where loop_closure_node keeps its map if map_path names none."""

import os
from os.path import expanduser
from pathlib import Path

from rclpy.node import Node

from vpr_ros.config import Config
from vpr_ros.core.passwords import is_store
from vpr_ros.maps import kept


class DefaultMap:
    def __init__(self, node: Node, config: Config) -> None:
        self.path = config.map_path  # Empty means a scratch map.
        self.warning = ""
        self._logger = node.get_logger()
        self._count = config.kept_maps
        self._kept: kept.KeptMaps | None = None
        if config.map_path and not is_store(config.map_path):
            kept.release(Path(expanduser(config.map_path)))
        if config.map_path or not config.kept_maps:
            return

        home = Path(expanduser(os.environ.get("ROS_HOME") or "~/.ros")).absolute()
        folder = home / "vpr_ros" / node.get_fully_qualified_name().lstrip("/")
        try:
            self._kept = kept.KeptMaps(folder, config.kept_maps)
            self.path = str(self._kept.path)
        except OSError as error:
            self.warning = (
                f"the map is lost at exit, since {folder} cannot be written ({error.strerror}): "
                "set map_path or ROS_HOME, or call ~/save_map"
            )

    def tidy(self) -> None:
        """Call this once the map is open. A run that crashes does not get to it at its end."""
        try:
            if self._kept:
                self._kept.tidy()
        except OSError as error:
            self._logger.warning(f"Older maps are not deleted: {error}")

    def closed(self) -> None:
        self.tidy()
        if self._kept and self._kept.path.exists():
            self._logger.info(
                f"The map is in {self.path}. Only the last {self._count} there are kept: move "
                "it, or give it as map_path, to keep it for good."
            )
