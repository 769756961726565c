"""Stores a folder as layers, each of which holds only what has changed since the one before.

A file is compared piece by piece, so a transcript that grows with each turn is stored once.
"""

import hashlib
import os
import stat
import time
import zlib
from collections.abc import Iterator, Mapping

import msgspec

from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.base.limits import KIB, MIB, SNAPSHOT_BYTES
from turnkeep_server.stored.v1.layer_pb2 import (
    ENTRY_KIND_FILE,
    ENTRY_KIND_FOLDER,
    ENTRY_KIND_LINK,
    ENTRY_KIND_UNSPECIFIED,
    Entry,
    Layer,
)

PIECE_BYTES = 16 * KIB  # Part of the stored format.
LAYER_BYTES = 4 * MIB
_ENTRY_BYTES = 128  # About what a path costs.
_SETTLED_NANOSECONDS = 20_000_000  # A file can change again within one tick of its clock.


class _Stored(msgspec.Struct, array_like=True):
    kind: int
    mode: int = 0
    size: int = 0
    target: bytes = b""
    digests: list[bytes] = []  # One for each piece.
    stamp: tuple[int, ...] = ()  # While the file has this stamp, it need not be read.


class Index(msgspec.Struct):
    """What a folder's layers add up to. Each call blocks, and may raise `OSError`."""

    paths: dict[bytes, _Stored] = {}
    layers_bytes: int = 0

    @property
    def is_mostly_past(self) -> bool:
        """Whether to begin again. That keeps a restore short, and what is stored linear."""
        held = sum(_ENTRY_BYTES + each.size for each in self.paths.values())
        return self.layers_bytes > 2 * held + LAYER_BYTES

    def pack(
        self, folder: UntrustedFolder, wanted: Mapping[str, os.stat_result | None]
    ) -> list[bytes]:
        """The layers that lead to just these paths. One with no status is to be absent."""
        blobs, layer, size = list[bytes](), Layer(), 0
        for entry in self._differences(folder, wanted):
            layer.entries.append(entry)
            if (size := size + entry.ByteSize()) >= LAYER_BYTES:
                blobs.append(self._encoded(layer))
                layer, size = Layer(), 0
        return [*blobs, self._encoded(layer)] if layer.entries else blobs

    def unpack(self, folder: UntrustedFolder, blob: bytes) -> None:
        data = zlib.decompress(blob)
        self.layers_bytes += PIECE_BYTES + len(data)
        for entry in Layer.FromString(data).entries:
            name, before = os.fsdecode(entry.path), self.paths.get(entry.path)
            if entry.kind == ENTRY_KIND_FILE:
                if before is None or before.kind != ENTRY_KIND_FILE:
                    folder.write(name, b"")
                pieces = {number * PIECE_BYTES: piece for number, piece in entry.pieces.items()}
                folder.amend(name, pieces, entry.size, entry.mode)
            elif entry.kind == ENTRY_KIND_FOLDER:
                folder.make_folder(name)
            elif entry.kind == ENTRY_KIND_LINK:
                folder.link(name, os.fsdecode(entry.target))
            else:
                folder.remove(name)
            self._note(entry)

    def _encoded(self, layer: Layer) -> bytes:
        data = layer.SerializeToString()
        self.layers_bytes += PIECE_BYTES + len(data)  # Reading a small blob costs something too.
        return zlib.compress(data, 3)

    def _note(self, entry: Entry) -> None:
        before, count = self.paths.get(entry.path), -(-entry.size // PIECE_BYTES)
        digests = ((before.digests if before else []) + [b""] * count)[:count]
        for number, piece in entry.pieces.items():
            digests[number] = _digest(piece)
        self.paths[entry.path] = _Stored(entry.kind, entry.mode, entry.size, entry.target, digests)

    def _differences(
        self, folder: UntrustedFolder, wanted: Mapping[str, os.stat_result | None]
    ) -> Iterator[Entry]:
        statuses = {os.fsencode(name): status for name, status in wanted.items()}
        for path in sorted(self.paths.keys() - statuses.keys()):
            if self.paths.pop(path).kind != ENTRY_KIND_UNSPECIFIED:
                yield Entry(path=path)
        for path, status in sorted(statuses.items()):
            before = self.paths.get(path)
            if status is not None and stat.S_ISREG(status.st_mode):
                if before is None or before.stamp != _stamp(status):
                    yield from self._file(folder, path, status)
                continue
            entry = Entry(path=path)
            if status is not None and stat.S_ISDIR(status.st_mode):
                entry.kind = ENTRY_KIND_FOLDER
            elif status is not None and stat.S_ISLNK(status.st_mode):
                entry.kind = ENTRY_KIND_LINK
                entry.target = os.fsencode(folder.target(os.fsdecode(path)))
            self._note(entry)
            if self.paths[path] != before:
                yield entry

    def _file(
        self, folder: UntrustedFolder, path: bytes, status: os.stat_result
    ) -> Iterator[Entry]:
        is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
        data = folder.read(os.fsdecode(path), SNAPSHOT_BYTES) or b""
        mode = status.st_mode & 0o777 | 0o600  # A later layer must be able to write to it.
        offsets = range(0, len(data), PIECE_BYTES)
        digests = [_digest(data[offset : offset + PIECE_BYTES]) for offset in offsets]
        before = self.paths.get(path) or _Stored(ENTRY_KIND_UNSPECIFIED)
        stamp = _stamp(status) if is_settled else ()
        self.paths[path] = _Stored(ENTRY_KIND_FILE, mode, len(data), b"", digests, stamp)
        if (before.mode, before.digests) == (mode, digests):
            return
        known = dict(enumerate(before.digests))
        new = [number for number, digest in enumerate(digests) if known.get(number) != digest]
        at_once = LAYER_BYTES // PIECE_BYTES
        for start in range(0, len(new) or 1, at_once):
            numbers = new[start : start + at_once]
            pieces = {n: data[n * PIECE_BYTES : (n + 1) * PIECE_BYTES] for n in numbers}
            yield Entry(path=path, kind=ENTRY_KIND_FILE, mode=mode, size=len(data), pieces=pieces)


def _digest(piece: bytes) -> bytes:
    return hashlib.sha256(piece).digest()[:16]


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
