"""Giving memory back after heavy work."""

import ctypes
import platform


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed, and Gradio's many threads would each hold a whole TENT step's worth."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
