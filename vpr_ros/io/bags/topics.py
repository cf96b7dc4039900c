"""Finds which topic of a bag plays which role.

A wish is the value of a topic option: a name, "" for automatic, or "none" for off.
"""

import re

from vpr_ros.core.errors import InputError
from vpr_ros.io.bags.bag import Bag
from vpr_ros.io.bags.image_topics import has_word, sort_image_topics
from vpr_ros.io.bags.storage import Topic
from vpr_ros.io.images.transports import THEORA_PACKET, base_topic
from vpr_ros.io.options import InputOptions

_RIGHT_OF = {"left": "right", "cam0": "cam1", "infra1": "infra2", "fisheye1": "fisheye2"}
_RIGHT_WORDS = "|".join(_RIGHT_OF.values())
_VIEW_OF_DEPTH = re.compile(r"(^|/)depth(/|$)|disparity")
_GROUND_TRUTH_WORDS = "(ground)?truth|gt|mocap|vicon"
_ZONE_TYPE = "std_msgs/msg/String"  # Other packages have a String too.
_MAX_NAMES_IN_ERROR = 8  # keeps the message short


def find_topics(bag: Bag, options: InputOptions) -> dict[tuple[str, int], Topic]:
    """Return the topics by role and camera."""
    found = sort_image_topics(bag)
    images = found.cameras
    depths = found.depths
    pictures = found.all  # with depth
    infos = bag.names("CameraInfo")
    if not images and not options.image_topics:
        raise _no_images(bag, depths)

    cameras = _choose_cameras(options.image_topics, images, pictures)
    main = cameras[0]
    names = {("image", camera): name for camera, name in enumerate(cameras)}

    taken = [base_topic(name) for name in cameras]
    free_images = [name for name in images if base_topic(name) not in taken]
    free_depths = [name for name in depths if base_topic(name) not in taken]
    for camera, image in enumerate(cameras):
        choose = _choose if camera == 0 else _choose_for_further_camera
        rights = [name for name in _rights_of(image, images) if name in free_images]
        right = choose(options.right_topic, rights, pictures, "--right-topic")
        own_depths = [name for name in free_depths if _nearest(name, cameras) == image]
        depth = choose(
            options.depth_topic, _depths_of(image, own_depths), pictures, "--depth-topic"
        )

        own_infos = _infos_of(image, infos, pictures if camera == 0 else None)
        info_of_right = _info_beside(right, infos) if right else _right_of_pair(own_infos)
        if not right and info_of_right:
            own_infos.remove(info_of_right)
        info = choose(options.camera_info_topic, own_infos, infos, "--camera-info-topic")
        info_of_depth = _info_beside(depth, infos) if depth else ""
        names["camera_info", camera] = info
        names["right_image", camera] = right
        names["right_camera_info", camera] = info_of_right
        names["depth", camera] = depth
        names["depth_camera_info", camera] = "" if info_of_depth == info else info_of_depth

    names["odom", 0] = _choose_odometry(options.odom_topic, bag)
    names["fix", 0] = _choose_sensor(options.fix_topic, bag.names("NavSatFix"), "--fix-topic")
    names["zone", 0] = _choose_zone(options.zone_topic, bag)
    for role in ("tf_static", "tf"):  # Odometry on tf may need the static links first.
        names[role, 0] = _nearest_tf(role, bag.names("TFMessage"), main)

    return {key: bag.topics[name] for key, name in names.items() if name}


def _no_images(bag: Bag, depths: list[str]) -> InputError:
    theora = [name for name, topic in bag.topics.items() if topic.msgtype == THEORA_PACKET]
    if theora:
        return InputError(
            f"{bag.path} holds its images only as Theora ({_listed(theora)}), which is not "
            "supported: record another transport"
        )
    if depths:
        return InputError(f"{bag.path} holds only depth images ({_listed(depths)})")
    return InputError(f"{bag.path} holds no images, only {_listed(sorted(bag.topics))}")


def _choose_cameras(wishes: tuple[str, ...], images: list[str], pictures: list[str]) -> list[str]:
    if wishes:
        return [_named(wish, pictures, "--image-topic") for wish in wishes]
    # Drivers also publish depth and disparity in 8 bits or in colour, for people to look at.
    views = [name for name in images if not _VIEW_OF_DEPTH.search(name)] or images
    lefts = [name for name in views if not has_word(name, _RIGHT_WORDS)]
    return [_choose("", lefts or views, pictures, "--image-topic")]


def _choose_sensor(wish: str, possible: list[str], option: str) -> str:
    """Ground truth is used only if it is asked for by name."""
    sensors = [name for name in possible if not has_word(name, _GROUND_TRUTH_WORDS)]
    return _choose(wish, sensors, possible, option)


def _choose_odometry(wish: str, bag: Bag) -> str:
    """A PoseStamped may as well be a goal, so its name must say what it is."""
    odometry = bag.names("Odometry")
    poses = bag.names("PoseStamped")
    if not wish:
        poses = [] if odometry else [name for name in poses if has_word(name, "odom(etry)?")]
    return _choose_sensor(wish, odometry + poses, "--odom-topic")


