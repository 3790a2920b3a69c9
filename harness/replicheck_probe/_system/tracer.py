"""Shows a cell's parent the system calls of the cell, of its native code and of its children.

A seccomp filter pauses the chosen calls, and the parent sees them through ptrace. That needs Linux
4.8 and no privilege. A signal cannot interrupt such a pause, as it can a seccomp listener's.
"""

import contextlib
import ctypes
import errno
import os
import signal
import struct
import time
from typing import Callable, Dict, Iterable, List, Set, Tuple

from replicheck_probe._system import libc
from replicheck_probe._system.paused_call import MACHINES, PausedCall
from replicheck_probe._system.system_calls import CALLS, LOOK_UP, NOT_PAUSED, OPEN, UNAVAILABLE

Handler = Callable[[PausedCall], None]

# From linux/ptrace.h. The options follow every thread and child, and kill them with the tracer.
_CONTINUE, _UNTIL_RESULT, _SEIZE, _LISTEN = 7, 24, 0x4206, 0x4208
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_EXECUTED, _PAUSED, _STOPPED, _HAS_RESULT = 4, 7, 128, signal.SIGTRAP | 0x80
_ALL_THREADS = 0x40000000
# From linux/seccomp.h and linux/filter.h.
_SET_SECCOMP, _FILTER = 22, 2
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _PAUSE, _NO_SUCH_CALL = 0x7FFF0000, 0x7FF00000, 0x50000 | errno.ENOSYS
_STAY_AWAKE_SECONDS = 0.0003


class Tracer:
    """Call `fork`, and then `pause_calls` in the child and `serve` in the parent."""

    def __init__(self, effects: Iterable[str]) -> None:
        self._architecture = os.uname().machine
        wanted = {*effects, UNAVAILABLE}
        self._names: Dict[int, str] = {
            getattr(call, self._architecture): name
            for name, call in CALLS.items()
            if call.effect in wanted and getattr(call, self._architecture, None)
        }
        self._error = 0
        self._under_way: Dict[int, PausedCall] = {}  # by thread
        self.threads: Set[int] = set()

    def fork(self) -> int:
        """As `os.fork`, and the child is traced if the system allows it."""
        reader, writer = os.pipe()
        child = os.fork()
        if child:
            try:
                libc.call("ptrace", _SEIZE, child, 0, _OPTIONS)
            except OSError as error:
                self._error = error.errno or errno.EPERM
            os.write(writer, bytes([self._error]))
        else:
            (self._error,) = os.read(reader, 1)
        os.close(reader)
        os.close(writer)
        return child

    def pause_calls(self) -> None:
        """Installs the filter, or raises OSError."""
        if self._error or not self._names:
            raise OSError(f"ptrace: {os.strerror(self._error or errno.ENOSYS)}")
        steps = b"".join(struct.pack("HBBI", *step) for step in self._filter())
        buffer = ctypes.create_string_buffer(steps)
        libc.give_up_new_privileges()
        program = struct.pack("HP", len(steps) // 8, ctypes.addressof(buffer))
        libc.call("prctl", _SET_SECCOMP, _FILTER, program, 0, 0)

    def serve(self, child: int, handle: Handler) -> int:
        """Passes each call to `handle` until the child ends. Returns the child's wait status."""
        while True:
            thread, status = _next_event()
            if os.WIFSTOPPED(status):
                self.threads.add(thread)
                with contextlib.suppress(ProcessLookupError):  # it has just been killed
                    request, number = self._on_stop(thread, status, handle)
                    libc.call("ptrace", request, thread, 0, number)
                continue
            self.threads.discard(thread)
            self._under_way.pop(thread, None)
            if thread == child:
                self._end_the_rest()
                return status

    def _on_stop(self, thread: int, status: int, handle: Handler) -> Tuple[int, int]:
        """Returns how the thread is to go on, and with which signal."""
        number, event = os.WSTOPSIG(status), status >> 16
        if event == _PAUSED:
            call = PausedCall(thread, MACHINES[self._architecture])
            call.name = self._names[call.number]
            call.kind = CALLS[call.name]
            handle(call)
            if call.start():
                self._under_way[thread] = call
                return _UNTIL_RESULT, 0
        elif number == _HAS_RESULT:
            self._under_way.pop(thread).finish()
        elif event == _EXECUTED:
            self._under_way.pop(thread, None)
        elif event == _STOPPED and number != signal.SIGTRAP:
            return _LISTEN, 0  # by SIGSTOP or its like, until SIGCONT
        elif not event:
            return _CONTINUE, number
        return _CONTINUE, 0

    def _end_the_rest(self) -> None:
        """Kills what the child left running. Only its tracer can collect a traced thread."""
        while self.threads:
            for thread in self.threads:
                with contextlib.suppress(OSError):
                    os.kill(thread, signal.SIGKILL)
            try:
                thread, status = os.waitpid(-1, _ALL_THREADS)
            except ChildProcessError:
                return
            (self.threads.add if os.WIFSTOPPED(status) else self.threads.discard)(thread)

    def _filter(self) -> List[Tuple[int, int, int, int]]:
        """Builds the BPF program.

        Each step is an operation, how far to jump if true and if false, and a number.
        """
        pause, allow, refuse = (
            (_RETURN, 0, 0, answer) for answer in (_PAUSE, _ALLOW, _NO_SUCH_CALL)
        )
        code = MACHINES[self._architecture].audit_code
        steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, code), refuse, (_LOAD, 0, 0, 0)]
        for number, name in self._names.items():
            then = [refuse if CALLS[name].effect == UNAVAILABLE else pause]
            condition = CALLS[name].only_if
            if condition:
                argument, bits, must_have = condition
                test = (_IF_ANY_BIT, int(not must_have), int(must_have), bits)
                then = [(_LOAD, 0, 0, 16 + 8 * argument), test, pause, allow]
            if CALLS[name].at and CALLS[name].effect in (OPEN, LOOK_UP):
                then = [(_LOAD, 0, 0, 16), (_IF_EQUAL, 0, 1, NOT_PAUSED), allow, *then]
            steps += [(_IF_EQUAL, 0, len(then), number), *then]
        return [*steps, allow]


def _next_event() -> Tuple[int, int]:
    """Calls come in bursts, and on a virtual machine waking a core takes longer than a call."""
    until = time.monotonic() + _STAY_AWAKE_SECONDS
    while time.monotonic() < until:
        event = os.waitpid(-1, _ALL_THREADS | os.WNOHANG)
        if event[0]:
            return event
        os.sched_yield()
    return os.waitpid(-1, _ALL_THREADS)
