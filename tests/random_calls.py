"""`python random_calls.py FOLDER SEED`: makes random calls on a tree, and prints what each gave."""

import errno
import os
import random
import shutil
import stat
import sys
from pathlib import Path

NAMES = ["a", "b", "c", "link"]


def make_tree(top):
    for folder in (top, top / "a", top / "a/a", top / "b", top / "a/a/a"):
        folder.mkdir(exist_ok=True)
    for file in ("c", "a/b", "a/c", "a/a/b", "b/c"):
        (top / file).write_text(f"real {file}")
    (top / "link").symlink_to("a/a")
    (top / "a/link").symlink_to("c")
    (top / "b/link").symlink_to(top / "a")


def listing(top):
    found = []
    for entry in sorted(os.scandir(top), key=lambda entry: entry.name):
        if entry.is_symlink():
            found.append((entry.name, "->"))
        elif entry.is_dir():
            found.append((entry.name, listing(entry.path)))
        else:
            found.append((entry.name, Path(entry.path).read_text()))
    return found


def write(path, mode, text):
    with open(path, mode) as file:
        return file.write(text)


def through_descriptor(folder, name):
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT, dir_fd=descriptor))
    finally:
        os.close(descriptor)


def from_inside(folder, name, top):
    os.chdir(folder)
    try:
        return write(name, "a", "inside"), os.getcwd(), sorted(os.listdir())
    finally:
        os.chdir(top)


def play(top, seed, count):
    chance = random.Random(seed)
    os.chdir(top)

    def path():
        relative = "/".join(chance.choices(NAMES, k=chance.choice([1, 1, 2, 2, 3])))
        return chance.choice(["", "", "./", f"{top}/"]) + relative

    for step in range(count):
        p, q, name, text = path(), path(), chance.choice(NAMES), str(step)
        calls = [
            (write, p, "w", text),
            (write, p, "a", text),
            (write, p, "x", text),
            (write, p, "r+", text),
            (Path.read_text, Path(p)),
            (os.mkdir, p),
            (os.makedirs, p, 0o777, True),
            (os.remove, p),
            (os.rmdir, p),
            (os.truncate, p, 3),
            (os.utime, p),
            (os.chmod, p, 0o750),
            (lambda p: stat.S_IFMT(os.lstat(p).st_mode), p),
            (os.access, p, os.W_OK),
            (lambda p: os.path.relpath(os.path.realpath(p), top), p),
            (lambda p: sorted(os.listdir(p)), p),
            (os.symlink, name, p),
            (through_descriptor, p, name),
            (from_inside, p, name, top),
            *[(os.rename, p, q)] * 3,
            *[(shutil.rmtree, p)] * (step % 5 == 0),
        ]
        function, *arguments = chance.choice(calls)
        try:
            result = function(*arguments)
        except OSError as error:
            result = "fails" if function is os.rename else errno.errorcode.get(error.errno)
        tree = listing(top) if step % 8 == 7 else ""
        line = f"{seed}.{step} {function.__name__} {arguments}: {result} {tree}"
        print(line.replace(str(top), "TOP"))


if __name__ == "__main__":
    for tree in sorted(Path(sys.argv[1]).iterdir()):
        play(tree, int(tree.name), 40)
