"""Lists the GPU architectures that a shared library has kernels for, as `cuobjdump` does.

Each compiled source file leaves a fat binary in the library: a header, and then an entry for each
architecture, which is machine code or PTX.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import cramjam

from replicheck.model.kernels import KernelGroup, Ptx, parse_architecture

_MAGIC = b"\x50\xed\x55\xba"
# The magic, a version, the header's size, and the entries' size.
_HEADER = struct.Struct("<4sHHQ")
# Its kind, its header's size, its content's size padded and compressed, the minor and major PTX
# version, the architecture's number, flags, and the content's size uncompressed.
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_PTX, _MACHINE_CODE = 1, 2
_LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x2000, 0x8000, 0x100000, 0x200000
_FIRST_WITH_SUFFIX = 90

# For each PTX version, the first driver that compiles it: from the release history in NVIDIA's
# "Parallel Thread Execution ISA". An older version is compiled by any driver for CUDA 11 or later.
_FIRST_DRIVER = {
    (7, 0): 450, (7, 1): 455, (7, 2): 460, (7, 3): 465, (7, 4): 470, (7, 5): 495, (7, 6): 510,
    (7, 7): 515, (7, 8): 520, (8, 0): 525, (8, 1): 530, (8, 2): 535, (8, 3): 545, (8, 4): 550,
    (8, 5): 555, (8, 6): 565, (8, 7): 570, (8, 8): 575, (9, 0): 580, (9, 1): 590,
}  # fmt: skip


def fat_binaries(library: Path) -> set[KernelGroup]:
    """Returns each distinct set of machine code and PTX targets in the library's fat binaries."""
    groups = set()
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        start = data.find(_MAGIC)
        while 0 <= start <= len(data) - _HEADER.size:
            _, version, header_size, size = _HEADER.unpack_from(data, start)
            end = start + header_size + size
            if version != 1 or header_size != _HEADER.size or end > len(data):
                end = start + len(_MAGIC)  # the four bytes were something else
            elif forms := set(_entries(data, start + header_size, end)):
                groups.add(group_of(forms))
            start = data.find(_MAGIC, end)
    return groups


def group_of(forms: set[str | Ptx]) -> KernelGroup:
    machine_code = sorted((f for f in forms if isinstance(f, str)), key=parse_architecture)
    ptx = [form for form in forms if isinstance(form, Ptx)]
    ptx.sort(key=lambda form: (parse_architecture(form.target), form.version))
    return KernelGroup(machine_code=tuple(machine_code), ptx=tuple(ptx))


def _entries(data: mmap.mmap, start: int, end: int) -> Iterator[str | Ptx]:
    while start + _ENTRY.size <= end:
        kind, header_size, padded, compressed, minor, major, number, flags, size = (
            _ENTRY.unpack_from(data, start)
        )
        if header_size < _ENTRY.size or not 10 <= number < 1000:
            return
        suffix = "a" if flags & _SUFFIX_A else "f" if flags & _SUFFIX_F else ""
        architecture = f"sm_{number}{suffix}"
        if kind == _MACHINE_CODE:
            yield architecture
        elif kind == _PTX:
            # Some tools leave the suffix out of the flags, as in TensorFlow 2.19.
            if number >= _FIRST_WITH_SUFFIX and not suffix:
                content = data[start + header_size : start + header_size + (compressed or padded)]
                architecture = _target_in(content, flags, size) or architecture
            yield Ptx(target=architecture, version=f"{major}.{minor}", driver=_driver(major, minor))
        start += header_size + padded


def _target_in(content: bytes, flags: int, size: int) -> str | None:
    if flags & _ZSTD:
        content = bytes(cramjam.zstd.decompress(content))
    elif flags & _LZ4:
        content = bytes(cramjam.lz4.decompress_block(content, output_len=size))
    found = re.search(rb"\.target\s+(sm_\d+[af]?)", content)
    return found[1].decode() if found else None


def _driver(major: int, minor: int) -> int:
    """Returns the oldest driver that loads a PTX version, or a lower bound for an unknown one."""
    newest = max(_FIRST_DRIVER)
    if (major, minor) > newest:
        return _FIRST_DRIVER[newest] + 1
    return _FIRST_DRIVER.get((major, minor), 0)
