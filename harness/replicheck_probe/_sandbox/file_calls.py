"""Points the script's calls on paths at its private files. The kernel then carries them out."""

import contextlib
import errno
import os
import re
import struct
from typing import Callable, Dict, Tuple

from replicheck_probe._sandbox.private_files import Place, PrivateFiles
from replicheck_probe._system import system_calls as calls
from replicheck_probe._system.paused_call import PausedCall

Report = Callable[..., None]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ONLY_NEW = os.O_CREAT | os.O_EXCL
_NO_REPLACING_OR_EXCHANGE = 0x3  # of renameat2
_THROUGH_PROC = re.compile(rb"/(?:proc/(\d+|self|thread-self)|dev)/(cwd|root|fd/\d+)/*(.*)", re.S)
# The script would get these from the real files too.
_ORDINARY = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENOTEMPTY, errno.ELOOP}
_ORDINARY |= {errno.EEXIST, errno.ENAMETOOLONG, errno.EINVAL}
_LINK_TYPE, _UNKNOWN_TYPE = 10, 0  # of an entry in a folder's listing


class FileCalls:
    def __init__(
        self, files: PrivateFiles, report: Report, on_change: Callable[[bytes], None]
    ) -> None:
        self._on_change = on_change
        self._files = files
        self._report = report
        self._reported: Dict[bytes, str] = {}  # the last change of each path
        self._handlers: Dict[str, Callable[[PausedCall], None]] = {
            calls.OPEN: self._open,
            calls.EXECUTE: self._read,
            calls.LOOK_UP: self._read,
            calls.ACCESS: self._access,
            calls.ENTER: self._read,
            calls.CREATE: self._create,
            calls.WRITE: self._write,
            calls.REMOVE: self._remove,
            calls.MOVE: self._move,
            calls.LINK: self._link,
            calls.LIST: self._list,
            calls.WHERE: self._where,
        }
        self.effects = list(self._handlers)
        self._subject = b""  # the path that the current call is about

    def handle(self, call: PausedCall) -> None:
        self._subject = b""
        try:
            self._handlers[call.kind.effect](call)
        except OSError as error:
            if self._subject:
                call.fail(error.errno or errno.EIO)
                if error.errno not in _ORDINARY:
                    self._report("refused", self._subject, error.strerror or str(error))
            elif call.kind.effect == calls.WRITE:  # Landlock would let a mode or a time change
                call.fail(errno.EBADF if error.errno == errno.ENOENT else errno.EPERM)
            # Otherwise the call has a bad pointer or descriptor, and fails by itself.

    def _place(self, call: PausedCall, index: int, follows: bool) -> Place:
        path = call.path(index)
        if not path:
            raise FileNotFoundError(errno.ENOENT, "the call is about a descriptor")
        # These links lead to other files for the tracer. The C library's lchmod goes through one.
        through = _THROUGH_PROC.fullmatch(path)
        if through and (through.group(3) or call.kind.effect == calls.WRITE):
            process, link, rest = through.groups()
            process = process if process and process.isdigit() else b"%d" % call.thread
            opened = os.readlink(b"/proc/%s/%s" % (process, link))
            if self._files.is_real(opened) or rest:
                self._subject = path
                place = self._files.find(b"/", os.path.join(opened, rest), follows)
                return place._replace(is_elsewhere=True)
        start = b"/" if path.startswith(b"/") else call.folder_of(index)
        self._subject = os.path.join(start, path)
        return self._files.find(start, path, follows)

    def _point_for_reading(self, call: PausedCall, index: int, place: Place) -> None:
        is_entered = call.kind.effect == calls.ENTER  # the working folder keeps its real name
        target = place.target if is_entered else self._files.for_reading(place)
        if place.is_elsewhere or target != place.target:
            call.point_at(index, target)

    def _read(self, call: PausedCall) -> None:
        (index,) = call.kind.paths
        self._point_for_reading(call, index, self._place(call, index, _follows(call, index)))

    def _access(self, call: PausedCall) -> None:
        """A read-only mount says EROFS only where the script may otherwise write."""
        self._read(call)
        if call.arguments[call.kind.paths[0] + 1] & os.W_OK:
            call.on_result = lambda result: 0 if result == -errno.EROFS else result

    def _open(self, call: PausedCall) -> None:
        (index,) = call.kind.paths
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if call.name == "creat" else call.flags
        if flags & _ONLY_NEW == _ONLY_NEW:
            return self._create(call)
        place = self._place(call, index, not flags & os.O_NOFOLLOW)
        may_write = flags & _WRITING and not flags & calls.O_PATH
        if may_write and (flags & os.O_CREAT or os.path.lexists(place.target)):
            self._point_for_writing(call, index, place, keeps_content=not flags & os.O_TRUNC)
        else:
            self._point_for_reading(call, index, place)

    def _write(self, call: PausedCall) -> None:
        index = call.kind.paths[0] if call.kind.paths else None
        if index is not None and (call.path(index) or not call.kind.at):
            place = self._place(call, index, _follows(call, index))
            if self._files.is_real(place.target):
                os.lstat(place.target)
            is_emptied = call.name == "truncate" and not call.arguments[1]
            return self._point_for_writing(call, index, place, keeps_content=not is_emptied)
        opened = call.file_of(call.arguments[0])
        if self._files.is_real(opened) and not opened.endswith(b" (deleted)"):
            self._subject = opened
            raise OSError(errno.EROFS, "it was opened for reading, and then changed by descriptor")

    def _point_for_writing(
        self, call: PausedCall, index: int, place: Place, keeps_content: bool
    ) -> None:
        change = "changed" if os.path.lexists(place.target) else "created"
        private = place.target
        if self._files.is_real(private):
            private = self._files.for_writing(place, keeps_content)
        if place.is_elsewhere or private != place.target:
            call.point_at(index, private)
        if not os.path.isdir(private):
            self._note(place, change, private)

    def _create(self, call: PausedCall) -> None:
        self._point_at_new(call, call.kind.paths[-1])

    def _point_at_new(self, call: PausedCall, index: int) -> None:
        place = self._place(call, index, follows=False)
        if os.path.lexists(place.target):
            raise OSError(errno.EEXIST, "it exists")
        self._note(place, "created", self._point_at_entry(call, index, place))

    def _point_at_entry(self, call: PausedCall, index: int, place: Place) -> bytes:
        entry = self._files.take_over(place.folder, place.name)
        if self._files.is_real(place.folder) or place.is_elsewhere:
            call.point_at(index, entry)
        return entry

    def _existing(self, call: PausedCall, index: int, follows: bool = False) -> Tuple[Place, bool]:
        """Returns the place, and whether it is a folder. Raises if nothing is there."""
        place = self._place(call, index, follows)
        os.lstat(place.target)
        return place, _is_folder(place)

    def _remove(self, call: PausedCall) -> None:
        (index,) = call.kind.paths
        place, is_folder = self._existing(call, index)
        if is_folder != (call.name == "rmdir" or bool(call.flags & calls.AT_REMOVE_FOLDER)):
            raise OSError(errno.EISDIR if is_folder else errno.ENOTDIR, "it is of the other kind")
        if is_folder and not self._files.is_empty(place):
            raise OSError(errno.ENOTEMPTY, "it is not empty")
        entry = self._point_at_entry(call, index, place)
        if is_folder and os.path.islink(entry):  # the kernel needs a folder to remove
            os.unlink(entry)
            os.mkdir(entry)
        self._note(place, "deleted")

    def _move(self, call: PausedCall) -> None:
        first, second = call.kind.paths
        source, is_folder = self._existing(call, first)
        target = self._place(call, second, follows=False)
        was_there = os.path.lexists(target.target)
        replaces = was_there and source.target != target.target
        replaces = replaces and not call.flags & _NO_REPLACING_OR_EXCHANGE
        if replaces and is_folder != _is_folder(target):
            raise OSError(errno.ENOTDIR if is_folder else errno.EISDIR, "it is of the other kind")
        if replaces and is_folder and not self._files.is_empty(target):
            raise OSError(errno.ENOTEMPTY, "it is not empty")
        inside = self._files.as_seen(source.target) + b"/" if is_folder else None
        if inside and (self._files.as_seen(target.folder) + b"/").startswith(inside):
            raise OSError(errno.EINVAL, "it would be inside itself")
        old = self._point_at_entry(call, first, source)
        new = self._point_at_entry(call, second, target)
        are_own = self._files.is_own(old) and self._files.is_own(new)
        if are_own and replaces and is_folder and os.path.islink(old) != os.path.islink(new):
            (os.unlink if os.path.islink(new) else os.rmdir)(new)  # a stand-in is no folder
        self._note(source, "deleted")
        self._note(target, "changed" if was_there else "created", new)

        def after(result: int) -> int:
            # Before Linux 5.19, Landlock refuses every move to another folder.
            if result == -errno.EXDEV and are_own and not call.flags:
                with contextlib.suppress(OSError):
                    os.rename(old, new)
                    result = 0
            if is_folder and not result:
                self._files.note_move(source, new)
            return result

        call.on_result = after

    def _link(self, call: PausedCall) -> None:
        first, second = call.kind.paths
        if call.path(first):
            source = self._place(call, first, bool(call.flags & calls.AT_FOLLOW))
            if self._files.is_real(source.target):
                os.lstat(source.target)
                call.point_at(first, self._files.take_over(source.folder, source.name))
                if call.kind.flags is not None:  # the new name is a second stand-in
                    call.set_argument(call.kind.flags, 0)
            else:
                self._point_for_reading(call, first, source)
        self._point_at_new(call, second)

    def _list(self, call: PausedCall) -> None:
        """A stand-in must not be listed as a link. With no type, the program asks for each."""
        folder = call.file_of(call.arguments[0])
        if self._files.is_real(folder):
            return
        self._files.complete(folder)

        def without_link_types(size: int) -> int:
            entries, start = bytearray(call.read(call.arguments[1], max(size, 0))), 0
            while start < len(entries):
                length, kind = struct.unpack_from("HB", entries, start + 16)
                entries[start + 18] = _UNKNOWN_TYPE if kind == _LINK_TYPE else kind
                start += length
            call.write(call.arguments[1], bytes(entries))
            return size

        call.on_result = without_link_types

    def _where(self, call: PausedCall) -> None:
        """In a folder that the script made or moved, `getcwd` gives the path that it knows."""
        private = call.folder_of(0)
        seen = self._files.as_seen(private) + b"\0"

        def as_seen(result: int) -> int:
            if len(seen) > call.arguments[1]:
                return -errno.ERANGE
            call.write(call.arguments[0], seen)
            return len(seen)

        if seen[:-1] != private and not private.endswith(b" (deleted)"):
            call.on_result = as_seen

    def _note(self, place: Place, change: str, private: bytes = b"") -> None:
        """Reports a change in a real folder. A new folder stands for all that is made in it."""
        path = os.path.join(place.folder, place.name)
        if self._files.is_real(place.folder) and self._reported.get(path) != change:
            self._reported[path] = change
            self._on_change(path)
            self._report(change, path, private)


def _follows(call: PausedCall, index: int) -> bool:
    says_no = not call.kind.follows or call.flags & calls.AT_NO_FOLLOW
    return not says_no or call.path(index).endswith((b"/", b"/."))


def _is_folder(place: Place) -> bool:
    return os.path.isdir(place.target) and not os.path.islink(place.target)
