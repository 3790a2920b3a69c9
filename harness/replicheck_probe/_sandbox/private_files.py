"""A private copy of the file tree, which costs nothing until a name in it is changed.

A real folder in which the script changes something gets a private folder. A name is *taken over*
before its first change: from then on it is looked up in the private folder, where it starts as a
*stand-in*, a link to the real file. So the kernel removes or renames only the stand-in, whatever
the size of the file. Only a write replaces the stand-in by a copy.

All paths are bytes. A real folder is known by its real path, even after its stand-in was renamed.
"""

import contextlib
import errno
import os
import re
import shutil
import stat
from typing import Dict, NamedTuple, Optional, Sequence, Set

_STAND_IN = b"/./."  # how the target of such a link begins. The host knows it too
_SYSTEM = re.compile(rb"/(proc|sys|dev(?!/shm(/|$)))(/|$)")
_MOST_LINKS, _MOST_HARD_LINKS = 40, 10000
_COPY_TRIES = 5
# A database is whole only with the journal of the same moment.
_SQLITE_JOURNALS = (b"-journal", b"-wal", b"-shm")
_SQLITE = b"SQLite format 3\0"


class Place(NamedTuple):
    """Where a path leads in the script's view."""

    folder: bytes  # real, or made by the script
    name: bytes
    target: bytes  # the real or private file or folder, which need not exist
    is_elsewhere: bool  # the kernel would not come to `target` by the script's own path


class _PrivateFolder:
    def __init__(self, path: bytes) -> None:
        self.path = path
        self.taken_over: Set[bytes] = set()
        self.only_listed: Set[bytes] = set()  # empty entries, for the other names in a listing
        self.listed_version: object = None  # of the real folder


