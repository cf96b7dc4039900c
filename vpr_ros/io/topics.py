"""Finds which topic of a bag plays which role."""

import re
from itertools import takewhile

from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.io.bag import Bag
from vpr_ros.io.bag_storage import Topic
from vpr_ros.io.images import encoding_of
from vpr_ros.io.options import InputOptions

_RIGHT_OF = {"left": "right", "cam0": "cam1", "infra1": "infra2", "fisheye1": "fisheye2"}


def find_topics(bag: Bag, options: InputOptions) -> dict[tuple[str, int], Topic]:
    """Return the topics by role and camera."""
    pictures = bag.names("Image", "CompressedImage")
    depths = [name for name in pictures if _is_depth(bag, name)]
    images = _one_transport([name for name in pictures if name not in depths])
    if not images and not options.image_topics:
        held = (
            f"only depth images ({_listed(depths)})"
            if depths
            else f"no images, only {_listed(sorted(bag.topics))}"
        )
        raise InputError(f"{bag.path} holds {held}")
    lefts = [name for name in images if not _has_word(name, "|".join(_RIGHT_OF.values()))] or images
    cameras = [_named(name, pictures, "--image-topic") for name in options.image_topics]
    cameras = cameras or [_choose("", lefts, pictures, "--image-topic")]
    main, infos = cameras[0], bag.names("CameraInfo")

    names = {("image", camera): name for camera, name in enumerate(cameras)}
    for camera, name in enumerate(cameras[1:], 1):
        names["camera_info", camera] = _info_beside(name, infos)
    loose_infos = [
        info for info in infos if info not in {_info_beside(name, infos) for name in pictures}
    ]
    own_infos = [_info_beside(main, infos)] if _info_beside(main, infos) else loose_infos
    names["camera_info", 0] = _choose(
        options.camera_info_topic, own_infos, infos, "--camera-info-topic"
    )

    rights = [
        name
        for name in _rights_of(main, images)
        if name not in cameras and _info_beside(name, infos)
    ]
    right = names["right_image", 0] = _choose(
        options.right_topic, rights, pictures, "--right-topic"
    )
    names["right_camera_info", 0] = right and _info_beside(right, infos)
    own_depths = _depths_of(main, _one_transport([name for name in depths if name not in cameras]))
    names["depth", 0] = _choose(options.depth_topic, own_depths, pictures, "--depth-topic")

    for role, wish, msgtype in (
        ("odom", options.odom_topic, "Odometry"),
        ("fix", options.fix_topic, "NavSatFix"),
    ):
        sensors = [
            name
            for name in bag.names(msgtype)
            if not _has_word(name, "(ground)?truth|gt|mocap|vicon")
        ]
        names[role, 0] = _choose(wish, sensors, bag.names(msgtype), f"--{role}-topic")
    for role in ("tf", "tf_static"):
        found = [name for name in bag.names("TFMessage") if name.split("/")[-1] == role]
        names[role, 0] = max(
            found, key=lambda name: (_shared_depth(name, main), -len(name)), default=""
        )
    return {key: bag.topics[name] for key, name in names.items() if name}


def _choose(wish: str, likely: list[str], possible: list[str], option: str) -> str:
    if wish.lower() == "none":
        return ""
    if wish:
        return _named(wish, possible, option)
    if len(likely) > 1:
        off = "" if option == "--image-topic" else ", or none"
        raise InputError(f"several topics fit; choose with {option}: {', '.join(likely)}{off}")
    return likely[0] if likely else ""


def _named(wish: str, possible: list[str], option: str) -> str:
    for form in (str.strip, _base):
        for name in possible:
            if form(name).strip("/") == wish.strip().strip("/"):
                return name
    raise InputError(
        f"{option} {wish}: the bag has no such topic of that type; it has {', '.join(possible) or 'none'}"
    )


def _is_depth(bag: Bag, name: str) -> bool:
    """By name and content: a thermal camera is 16UC1 too, and /depth_camera/image_raw is in colour."""
    if not re.search("depth|disparity", name.lower()):
        return False
    for message in bag.messages([name]):
        try:
            encoding = encoding_of(message.decode())
        except BadMessage:
            continue
        return name.endswith("compressedDepth") or encoding in ("16uc1", "mono16", "32fc1", "png")
    return True


def _depths_of(image: str, depths: list[str]) -> list[str]:
    def fit(name: str) -> tuple[int, int, bool]:
        target = re.search(r"aligned_depth_to_(\w+)", name)
        ours = 0 if not target else 1 if target[1] in image.split("/") else -1
        return _shared_depth(name, image), ours, "registered" in name

    depths = [name for name in depths if "disparity" not in name]
    return [name for name in depths if fit(name) == max(map(fit, depths))]


def _rights_of(image: str, images: list[str]) -> list[str]:
    twin = _base(image)
    for left, right in _RIGHT_OF.items():
        twin = re.sub(rf"(?<![a-z0-9]){left}(?![a-z0-9])", right, twin)
    others = [name for name in images if name != image]
    lone_right = len(others) == 1 and _has_word(others[0], "right")
    return others if lone_right else [name for name in others if _base(name) == twin]


def _info_beside(image: str, infos: list[str]) -> str:
    beside = (_base(image).rpartition("/")[0] + "/camera_info", _base(image) + "/camera_info")
    return next((info for info in infos if "/" + info.lstrip("/") in beside or info in beside), "")


def _base(name: str) -> str:
    return re.sub(r"/compressed(Depth)?$", "", name)


def _one_transport(names: list[str]) -> list[str]:
    """Of a stream that was recorded both raw and compressed, keep the raw one."""
    return [name for name in names if name == _base(name) or _base(name) not in names]


def _has_word(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in re.split(r"[/_]", name.lower()))


def _shared_depth(a: str, b: str) -> int:
    return len(
        list(
            takewhile(
                lambda pair: pair[0] == pair[1], zip(a.split("/"), b.split("/"), strict=False)
            )
        )
    )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
