"""A system call that the kernel has paused, and what the tracer can do with it."""

import ctypes
import os
import struct
from typing import Callable, NamedTuple, Optional, Tuple

from replicheck_probe._system import libc
from replicheck_probe._system.system_calls import SystemCall


class Machine(NamedTuple):
    """An architecture's name in seccomp, and the places of its registers in ptrace's array."""

    audit_code: int
    registers: int
    number: int
    arguments: Tuple[int, ...]
    result: int
    stack: int


MACHINES = {
    "x86_64": Machine(0xC000003E, 27, 15, (14, 13, 12, 7, 9, 8), 10, 19),
    "aarch64": Machine(0xC00000B7, 34, 8, (0, 1, 2, 3, 4, 5), 0, 31),
}
_GET_REGISTERS, _SET_REGISTERS, _GENERAL_REGISTERS = 0x4204, 0x4205, 1
_RED_ZONE = 128  # the bytes below the stack pointer that a function may be using
_WORKING_FOLDER, _LONGEST_PATH = -100, 4096


class PausedCall:
    """The kernel carries the call out afterwards, with the arguments that it then has."""

    name: str
    kind: SystemCall

    def __init__(self, thread: int, machine: Machine) -> None:
        self.thread = thread
        self._machine = machine
        self._registers = (ctypes.c_long * machine.registers)()
        self._transfer(_GET_REGISTERS)
        self.number = self._registers[machine.number]
        self.arguments = [self._registers[place] for place in machine.arguments]
        self._free_stack = self._registers[machine.stack] - _RED_ZONE
        self._is_changed = False
        # If set, it gets the call's result and returns the one that the program gets.
        self.on_result: Optional[Callable[[int], int]] = None

    @property
    def flags(self) -> int:
        return 0 if self.kind.flags is None else self.arguments[self.kind.flags] & 0xFFFFFFFF

    def path(self, index: int) -> bytes:
        """The text in an argument. It is empty for a null pointer."""
        address = self.arguments[index]
        return self.read(address, _LONGEST_PATH).partition(b"\0")[0] if address else b""

    def folder_of(self, index: int) -> bytes:
        """The folder from which that path starts if it is relative."""
        return self.file_of(self.arguments[index - 1] if self.kind.at else _WORKING_FOLDER)

    def file_of(self, descriptor: int) -> bytes:
        descriptor = ctypes.c_int(descriptor).value
        link = "cwd" if descriptor == _WORKING_FOLDER else f"fd/{descriptor}"
        return os.readlink(f"/proc/{self.thread}/{link}".encode())

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def write(self, address: int, data: bytes) -> None:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_WRONLY)
        try:
            os.pwrite(memory, data, address)
        finally:
            os.close(memory)

    def set_argument(self, index: int, value: int) -> None:
        self._registers[self._machine.arguments[index]], self._is_changed = value, True

    def point_at(self, index: int, data: bytes) -> None:
        """Puts the data below the thread's stack, and makes an argument point there."""
        self._free_stack = (self._free_stack - len(data) - 1) & ~7
        self.write(self._free_stack, data + b"\0")
        self.set_argument(index, self._free_stack)

    def fail(self, number: int) -> None:
        """Has the call fail with this errno. No call does anything with such arguments."""
        self.set_argument(0, -1)
        self.set_argument(1, -1)
        self.on_result = lambda _: -number

    def start(self) -> bool:
        """Hands the arguments to the kernel. Returns whether `finish` must follow the call."""
        if self._is_changed:
            self._transfer(_SET_REGISTERS)
        return self._is_changed or self.on_result is not None

    def finish(self) -> None:
        """Gives the program its own arguments back, since it may still use those registers."""
        self._transfer(_GET_REGISTERS)
        result = self._registers[self._machine.result]
        for index, value in enumerate(self.arguments):
            self.set_argument(index, value)
        self._registers[self._machine.result] = self.on_result(result) if self.on_result else result
        self._transfer(_SET_REGISTERS)

    def _transfer(self, request: int) -> None:
        where = struct.pack("PN", ctypes.addressof(self._registers), ctypes.sizeof(self._registers))
        buffer = ctypes.create_string_buffer(where)
        libc.call("ptrace", request, self.thread, _GENERAL_REGISTERS, buffer)