class PrivateFiles:
    def __init__(self, store: bytes, shared_memory: bytes, writable: Sequence[bytes]) -> None:
        self._store = store
        self._shared_memory = shared_memory
        self._writable = tuple(folder + b"/" for folder in writable)
        self._private: Dict[bytes, _PrivateFolder] = {}  # by the real folder
        self._real: Dict[bytes, bytes] = {}  # by the private folder
        self._moved: Dict[bytes, bytes] = {}  # where the stand-in of a real folder was put
        self._not_links: Set[bytes] = set()  # among the real folders, to save looking again

    def is_own(self, path: bytes) -> bool:
        """Whether it is in one of replicheck's folders, as all private files are."""
        return (path + b"/").startswith(self._writable)

    def is_real(self, path: bytes) -> bool:
        """Whether it is the user's, and neither replicheck's nor a device or a process."""
        return path.startswith(b"/") and not (_SYSTEM.match(path) or self.is_own(path))

    def find(self, start: bytes, path: bytes, follows: bool) -> Place:
        """Resolves a path from the folder `start`. `follows` is about a link at its end."""
        folder = self._real.get(start, start)
        is_elsewhere, links = folder != start, 0
        pending = [name for name in reversed(path.split(b"/")) if name not in (b"", b".")]
        while pending:
            name = pending.pop()
            usual = os.path.dirname(folder) if name == b".." else _join(folder, name)
            if folder in (b"/proc", b"/sys", b"/dev") and name not in (b"shm", b".."):
                return Place(folder, name, b"/".join([usual, *reversed(pending)]), is_elsewhere)
            target = self._parent(folder) if name == b".." else self._entry(folder, name) or usual
            link = None if target in self._not_links else _link_in(target)
            if link and link.startswith(_STAND_IN):
                target = link[len(_STAND_IN) :]
            elif link and (pending or follows):
                links += 1
                if links > _MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                pending += (name for name in reversed(link.split(b"/")) if name not in (b"", b"."))
                is_elsewhere = is_elsewhere or target != usual
                folder = b"/" if link.startswith(b"/") else folder
                continue
            elif pending and target not in self._not_links and self.is_real(target):
                self._not_links.add(target)
            target = self._real.get(target, target)
            is_elsewhere = is_elsewhere or target != usual
            if not pending and name != b"..":
                return Place(folder, name, target, is_elsewhere)
            folder = target
        return Place(os.path.dirname(folder), os.path.basename(folder), folder, is_elsewhere)

    def for_reading(self, place: Place) -> bytes:
        """The file to open. For a real folder that has changed, it is the private one."""
        private = self._private.get(place.target)
        return private.path if private else place.target

    def take_over(self, folder: bytes, name: bytes) -> bytes:
        """Returns the private entry of a name, which the script may remove, rename or create."""
        if not self.is_real(folder):
            return _join(folder, name)
        private, real = self._private_folder(folder), _join(folder, name)
        entry = _join(private.path, name)
        if name not in private.taken_over:
            if name in private.only_listed:
                private.only_listed.remove(name)
                os.unlink(entry)
            link = _link_in(real)
            if link or os.path.lexists(real):
                os.symlink(link or _STAND_IN + real, entry)
            private.taken_over.add(name)
        elif (_link_in(entry) or b"").startswith(_STAND_IN) and not os.path.exists(entry):
            os.unlink(entry)  # another program has removed the real file since
        return entry

    def for_writing(self, place: Place, keeps_content: bool) -> bytes:
        """Returns a private file or folder in place of the real one."""
        real = place.target
        if self.is_real(real) and os.path.isdir(real) and not os.path.islink(real):
            return self._private_folder(real).path
        entry = self.take_over(place.folder, place.name)
        if (_link_in(entry) or b"").startswith(_STAND_IN):
            if not os.path.isfile(real):
                raise OSError(errno.EPERM, "it is a pipe, a socket or a device")
            self._copy(place, entry, keeps_content)
        return entry

    def complete(self, folder: bytes) -> None:
        """Gives a private folder an entry for each name in the real one, before it is listed."""
        real = self._real.get(folder)
        if real is None or self._private[real].listed_version == _version_of(real):
            return
        private = self._private[real]
        private.listed_version = _version_of(real)
        names = {e.name: e for e in os.scandir(real) if e.name not in private.taken_over}
        for name in private.only_listed - names.keys():
            os.unlink(_join(folder, name))
        _add_empty_entries(folder, [names[name] for name in names.keys() - private.only_listed])
        private.only_listed = set(names)

    def is_empty(self, place: Place) -> bool:
        self.complete(self.for_reading(place))
        return not os.listdir(self.for_reading(place))

    def note_move(self, place: Place, entry: bytes) -> None:
        if self.is_real(place.target):
            self._moved[place.target] = entry

    def as_seen(self, folder: bytes) -> bytes:
        """The path by which the script knows a folder, which it may have made or moved."""
        if self._real.get(folder, folder) == b"/":
            return b"/"
        entry = self._place_of(folder)
        return _join(self.as_seen(os.path.dirname(entry)), os.path.basename(entry))

    def _parent(self, folder: bytes) -> bytes:
        return os.path.dirname(self._place_of(folder))

    def _place_of(self, folder: bytes) -> bytes:
        folder = self._real.get(folder, folder)
        entry = self._moved.get(folder)
        return entry if entry and _link_in(entry) == _STAND_IN + folder else folder

    def _entry(self, folder: bytes, name: bytes) -> Optional[bytes]:
        private = self._private.get(folder)
        return _join(private.path, name) if private and name in private.taken_over else None

    def _private_folder(self, real: bytes) -> _PrivateFolder:
        if real not in self._private:
            status = os.stat(real + b"/")  # raises as the script's call would
            # CUDA cannot pin shared memory that is on a disk.
            store = self._shared_memory if (real + b"/").startswith(b"/dev/shm/") else self._store
            path = _join(store, b"%d" % len(self._private))
            os.mkdir(path)
            os.chmod(path, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            self._private[real], self._real[path] = _PrivateFolder(path), real
        return self._private[real]

    def _copy(self, place: Place, entry: bytes, keeps_content: bool) -> None:
        """Copies the real file, again if another program changed it meanwhile."""
        copies = {place.target: entry}
        if keeps_content and _starts_with(place.target, _SQLITE):
            for end in _SQLITE_JOURNALS:
                copies[place.target + end] = self.take_over(place.folder, place.name + end)
        for _ in range(_COPY_TRIES):
            before = list(map(_version_of, copies))
            for real, private in copies.items():
                _copy_file(real, private, keeps_content)
            if before == list(map(_version_of, copies)):
                return


def _add_empty_entries(folder: bytes, entries: "Sequence[os.DirEntry[bytes]]") -> None:
    """A file gets an empty file, and anything else a link, whose type the listing hides."""
    empty_file = b""
    for number, entry in enumerate(entries):
        path = folder + b"/" + entry.name
        if not entry.is_file(follow_symlinks=False):
            os.symlink(b".", path)
        elif empty_file and number % _MOST_HARD_LINKS:
            os.link(empty_file, path)  # far quicker than a new file
        else:
            os.mknod(path)
            empty_file = path


def _copy_file(real: bytes, private: bytes, keeps_content: bool) -> None:
    """Replaces the entry, and never writes through it. On an error, the entry stays as it is."""
    draft = _join(os.path.dirname(private), b".replicheck-" + os.urandom(8).hex().encode())
    try:
        status = os.stat(real)
        shutil.copyfile(real if keeps_content else os.fsencode(os.devnull), draft)
        os.chmod(draft, stat.S_IMODE(status.st_mode))
        os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.replace(draft, private)
    except FileNotFoundError:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(private)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _join(folder: bytes, name: bytes) -> bytes:
    return folder.rstrip(b"/") + b"/" + name


def _link_in(path: bytes) -> Optional[bytes]:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _starts_with(file: bytes, start: bytes) -> bool:
    with open(file, "rb") as opened:
        return opened.read(len(start)) == start


def _version_of(file: bytes) -> object:
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(file)
        return status.st_size, status.st_ctime_ns
    return None
