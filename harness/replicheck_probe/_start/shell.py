"""`python SCRIPT` in a cell's shell: runs the script as a cell, and prints what it recorded."""

import os
import signal
import subprocess
import sys
import tempfile

import numpy as np

from replicheck_probe._system.exchange import Exchange


def main(folder: str, script: str, *arguments: str) -> int:
    """Runs the script with the settings of the shell's cell, and returns the exit status."""
    shell = Exchange(folder)
    request = dict(shell.read("request.json"), script=os.path.abspath(script), arguments=arguments)
    if os.path.basename(script) == "reference.py":
        request.update(framework=None, devices=1)
        if request["processes"]:
            request["processes"] = 1
    cell = Exchange(tempfile.mkdtemp())
    os.mkdir(cell.path("work"))
    os.symlink(shell.path("lifeline"), cell.path("lifeline"))
    cell.write("request.json", request)
    signal.signal(signal.SIGINT, lambda *_: None)  # it is for the script
    command = [sys.executable, "-m", "replicheck_probe", cell.folder]
    status = subprocess.call(command, cwd=cell.path("work"))
    if not cell.has("report.json"):
        if status < 0:
            return 128 - status  # as a shell reports a signal
        return status or 1
    if cell.has("values.npz"):
        with np.load(cell.path("values.npz")) as values, np.errstate(all="ignore"):
            for name in values.files:
                value = values[name + ".npy"]
                more = "..." if value.size > 6 else ""
                print(name, list(value.shape), value.ravel()[:6], more)
    return 0 if cell.read("report.json")["kind"] == "returned" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
