"""`vpr vocab train`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.cli import inputs
from vpr_ros.core.errors import BadMessage, InputError

if TYPE_CHECKING:
    import numpy as np

    from vpr_ros.config import Config
    from vpr_ros.io.options import Recording

_MAX_DESCRIPTORS = 2_000_000  # bounds the memory and time of training, however long the input


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("vocab", help="train a fixed vocabulary")
    commands = parser.add_subparsers(required=True)

    text = (
        "cluster the local features of recordings; "
        "-p sets tree_branching, tree_depth and local_features"
    )
    train = commands.add_parser("train", help=text, description=text)
    train.add_argument("inputs", type=Path, nargs="+", metavar="INPUT")
    train.add_argument("--out", type=Path, required=True, metavar="FILE")
    inputs.add_input_arguments(train)
    inputs.add_parameter_arguments(train)
    train.set_defaults(run=_train)


def _train(args: argparse.Namespace) -> int:
    import numpy as np

    from vpr_ros.index.vocabulary import Vocabulary

    if args.out.exists():
        raise InputError(f"{args.out} exists already")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    config = inputs.read_config(args)
    recordings = [inputs.open_input(path, args, config) for path in args.inputs]

    samples = _sample_descriptors(recordings, config)
    descriptor_count = sum(len(sample) for sample in samples)
    if descriptor_count <= config.tree_branching:
        raise InputError("the input has too few local features to train on")

    vocabulary = Vocabulary.train(np.concatenate(samples), config.tree_branching, config.tree_depth)
    vocabulary.save(args.out, config.local_features)
    print(
        f"{vocabulary.leaf_count} words from {len(samples)} images; "
        f"use them with -p vocabulary:={args.out}"
    )
    return 0


def _sample_descriptors(recordings: list["Recording"], config: "Config") -> list["np.ndarray"]:
    """The local descriptors of evenly spaced images, as one array for each image."""
    from tqdm import tqdm

    from vpr_ros.features.local import Extractor, LocalFeatures, to_grey, working_image

    extract = Extractor(config.local_features, config.max_features)
    frames = (frame for recording in recordings for frame in recording.frames())
    samples = []
    stride = 1
    for number, frame in enumerate(tqdm(frames, unit="frame", disable=None, leave=False)):
        if number % stride == 0:
            try:
                image = working_image(to_grey(frame.image()))
            except BadMessage:
                continue
            samples.append(LocalFeatures(extract(image)).descriptors)

        if len(samples) * config.max_features > _MAX_DESCRIPTORS:
            samples = samples[::2]
            stride *= 2
    return samples
