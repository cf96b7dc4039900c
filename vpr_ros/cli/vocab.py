"""`vpr vocab train`."""

import argparse
from pathlib import Path
from typing import Any

from vpr_ros.cli import inputs
from vpr_ros.core.errors import BadMessage, InputError

_MAX_DESCRIPTORS = 2_000_000


def register(subparsers: Any) -> None:
    commands = subparsers.add_parser("vocab", help="train a fixed vocabulary").add_subparsers(
        required=True
    )
    text = "cluster the local features of recordings; -p sets tree_branching, tree_depth and local_features"
    train = commands.add_parser("train", help=text, description=text)
    train.add_argument("inputs", type=Path, nargs="+", metavar="INPUT")
    train.add_argument("--out", type=Path, required=True, metavar="FILE")
    inputs.add_input_arguments(train)
    inputs.add_parameter_arguments(train)
    train.set_defaults(run=_train)


def _train(args: argparse.Namespace) -> int:
    import numpy as np
    from tqdm import tqdm

    from vpr_ros.features.local import Extractor, LocalFeatures, to_grey, working_image
    from vpr_ros.index.vocabulary import Vocabulary

    if args.out.exists():
        raise InputError(f"{args.out} exists already")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    config = inputs.read_config(args)
    recordings = [inputs.open_input(path, args, config) for path in args.inputs]
    extract, samples, stride = Extractor(config.local_features, config.max_features), [], 1
    frames = (frame for recording in recordings for frame in recording.frames())
    for number, frame in enumerate(tqdm(frames, unit="frame", disable=None, leave=False)):
        try:
            if number % stride == 0:
                samples.append(
                    LocalFeatures(extract(working_image(to_grey(frame.image())))).descriptors
                )
        except BadMessage:
            continue
        if (
            len(samples) * config.max_features > _MAX_DESCRIPTORS
        ):  # Thin out evenly, however long the input.
            samples, stride = samples[::2], 2 * stride
    if sum(map(len, samples)) <= config.tree_branching:
        raise InputError("the input has too few local features to train on")
    vocabulary = Vocabulary.train(np.concatenate(samples), config.tree_branching, config.tree_depth)
    vocabulary.save(args.out, config.local_features)
    print(
        f"{vocabulary.leaf_count} words from {len(samples)} images; use them with -p vocabulary:={args.out}"
    )
    return 0
