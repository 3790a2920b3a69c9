"""Watches a script's threads: an error in one ends the cell, and the cell waits for their work."""

import concurrent.futures.thread
import threading
from typing import Any, Callable, Optional, Set

from replicheck_probe._hooks.patching import patch


class Threads:
    """Thread pools are waited for, but stay open: a gate goes on to load checkpoints with them."""

    def __init__(self) -> None:
        self.on_error: Optional[Callable[[BaseException], None]] = None
        self._futures: Set[Any] = set()  # that thread pools have not finished
        self._local = threading.local()
        # Python 3.9 and later have a list of what ends threads at exit. Its first entry is from
        # the import above, and would close the pools.
        self._at_exit = getattr(threading, "_threading_atexits", [])
        self._for_pools = self._at_exit[:1]
        patch(threading.Thread, "start", self._start)  # Python 3.6 has no hook for the errors
        patch(concurrent.futures.thread.ThreadPoolExecutor, "submit", self._submit)

    def wait(self) -> None:
        """Waits for the script's threads, as Python does at exit. They may yet raise or record."""
        for end_threads in reversed(self._at_exit):
            if end_threads not in self._for_pools:
                end_threads()
        main = threading.main_thread()
        while True:
            pending = [future for future in list(self._futures) if not future.done()]
            busy = [t for t in threading.enumerate() if not t.daemon and t is not main]
            if not (pending or busy):
                return
            concurrent.futures.wait(
                pending, 0.1
            )  # one that is cancelled meanwhile would not wake it
            for thread in busy:
                thread.join()

    def _start(self, real: Any, thread: threading.Thread) -> None:
        def run(real_run: Any) -> None:
            try:
                real_run()
            except SystemExit:
                raise
            except BaseException as error:
                if not self.on_error:
                    raise
                self.on_error(error)

        if getattr(self._local, "is_submitting", False):
            thread.daemon = True  # a pool's worker never ends, so its futures are waited for
        patch(thread, "run", run)
        real(thread)

    def _submit(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        self._local.is_submitting = True
        try:
            future = real(*arguments, **keywords)
        finally:
            self._local.is_submitting = False
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future
