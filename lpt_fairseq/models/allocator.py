"""What glibc does with the memory of freed tensors."""

import ctypes
import platform

from torch import nn

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
TOO_LARGE_FOR_HEAP = 10**9  # weights
IS_GLIBC = platform.libc_ver()[0] == "glibc"


def suit_allocator_to(model: nn.Module, is_sharded: bool = False) -> None:
    """A tensor that is handed back to the system costs the next one a fault for every page.

    So a small model keeps what it frees. A large or sharded one can't: half of its heap would be gaps.
    """
    if not IS_GLIBC:
        return
    libc = ctypes.CDLL(None)
    if is_sharded or sum(weight.numel() for weight in model.parameters()) > TOO_LARGE_FOR_HEAP:
        libc.mallopt(M_MMAP_MAX, 1 << 16)
        libc.mallopt(M_MMAP_THRESHOLD, 3 << 19)  # bytes
    else:
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Once a large piece of work has ended."""
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
