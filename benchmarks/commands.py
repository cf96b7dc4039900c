"""The time of each of `vpr`'s commands on a map, from its start to its end."""

import shutil
import subprocess
import sys
from pathlib import Path

import cv2

from vpr_ros.bench.harness import MS_PER_S, Setup, time_call


def seconds_on(map_path: Path, setup: Setup) -> dict[str, float]:
    """By the command's name. The map gains poses."""
    folder = setup.scratch / "commands"
    folder.mkdir()
    photo = folder / "photo.png"
    cv2.imwrite(str(photo), next(setup.recordings[setup.first_input].frames()).image())
    real_map = folder / "real.vpr"
    _vpr("detect", setup.first_input, "--map", real_map, "--out", folder / "run")

    half = str(map_path.stat().st_size // 2)
    commands: dict[str, list[object]] = {
        "map poses": [map_path],
        "map info": [map_path],
        "map show": [map_path, "--out", folder / "map.html"],
        "map survey": [map_path],
        "map export": [map_path, "--out", folder / "export"],
        "localize PHOTO": [photo, "--map", map_path],
        "localize INPUT": [setup.first_input, "--map", map_path, "--out", folder / "fixes"],
        "map merge": [map_path, real_map, "--out", folder / "merged.vpr"],
        "map prune": [map_path, "--out", folder / "pruned.vpr", "--size", half],
    }
    seconds = {}
    for name, arguments in commands.items():
        words = filter(str.islower, name.split())
        _, ms = time_call(_vpr, *words, *arguments)
        seconds[name] = ms / MS_PER_S
    shutil.rmtree(folder)
    return seconds


def _vpr(*arguments: object) -> None:
    command = [sys.executable, "-m", "vpr_ros.cli", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
