"""Have the system refuse every write outside the scratch folder.

This module imports nothing heavy. Landlock binds the thread that applies it and those that start
later, so it must be applied before numpy starts its own.
"""

import ctypes
import os
import sys
from pathlib import Path

# Before version 3, which came with Linux 6.2, Landlock cannot refuse to truncate a file.
_FIRST_COMPLETE_VERSION = 3


def refuse_writes_outside(folder: Path) -> bool:
    """Bind this process and all that it starts, for good. False if the system has no such means."""
    if sys.platform != "linux":
        return False
    from landlock import FSAccess, LandlockError, Ruleset, landlock_abi_version

    # The package takes any earlier error of this thread for one of its own.
    ctypes.set_errno(0)
    try:
        if landlock_abi_version() < _FIRST_COMPLETE_VERSION:
            return False
        reading = FSAccess.EXECUTE | FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.IOCTL_DEV
        rules = Ruleset(FSAccess.all() & ~reading)
        # /dev holds the null device, and the shared memory that pools of workers need.
        rules.allow(folder, "/dev")
        rules.apply()
    except LandlockError:  # the kernel was built or booted without it
        return False
    return True


def cache_folders(folder: Path) -> dict[str, str]:
    """The variables that send libraries' caches and temporary files into the scratch folder."""
    names = ("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
    variables = {name: str(folder / "caches" / name) for name in names}
    return variables | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))


def state_on_disk(path: Path) -> list[tuple[str, int, int]]:
    """What tells whether a file, or anything in a folder, has changed."""
    paths = [str(path)]
    for parent, folders, files in os.walk(path):
        paths += [os.path.join(parent, name) for name in (*folders, *files)]
    facts = [(name, os.stat(name)) for name in sorted(paths) if os.path.exists(name)]
    return [(name, status.st_mtime_ns, status.st_size) for name, status in facts]
