"""Process-wide settings that suit many small computations in a row."""

import ctypes
import platform

import cv2
from threadpoolctl import threadpool_limits

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # The matrices are small: library threads would only spin against the network and the local features.
    threadpool_limits(1, "blas")
    cv2.setNumThreads(1)
    # glibc would return SIFT's image pyramid to the kernel after every frame, and fault it in again for the next.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
