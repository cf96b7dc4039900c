"""Twenty simulated sessions under changing light, pruned to three times the size of one."""

import random
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from vpr_ros import simulation
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.core.sizes import size_text
from vpr_ros.core.transforms import between, distance_m
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.rewriting import pictures_of, records_of, rewritten
from vpr_ros.tools.editing import prune

_SESSIONS = 20
_PRUNED_SESSIONS = 3  # the pruned size, in sizes of the first session
_FRAMES = 40  # of a lap
_LAPS = 4  # are rendered, each beside the others. The last is only localized.
_SESSION_NS = 3600 * 10**9
_RIGHT_WITHIN_M = 4.0  # as far apart as the cameras of a closure may stand
_SHADOW_GRID = (5, 7)  # patches of light and shade in an image
_CALIBRATION = simulation.pinhole(320, 240)
_MOUNTING = simulation.camera_mounting()


@dataclass(frozen=True)
class _Light:
    gain: float
    tint: tuple[float, float, float]  # of blue, green and red
    shadows: float  # the standard deviation of the log of their gain
    haze: float  # the share of the light that is plain grey
    blur_px: float
    noise: float  # in grey levels


_LIGHTS = (
    _Light(1.0, (1.0, 1.0, 1.0), shadows=0.0, haze=0.0, blur_px=0.3, noise=2),  # day
    _Light(1.5, (0.9, 1.0, 1.1), shadows=1.1, haze=0.0, blur_px=0.8, noise=4),  # low sun
    _Light(0.4, (0.1, 0.6, 1.6), shadows=0.7, haze=0.0, blur_px=1.5, noise=9),  # sodium lamps
    _Light(1.0, (1.0, 1.0, 1.0), shadows=0.3, haze=0.7, blur_px=2.0, noise=7),  # mist
    _Light(0.2, (1.6, 0.8, 0.3), shadows=0.8, haze=0.0, blur_px=1.2, noise=9),  # night
)


@dataclass(frozen=True)
class _Shot:
    stamp_ns: int
    world_T_base: np.ndarray
    image: np.ndarray
    depth: np.ndarray


class _Site:
    """Drives laps, and knows where each image was taken."""

    def __init__(self, config: Config) -> None:
        self._parameters = asdict(config)
        self._truth: dict[int, np.ndarray] = {}  # world_T_base, by stamp
        world = simulation.World()
        self._shots = [
            _Shot(int(stamp_ns), pose, *world.render(pose @ _MOUNTING, _CALIBRATION))
            for stamp_ns, pose in zip(*simulation.route(_LAPS, _FRAMES), strict=True)
        ]

    def drive(self, path: Path, session: int, localize_only: bool) -> list[Closure]:
        """The closures that stand at the end."""
        lap = _LAPS - 1 if localize_only else session % (_LAPS - 1)
        shots = self._shots[lap * _FRAMES : (lap + 1) * _FRAMES]
        odometry = simulation.drifting_odometry(np.array([s.world_T_base for s in shots]), session)
        light = _LIGHTS[session % len(_LIGHTS)]
        rng = np.random.default_rng(session)

        closures = []
        parameters = self._parameters | {"map_path": path, "localize_only": localize_only}
        with LoopDetector(**parameters) as detector:
            for shot, odom_T_base in zip(shots, odometry, strict=True):
                stamp_ns = shot.stamp_ns + session * _SESSION_NS
                self._truth[stamp_ns] = shot.world_T_base
                result = detector.add(
                    _relit(shot.image, light, rng),
                    stamp_ns,
                    calibration=_CALIBRATION,
                    depth=shot.depth,
                    odom_T_base=odom_T_base,
                    base_T_camera=_MOUNTING,
                )
                closures += result.closures
        return closures

    def is_right(self, closure: Closure) -> bool:
        motion = between(self._truth[closure.match_stamp_ns], self._truth[closure.query_stamp_ns])
        return distance_m(motion) <= _RIGHT_WITHIN_M


def _relit(image: np.ndarray, light: _Light, rng: np.random.Generator) -> np.ndarray:
    patches = rng.normal(0, light.shadows, _SHADOW_GRID)
    shade = np.exp(cv2.resize(patches, image.shape[1::-1], interpolation=cv2.INTER_CUBIC))
    hazy = (1 - light.haze) * image + light.haze * 160
    lit = light.gain * hazy * shade[..., None] * light.tint
    blurred = cv2.GaussianBlur(lit, (0, 0), light.blur_px)
    return rng.normal(blurred, light.noise).clip(0, 255).astype(np.uint8)


def _thin_at_random(source: Path, target: Path, max_bytes: int) -> None:
    with closing(MapFile(source, writable=False)) as file:
        shuffled = random.Random(0).sample(file.keyframes, len(file.keyframes))
        with rewritten(records_of(file), target) as draft:
            draft.add_views(shuffled, partial(pictures_of, file), max_bytes)


def _row(site: _Site, path: Path) -> list[object]:
    found = []
    false_count = 0
    for session in range(_SESSIONS, _SESSIONS + len(_LIGHTS)):
        closures = site.drive(path, session, localize_only=True)
        found.append(len({each.query for each in closures if site.is_right(each)}))
        false_count += sum(not site.is_right(each) for each in closures)
    with closing(MapFile(path, writable=False)) as file:
        view_count = file.view_count
    recall = sum(found) / (_FRAMES * len(found))
    return [path.stem, size_text(path.stat().st_size), view_count, recall, found, false_count]


def run(setup: Setup) -> None:
    site = _Site(setup.config)
    whole = setup.scratch / "unpruned.vpr"
    closures = site.drive(whole, 0, localize_only=False)
    first_bytes = whole.stat().st_size
    for session in range(1, _SESSIONS):
        closures += site.drive(whole, session, localize_only=False)
    false_count = sum(not site.is_right(each) for each in closures)
    print(f"One session takes {size_text(first_bytes)}.")
    print(f"Mapping made {len(closures)} closures, of which {false_count} are false.")

    pruned = setup.scratch / "pruned.vpr"
    at_random = setup.scratch / "random.vpr"
    prune(whole, pruned, _PRUNED_SESSIONS * first_bytes)
    _thin_at_random(whole, at_random, _PRUNED_SESSIONS * first_bytes)
    header = ["Map", "Size", "Views", "Recall", f"Frames of {_FRAMES}, by light", "False closures"]
    print_table(header, (_row(site, path) for path in (whole, pruned, at_random)))
