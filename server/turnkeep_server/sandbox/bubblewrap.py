"""Confinement by namespaces: what a program is not shown does not exist for it."""

import os
from collections.abc import Mapping
from pathlib import Path

from turnkeep_server.base.limits import MIB
from turnkeep_server.sandbox.view import View, is_within

# The same on every server, since a CLI's transcript names them.
WORK, STATE = Path("/turnkeep/work"), Path("/turnkeep/state")
PROXY_PORT = 28118

_ISOLATION = ("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session")
_SCRATCH_BYTES = 512 * MIB  # /tmp and /dev/shm are memory. TMPDIR is on the disk.


def arguments(view: View, moved: Mapping[Path, Path], cwd: Path) -> list[str]:
    """`moved` has the folders that appear under another path."""
    words = [*_ISOLATION, "--cap-drop", "ALL", "--hostname", "sandbox"]
    words += ["--proc", "/proc", "--dev", "/dev"]
    for scratch in ("/tmp", "/dev/shm"):
        words += ["--size", str(_SCRATCH_BYTES), "--tmpfs", scratch]
    shown = {path: writes for path, writes in view.shown.items() if path not in moved}
    mounts = {
        path: ["--bind" if writes else "--ro-bind", str(path), str(path)]
        for path, writes in (_pinned(view) | shown).items()
    }
    covered = [path for path in view.hidden if path.is_dir()]
    for path in view.hidden:
        cover = ["--tmpfs"] if path in covered else ["--ro-bind", os.devnull]
        mounts[path] = [*cover, str(path)]
    for path, inside in moved.items():
        mounts[inside] = ["--bind", str(path), str(inside)]
    for link, target in view.links.items():
        nearest = next((above for above in link.parents if above in mounts), None)
        if nearest is None or nearest in covered:
            mounts[link] = ["--symlink", target, str(link)]
    for path in sorted(mounts):
        nearest = next((above for above in path.parents if above in mounts), None)
        # Each mount takes time, and a read-only one adds nothing within another.
        if not (nearest and shown.get(path) is False and shown.get(nearest) is False):
            words += mounts[path]
    for path in (*covered, Path("/dev"), Path("/")):
        words += ["--remount-ro", str(path)]
    return [*words, "--chdir", str(cwd)]


def _pinned(view: View) -> dict[Path, bool]:
    """The writable folders above what is hidden. Renaming one would bare it for the next run.

    A mount cannot be renamed.
    """
    writable = [path for path, writes in view.shown.items() if writes]
    closed = [*view.hidden, *(path for path, writes in view.shown.items() if not writes)]
    return {
        above: True
        for path in view.hidden
        for above in path.parents
        if any(
            is_within(above, [root])
            and not is_within(above, (each for each in closed if is_within(each, [root])))
            for root in writable
        )
    }
