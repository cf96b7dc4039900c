"""Stand-ins for people's machines: a system Python with its distribution's libraries."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from paths import ROOT

UV = [sys.executable, "-m", "uv"]


@dataclass(frozen=True)
class Distribution:
    python: str
    glibc: str = ""
    libraries: tuple[
        str, ...
    ] = ()  # from the system, and so visible in a user's virtual environment
    venv_tools: tuple[str, ...] = ("pip",)  # what its `python3 -m venv` puts in


HUMBLE = Distribution(
    python="3.10",
    glibc="2_35",
    libraries=(
        "numpy==1.21.5",
        "scipy==1.8.0",
        "opencv-python-headless==4.5.4.60",
        "matplotlib==3.5.1",
        "pillow==9.0.1",
        "packaging==21.3",
        "setuptools==59.6.0",
    ),
    venv_tools=("pip==22.0.2", "setuptools==59.6.0"),
)
JAZZY = Distribution(
    python="3.12",
    glibc="2_39",
    libraries=(
        "numpy==1.26.4",
        "scipy==1.11.4",
        "opencv-python-headless==4.6.0.66",
        "pillow==10.2.0",
        "packaging==24.0",
        "setuptools==68.1.2",
    ),
    venv_tools=("pip==24.0",),
)
NEWEST = Distribution(python="3.14", glibc="2_39")


def documented_commands(heading):
    """The first shell block under a heading of docs/install.md."""
    section = (ROOT / "docs/install.md").read_text().split(f"## {heading}\n")[1]
    return section.split("```sh\n")[1].split("```")[0].splitlines()


class Machine:
    """A home folder with a copy of the repository in ws/src/vpr_ros, and no path to this one."""

    def __init__(self, home, distribution):
        self.home = home
        self.system = home / "system"
        self.source = home / "ws/src/vpr_ros"
        self._distribution = distribution
        self._environment = _clean_environment(home, self.system)
        _copy_repository(self.source)
        _call(
            "micromamba",
            "create",
            "-qy",
            "-p",
            self.system,
            "-c",
            "conda-forge",
            f"python={distribution.python}",
        )
        if distribution.libraries:
            self._install(self.system, *distribution.libraries)

    def add_ros(self):
        """Jazzy's rclpy and colcon, from wheels, beside the system's libraries."""
        self._install(
            self.system, "-r", ROOT / "requirements/ros-jazzy.txt", *self._distribution.libraries
        )
        self.shell(f"{self.source}/scripts/mend-ros-wheels")
        libraries = [self.system / "lib", *self.system.glob("lib/python*/site-packages/ros_*.libs")]
        self._environment.update(  # as ROS's setup.bash would
            AMENT_PREFIX_PATH=str(self.system),
            CMAKE_PREFIX_PATH=str(self.system),
            LD_LIBRARY_PATH=":".join(map(str, libraries)),
        )

    def add_torch(self, venv):
        """What pip would fetch, but from uv's cache: the 3 GB for CUDA take minutes to unpack."""
        self._install(venv, "--no-deps", "--upgrade", *self._distribution.venv_tools)
        pins = _call(*UV, "pip", "compile", "-q", "-p", venv, "--no-annotate", "-", input="torch")
        large = re.findall(r"^(?:torch|triton|nvidia-\S+)==\S+", pins, re.MULTILINE)
        self._install(venv, "--no-deps", *large)

    def shell(self, *commands, check=True):
        """Returns the output and the errors together."""
        script = "\n".join(["set -e", *commands]).replace(
            " && ", "\n"
        )  # set -e overlooks a failure before &&
        return _call("bash", "-c", script, cwd=self.home, env=self._environment, check=check)

    def _install(self, prefix, *requirements):
        _call(*UV, "pip", "install", "-q", "-p", prefix / "bin/python", *requirements)


def _clean_environment(home, system):
    of_the_checkout = (
        "PYTHONPATH",
        "VIRTUAL_ENV",
        "LD_LIBRARY_PATH",
        "AMENT_",
        "CMAKE_",
        "COLCON_",
        "_ROS",
    )
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(of_the_checkout)
    }
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    environment.update(
        HOME=str(home), XDG_CACHE_HOME=str(cache), PATH=f"{system}/bin:/usr/local/bin:/usr/bin:/bin"
    )
    environment["PIP_CONSTRAINT"] = (
        os.devnull
    )  # A limit that is configured for pip would hide what users get.
    environment["MAKEFLAGS"] = (
        f"-j{os.cpu_count()}"  # colcon's own flags would leave cores idle on a busy machine.
    )
    return environment


def _copy_repository(target):
    for name in _call(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def _call(*command, check=True, **options):
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert not (check and result.returncode), f"{command} failed:\n{result.stdout[-6000:]}"
    return result.stdout


def resolve_for_arm(distribution, folder):
    """What could be installed from wheels alone, beside the system's NumPy and SciPy."""
    _copy_repository(folder)
    _call(*UV, "build", "-q", "--wheel", folder)
    (wheel,) = folder.glob("dist/*.whl")
    pinned = [
        library for library in distribution.libraries if library.startswith(("numpy", "scipy"))
    ]
    target = [
        "--python-version",
        distribution.python,
        "--python-platform",
        f"aarch64-manylinux_{distribution.glibc}",
    ]
    options = ["-q", "--no-annotate", "--only-binary=:all:", *target]
    return _call(
        *UV,
        "pip",
        "compile",
        *options,
        "-",
        input="\n".join([f"{wheel}[backend,ros,video]", *pinned]),
    )
