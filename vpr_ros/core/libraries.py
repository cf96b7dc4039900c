"""Settings of the numerical libraries that suit many small computations in a row.

The matrices are small, so a library's own threads would only spin against the network and the local
features.
"""

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
from threadpoolctl import ThreadpoolController, threadpool_limits

# Options of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# Above the size of any one array of a frame, and of all of them together.
_LARGEST_HEAP_BLOCK_BYTES = 16 << 20
_KEPT_HEAP_BYTES = 128 << 20
# In torch, the network needs the GIL for a moment between any two of its operations. By Python's
# default, the other core could keep it waiting for 5 ms.
_SWITCH_INTERVAL_S = 2e-5
# The turns that an idle thread of the network spins before it sleeps. OpenMP's own 300,000 take
# milliseconds, in which a busy machine may keep the thread that it waits for from running.
_OPENMP_SPINS = 2000

# OpenMP keeps its number of threads for each calling thread, but BLAS for the whole process. So
# only one detector at a time changes BLAS's: a second would save the first's 1, and restore that.
_blas_turn = threading.Lock()


def tune_process() -> None:
    """For good. Only our own programs call this; the library leaves its host's settings alone."""
    threadpool_limits(1, "blas")
    cv2.setNumThreads(1)
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    os.environ.setdefault("GOMP_SPINCOUNT", str(_OPENMP_SPINS))  # read when torch is loaded

    # glibc would return SIFT's images to the kernel after every frame, and fault them in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_HEAP_BYTES)


class LibraryThreads:
    """The thread pools of the BLAS and OpenMP libraries that are loaded now."""

    def __init__(self) -> None:
        pools = ThreadpoolController()
        blas = pools.select(user_api="blas").info()
        # FAISS's BLAS has no threads of its own, and follows OpenMP.
        own_threads = [pool["filepath"] for pool in blas if pool["threading_layer"] != "openmp"]
        self._blas = pools.select(filepath=own_threads)
        self._openmp = pools.select(user_api="openmp")

    @contextmanager
    def held_to_one(self) -> Iterator[None]:
        """At the end of the block, each has its earlier size again."""
        with ExitStack() as stack:
            stack.enter_context(self._openmp.limit(limits=1))
            if _blas_turn.acquire(blocking=False):
                stack.callback(_blas_turn.release)
                stack.enter_context(self._blas.limit(limits=1))
            yield
