"""Writes a layer as a tar stream, whose bytes depend only on its files' names and contents.

The order, owners, dates and permissions that the files have on this host are left out. So are hard
links, since they depend on the file system that holds the cache.
"""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator, Mapping

from replicheck.support.errors import MachineError

# Raise this with any change that gives a lock other layers, so that images are built again.
FORMAT = "1"
MTIME = 315532800  # of every file: 1 January 1980, the earliest date that `zipfile` accepts
END = bytes(2 * tarfile.BLOCKSIZE)

# Each path in the image, without its first slash, and the host's file, link or folder for it.
Files = Mapping[str, str]

_CHUNK = 1 << 20


class LayerTar:
    """The tar of some files and the folders above them. A GPU stack's is too large for memory."""

    def __init__(self, files: Files) -> None:
        self._files = files
        names = set(files)
        for name in files:
            while (name := os.path.dirname(name)) and name not in names:
                names.add(name)
        self._headers = [_header(name, files.get(name)) for name in sorted(names, key=os.fsencode)]

    @property
    def size(self) -> int:
        members = (len(encoded(h)) + h.size + len(padding(h.size)) for h in self._headers)
        return sum(members) + len(END)

    def chunks(self) -> Iterator[bytes]:
        for header in self._headers:
            yield encoded(header)
            if header.isreg():
                with open(self._files[header.name], "rb") as file:
                    while chunk := file.read(_CHUNK):
                        yield chunk
                    if file.tell() != header.size:
                        raise MachineError(f"{file.name} changed while it was read")
                yield padding(header.size)
        yield END

    def digest(self) -> str:
        """Returns the id that the engine gives this layer."""
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return f"sha256:{digest.hexdigest()}"


def encoded(header: tarfile.TarInfo) -> bytes:
    return header.tobuf(tarfile.GNU_FORMAT)


def padding(size: int) -> bytes:
    """Returns what follows a file of this size in a tar."""
    return bytes(-size % tarfile.BLOCKSIZE)


def _header(name: str, source: str | None) -> tarfile.TarInfo:
    """Describes a member that root owns and any user can read. Without a source, it is a folder."""
    header = tarfile.TarInfo(name)
    header.mtime, header.type, header.mode = MTIME, tarfile.DIRTYPE, 0o755
    if source is None:
        return header
    status = os.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        header.type, header.mode, header.linkname = tarfile.SYMTYPE, 0o777, os.readlink(source)
    elif not stat.S_ISDIR(status.st_mode):
        header.type, header.size = tarfile.REGTYPE, status.st_size
        header.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
    elif status.st_mode & stat.S_ISVTX:
        header.mode = 0o1777  # as /tmp is
    return header
