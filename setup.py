"""For pip: the library and the vpr command. colcon builds the ROS package from CMakeLists.txt."""

from setuptools import find_packages, setup

setup(
    name="vpr_ros",
    version="0.2.0",
    description="Visual loop closure and relocalization for ROS 2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["vpr_ros", "vpr_ros.*"]),
    install_requires=[
        "faiss-cpu>=1.8",
        "huggingface_hub>=0.23",
        "matplotlib>=3.5",
        "mcap>=1.1",
        "numpy>=1.21",
        "opencv-python-headless>=4.5",
        "pillow>=9",
        "poselib>=2.0.5,<3",
        "pyyaml>=5.4",
        "rosbags>=0.11,<0.12",
        "safetensors>=0.4",
        "scipy>=1.8",
        "threadpoolctl>=3",
        "torch>=2.5",
        "tqdm>=4.60",
        "zstandard>=0.20",
    ],
    extras_require={"backend": ["gtsam>=4.2", "numpy<2; python_version < '3.11'"]},  # GTSAM 4.2 crashes on NumPy 2.
    entry_points={"console_scripts": ["vpr = vpr_ros.cli.main:main"]},
)
