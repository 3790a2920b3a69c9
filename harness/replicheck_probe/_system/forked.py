"""A forked child, with as much of `subprocess.Popen` as a job needs."""

import os
import signal
import traceback
from typing import Callable, Optional


def status_of(pid: int) -> Optional[int]:
    """Returns a child's `exit_status`, or None while it runs."""
    ended, status = os.waitpid(pid, os.WNOHANG)
    if not ended:
        return None
    return exit_status(status)


def exit_status(wait_status: int) -> int:
    """Decodes the status from `waitpid`, as `subprocess` does: -N means killed by signal N."""
    if os.WIFSIGNALED(wait_status):
        return -os.WTERMSIG(wait_status)
    return os.WEXITSTATUS(wait_status)


class Forked:
    """Calls `work` in a child process. `work` must end that process itself."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.returncode: Optional[int] = None
        self.pid = os.fork()
        if not self.pid:
            try:
                work()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    def poll(self) -> Optional[int]:
        if self.returncode is None:
            self.returncode = status_of(self.pid)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
