"""Starts nodes as processes, on this machine only: for the demo, benchmarks and tests."""

import json
import os
import random
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Above the low ids that people choose by hand, and within those whose ports are safe on Linux.
_DOMAIN_IDS = range(30, 101)
_EXIT_WAIT_S = 30  # leaves a node time to write its map


def isolate() -> None:
    """Keep DDS on loopback and in a domain of its own, for this process and those it starts."""
    domain = random.SystemRandom().choice(_DOMAIN_IDS)
    os.environ.update(ROS_DOMAIN_ID=str(domain), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)


@contextmanager
def running(
    folder: str,
    parameters: Mapping[str, Any] | None = None,
    remaps: Sequence[str] = (),
    parameter_files: Sequence[Path] = (),
    **options: Any,
) -> Iterator[subprocess.Popen]:
    """Run the node of this folder, and interrupt it at the end.

    `options` go to Popen.
    """
    command = [
        sys.executable,
        "-c",
        f"import sys; from vpr_ros.nodes.entry import start; sys.exit(start({folder!r}))",
        "--ros-args",
    ]
    for file in parameter_files:
        command += ["--params-file", str(file)]
    for name, value in (parameters or {}).items():
        text = json.dumps(value, default=str, ensure_ascii=False)
        command += ["-p", f"{name}:={text}"]
    for remap in remaps:
        command += ["-r", remap]

    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(_EXIT_WAIT_S)
            finally:
                process.kill()