def _choose_zone(wish: str, bag: Bag) -> str:
    strings = [name for name in bag.names("String") if bag.topics[name].msgtype == _ZONE_TYPE]
    named_zone = [name for name in strings if name.split("/")[-1] == "zone"]
    return _choose(wish, named_zone, strings, "--zone-topic")


def _choose(wish: str, likely: list[str], possible: list[str], option: str) -> str:
    """The `possible` topic that the wish names, or else the only `likely` one; "" for none."""
    if wish.lower() == "none":
        return ""
    if wish:
        return _named(wish, possible, option)
    if len(likely) > 1:
        or_none = "" if option == "--image-topic" else ", or none"
        raise InputError(f"several topics fit; choose with {option}: {', '.join(likely)}{or_none}")
    return likely[0] if likely else ""


def _choose_for_further_camera(wish: str, likely: list[str], _: list[str], option: str) -> str:
    """No option can name its topics, so it does without any that is in doubt."""
    return likely[0] if len(likely) == 1 and wish.lower() != "none" else ""


def _named(wish: str, possible: list[str], option: str) -> str:
    """The topic of that name, or else its best transport. Outer slashes do not matter."""
    wanted = wish.strip().strip("/")
    for name in possible:
        if name.strip().strip("/") == wanted:
            return name
    for name in possible:
        if base_topic(name).strip("/") == wanted:
            return name

    held = ", ".join(possible) or "none"
    raise InputError(f"{option} {wish}: the bag has no such topic of that type; it has {held}")


def _depths_of(image: str, depths: list[str]) -> list[str]:
    """The depth topics that fit the image best: nearest by name, then aligned, then registered.

    One that is called depth goes before one that only looks like it.
    """

    def fit(name: str) -> tuple[int, int, bool, bool]:
        nearness = _shared_parts(name, image)
        return nearness, _alignment(name, image), "registered" in name, "depth" in base_topic(name)

    depths = [name for name in depths if "disparity" not in name.lower()]
    best_fit = max(map(fit, depths), default=None)
    return [name for name in depths if fit(name) == best_fit]


def _alignment(depth: str, image: str) -> int:
    """1 if the depth is named as aligned to this image, -1 if to another, and 0 if to none."""
    aligned_to = re.search(r"aligned_depth_to_(\w+)", depth)
    if not aligned_to:
        return 0
    return 1 if aligned_to[1] in image.split("/") else -1


def _rights_of(image: str, images: list[str]) -> list[str]:
    """The topics that may be the right image of a stereo pair with this one."""
    others = [name for name in images if base_topic(name) != base_topic(image)]
    if len(others) == 1 and has_word(others[0], "right"):
        return others

    twin = base_topic(image)
    for left, right in _RIGHT_OF.items():
        whole_word = rf"(?<![a-z0-9]){left}(?![a-z0-9])"
        twin = re.sub(whole_word, right, twin)
    return [name for name in others if base_topic(name) == twin]


def _nearest(name: str, cameras: list[str]) -> str:
    """The camera that a topic is nearest to by name. The first wins a tie."""
    return max(cameras, key=lambda image: (_shared_parts(name, image), _alignment(name, image)))


def _right_of_pair(infos: list[str]) -> str:
    """The right one, if these are the two camera_infos of an image that holds a stereo pair."""
    rights = [right for left in infos for right in _rights_of(left, infos)]
    return rights[0] if len(infos) == 2 and len(rights) == 1 else ""


def _infos_of(image: str, infos: list[str], pictures: list[str] | None) -> list[str]:
    """The camera_info beside the image, or else with `pictures` all that are beside none."""
    beside = _info_beside(image, infos)
    if beside or pictures is None:
        return [beside] if beside else []
    taken = {_info_beside(name, infos) for name in pictures}
    return [info for info in infos if info not in taken]


def _info_beside(image: str, infos: list[str]) -> str:
    """The camera_info in the image's namespace or under its name; "" if there is none."""
    raw_name = base_topic(image)
    namespace, _, _ = raw_name.rpartition("/")
    expected = (f"{namespace}/camera_info", f"{raw_name}/camera_info")
    for info in infos:
        absolute = "/" + info.lstrip("/")
        if absolute in expected or info in expected:
            return info
    return ""


def _nearest_tf(role: str, tf_topics: list[str], image: str) -> str:
    """The topic called `role` that is nearest to the image by name. The shortest wins a tie."""

    def fit(name: str) -> tuple[int, int]:
        return _shared_parts(name, image), -len(name)

    found = [name for name in tf_topics if name.split("/")[-1] == role]
    return max(found, key=fit, default="")


def _shared_parts(name: str, other: str) -> int:
    """How many leading parts, between slashes, two names have in common."""
    count = 0
    for part, other_part in zip(name.split("/"), other.split("/"), strict=False):
        if part != other_part:
            break
        count += 1
    return count


def _listed(names: list[str]) -> str:
    shown = ", ".join(names[:_MAX_NAMES_IN_ERROR])
    left_out = len(names) - _MAX_NAMES_IN_ERROR
    return f"{shown} and {left_out} more" if left_out > 0 else shown
