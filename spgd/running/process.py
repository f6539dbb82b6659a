"""Setting a process up for short stages and for training."""

import ctypes
import gc
import platform


def tune_process() -> None:
    # Half of a short stage would go on searching torch's modules for garbage.
    gc.set_threshold(500_000)
    # Let malloc keep what a training step frees; the next step would only fault it in again.
    if platform.libc_ver()[0] == "glibc":
        M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
