"""A user's script as a job of several processes. The host gets one trace with all of them."""

import shutil
import time
from typing import Any, Dict, Optional

from replicheck_probe._check.job.job_run import PEER_ENDED, STOP
from replicheck_probe._sandbox import plan
from replicheck_probe._start.job import Job, Rank

_SECONDS_TO_STOP = 10.0


class ScriptJob(Job):
    shared_files = (*Job.shared_files, "shared", plan.FILE, plan.LOG)
    _has_told = False

    def _forward_progress(self) -> None:
        """Also tells the others when a rank has ended, since they may wait for it for ever."""
        super()._forward_progress()
        if not self._host.has("training") and any(rank.has("training") for rank in self._ranks):
            self._host.write("training", {})
        ended = next((rank for rank in self._ranks if rank.report), None)
        if ended and not self._has_told and not ended.has_failed:
            self._has_told = True
            (process,) = ended.read("trace.json")["processes"]
            steps = sum(process["functions"][c["function"]]["trains"] for c in process["calls"])
            self._tell(STOP if process["ending"] else PEER_ENDED, steps)

    def _failure(self, rank: Rank) -> Dict[str, Any]:
        self._tell(STOP, 0)
        until = time.monotonic() + _SECONDS_TO_STOP
        while time.monotonic() < until and not all(r.report or r.has_failed for r in self._ranks):
            time.sleep(0.05)
        self._merge(rank)
        return super()._failure(rank)

    def _success(self) -> Dict[str, Any]:
        self._merge(None)
        return dict(self._ranks[0].read("report.json"), **self._combined_fields())

    def _write_stacks(self, *_: Any) -> None:
        self._merge(None)
        super()._write_stacks()

    def _tell(self, name: str, content: Any) -> None:
        for rank in self._ranks:
            rank.write(name, content)

    def _merge(self, failed: Optional[Rank]) -> None:
        """Gives the host the files of the rank that failed, or else of the first."""
        if not (self._ranks and self._all_have("trace.json")):
            return
        lead = failed or self._ranks[0]
        for name in filter(lead.has, ("values.npz", "observations.npz", "milestones.json")):
            shutil.copyfile(lead.path(name), self._host.path(name))
        traces = [rank.read("trace.json") for rank in self._ranks]
        together = {
            "processes": [process for trace in traces for process in trace["processes"]],
            "failed_process": self._ranks.index(failed) if failed else None,
            "was_ended": not failed and any(trace["was_ended"] for trace in traces),
        }
        self._host.write("trace.json", dict(traces[self._ranks.index(lead)], **together))
