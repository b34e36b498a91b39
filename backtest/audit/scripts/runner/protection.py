"""Have the system refuse every write outside the scratch folder.

Linux does this with Landlock, which binds the thread that applies it and those that start later.
So it must be applied before numpy starts threads of its own, and this module imports nothing heavy.
"""

import ctypes
import os
import sys
from pathlib import Path
from typing import NamedTuple

# Before version 3, which came with Linux 6.2, Landlock cannot refuse to truncate a file.
_FIRST_COMPLETE_VERSION = 3


def refuse_writes_outside(folder: Path) -> bool:
    """Forbid this thread, and all that it starts, ever to write outside a folder and /dev.

    Return whether that worked. If the system has no such means, nothing is forbidden.
    """
    if sys.platform != "linux":
        return False
    from landlock import FSAccess, LandlockError, Ruleset, landlock_abi_version

    # The `landlock` package takes any earlier error of this thread for one of its own.
    ctypes.set_errno(0)
    try:
        if landlock_abi_version() < _FIRST_COMPLETE_VERSION:
            return False
        reading = FSAccess.EXECUTE | FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.IOCTL_DEV
        forbidden = FSAccess.all() & ~reading
        rules = Ruleset(forbidden)
        # /dev holds the null device, and the shared memory that pools of workers need.
        rules.allow(folder, "/dev")
        rules.apply()
    except LandlockError:  # the kernel was built or booted without it
        return False
    return True


def cache_folders(folder: Path) -> dict[str, str]:
    """Return the environment variables that send caches and temporary files into a folder."""
    names = ("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
    variables = {name: str(folder / "caches" / name) for name in names}
    return variables | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))


class FileState(NamedTuple):
    """Enough about a file or a folder to tell, later, whether it has changed."""

    path: str
    modified_ns: int
    n_bytes: int


def state_on_disk(path: Path) -> list[FileState]:
    """Return the state of a file, or of a folder and all in it. It is empty if there is neither.

    The states are sorted by path, so that two results can be compared. Broken links are left out.
    """
    paths = [str(path)]
    for parent, folders, files in os.walk(path):
        paths += [os.path.join(parent, name) for name in (*folders, *files)]
    states = []
    for name in sorted(paths):
        if os.path.exists(name):
            status = os.stat(name)
            states.append(FileState(name, status.st_mtime_ns, status.st_size))
    return states
