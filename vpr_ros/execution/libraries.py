"""Settings of the numerical libraries that suit many small computations in a row.

The matrices are small, so a library's own threads would only spin against the network and the local
features.
"""

import ctypes
import platform
from contextlib import AbstractContextManager

import cv2
from threadpoolctl import ThreadpoolController, threadpool_limits

# Options of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# Above the size of any one array of a frame, and of all of them together.
_LARGEST_HEAP_BLOCK_BYTES = 16 << 20
_KEPT_HEAP_BYTES = 128 << 20


def tune_process() -> None:
    """For good. Only our own programs call this; the library leaves its host's settings alone."""
    threadpool_limits(1, "blas")
    cv2.setNumThreads(1)

    # glibc would return SIFT's images to the kernel after every frame, and fault them in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_HEAP_BYTES)


class LibraryThreads:
    """The thread pools of the BLAS and OpenMP libraries that are loaded now."""

    def __init__(self) -> None:
        self._pools = ThreadpoolController()

    def held_to_one(self) -> AbstractContextManager:
        """At the end of the block, each has its earlier size again."""
        return self._pools.limit(limits=1)
