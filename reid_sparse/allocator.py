"""Makes a process reuse its freed memory, in huge pages.

glibc gives each large block back to the system, so each step of training would fault its pages in again.
"""

import ctypes
import mmap
import platform
from functools import cache

_M_TRIM_THRESHOLD = -1  # the names of glibc's malloc.h
_M_MMAP_MAX = -4
_HEAP_BYTES = 6 << 30  # of address space; only what is used takes memory


@cache
def keep_freed_memory() -> bool:
    """Makes malloc keep freed memory for the rest of the process. Returns False where the C library is not glibc."""
    if platform.libc_ver()[0] != "glibc":
        return False
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.mallopt(_M_MMAP_MAX, 0)  # large blocks come from the heap too
    libc.mallopt(_M_TRIM_THRESHOLD, -1)  # and the heap never shrinks
    block = libc.malloc(ctypes.c_size_t(_HEAP_BYTES))
    if block:
        first_page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(first_page, ctypes.c_size_t(_HEAP_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
    return True
