"""For pip: the library and the vpr command. colcon builds the ROS package from CMakeLists.txt."""

from setuptools import find_packages, setup

setup(
    name="vpr_ros",
    version="0.3.0",
    description="Visual loop closure and relocalization for ROS 2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["vpr_ros", "vpr_ros.*"]),
    package_data={
        "vpr_ros": ["py.typed", "*/*.json", "tools/viewing/*.html", "tools/viewing/*.js"]
    },
    install_requires=[
        "coverage>=7.6.1",  # Numba fails to import beside Ubuntu's older one.
        "faiss-cpu>=1.8",
        "huggingface_hub>=0.23",
        "lz4>=3.1",
        "matplotlib>=3.5",
        "mcap>=1.1",
        "numba>=0.57,!=0.58.0",  # That one claims to work with the NumPy of Humble, but does not.
        "numpy>=1.21",
        "opencv-python-headless>=4.5.4",
        "packaging>=24.2",  # The setuptools that torch brings fails with Ubuntu's older one.
        "pillow>=9",
        "pyproj>=3.3",
        "python-dateutil>=2.8",
        "pyyaml>=5.4",
        "rosbags>=0.11,<0.12",
        "safetensors>=0.4",
        "scipy>=1.8",
        "threadpoolctl>=3",
        "torch>=2.5.0a0",  # JetPack 6.1 has a build from before the release of 2.5.
        "tqdm>=4.60",
        "zstandard>=0.20",
    ],
    extras_require={
        "backend": [
            "gtsam>=4.2; python_version >= '3.11'",
            "gtsam>=4.3a1; python_version < '3.11'",  # No release has an Arm wheel for 3.10.
        ],
        "store": ["psycopg[binary]>=3.1"],
        "video": ["av>=16"],  # Its FFmpeg 8 refuses an H.265 picture whose reference is missing.
        "ros": ["setuptools<80"],  # as colcon-core requires; torch alone would bring a newer one
    },
    entry_points={"console_scripts": ["vpr = vpr_ros.cli.main:main"]},
)
