"""The comparison of a job as it is written, in the order in which one fault leads to the next.

It stops at the first finding, since all that follows would differ because of it.
"""

from collections.abc import Callable

from replicheck.check.judge import failures
from replicheck.check.judge.job import batches, endings, evaluation, resuming, schedules, weights
from replicheck.check.judge.job.pair import Fetch, JobConclusions, Pair, counted
from replicheck.check.judge.job.results import Results, sum_up
from replicheck.check.judge.job.timeline import JobMode, RunKey


class JobComparison:
    def __init__(self, devices: int, fewer: int, fetch: Fetch, resumes: bool = True) -> None:
        self._counts, self._fetch = (devices, fewer), fetch
        self.concluded = concluded = JobConclusions()
        self.real = real = self._pair("real")
        self._trail = trail = weights.Trail(real)
        self._varies = any(step.function.varies_by_shard for step in real.several.training)
        self._results = [Results(real, trail, 0 if self._varies else trail.together)]
        self.saver = real.several  # the run whose files are resumed from
        if endings.compare(real, concluded):
            self._until_a_finding(
                lambda: weights.compare_first(real, concluded),
                lambda: batches.compare(real, concluded),
                self._compare_training,
                lambda: evaluation.compare(real, concluded),
                lambda: self._results[0].add_to(concluded),
                self._compare_without_training,
                lambda: sum_up(self._results, concluded),
                lambda: resuming.compare(real, self.saver, concluded) if resumes else None,
            )
            endings.compare_processes(real, concluded)

    @property
    def covers_all_steps(self) -> bool:
        """Whether the real runs came to their ends, with the same weights all the way."""
        runs = (self.real.several, self.real.fewer)
        return all(run.is_whole and len(run.training) == self._trail.together for run in runs)

    @property
    def shows_the_same_training(self) -> bool:
        """Whether the weights agreed after every real step, which makes up for no replay."""
        is_compared = self._trail.has_moved and "trained weights" not in self.concluded.open
        return is_compared and not self.why_no_pass(needs_results=False)

    def why_no_pass(self, needs_results: bool) -> str | None:
        """Says what is lacking for a pass where no step was checked."""
        real, concluded = self.real, self.concluded
        for run, where in ((real.fewer, f" {real.there}"), (real.several, "")):
            if failed := endings.failure_of(run):
                return f"the job{where} {failed}"
        if idle := failures.idle_devices(real.several.cell, real.several.evidence):
            return f"the job {idle}"
        if real.steps and "trained weights" not in concluded.agreed:
            return f"nothing shows {concluded.open['trained weights']}"
        is_explained = any(caveat.cause == "first-device" for caveat in concluded.caveats)
        is_needed = (needs_results or not real.steps) and not is_explained
        if is_needed and not self._results[0].has_agreeing_result():
            return "the job printed, logged or wrote no result that could be compared"
        return None

    @property
    def _knows_batch_sizes(self) -> bool:
        return self.real.shows_batches or self._trail.has_moved

    def _pair(self, mode: JobMode) -> Pair:
        several, fewer = self._fetch([RunKey(count, mode) for count in self._counts])
        if endings.has_stalled_alone(several, fewer):
            (several,) = self._fetch([several.key._replace(is_patient=True)])
        return Pair(several, fewer, self._fetch)

    def _until_a_finding(self, *stages: Callable[[], None]) -> None:
        for stage in stages:
            if not (self.concluded.findings or self.concluded.inconclusive):
                stage()

    def _compare_training(self) -> None:
        real, trail, concluded = self.real, self._trail, self.concluded
        if real.growth == 1 and self._knows_batch_sizes:
            schedules.compare(real, trail.together + 1, concluded)
        if not concluded.findings:
            may_differ = self._varies or schedules.differ(real, trail.together + 1)
            weights.compare_trained(trail, may_differ, concluded)
        if trail.has_moved and trail.together == len(real.steps):
            # What looked like another rate is a factor that the step makes up for.
            concluded.caveats[:] = (c for c in concluded.caveats if c.kind != "schedule")
        if not concluded.findings and trail.together == len(real.steps):
            schedules.compare_lengths(real, concluded)

    def _compare_without_training(self) -> None:
        """Compares what real steps could not reach, or reached with other weights."""
        real, concluded = self.real, self.concluded
        if real.several.is_whole and real.fewer.is_whole:
            concluded.agree("the end of the job", "the job comes to its last line")
        is_done = self.covers_all_steps and not self._varies
        if real.steps and not (is_done or real.several.has_failed or real.fewer.has_failed):
            self._compare_skipping(self._pair("skipping"))
        if "the end of the job" not in concluded.agreed:
            steps = counted(len(real.steps), "real step")
            line = f"the end of the job, which takes too long; it was ended after {steps}"
            concluded.open.setdefault("the end of the job", line)

    def _compare_skipping(self, pair: Pair) -> None:
        concluded, runs = self.concluded, (pair.several, pair.fewer)
        if not self.saver.processes[0].saved:
            self.saver = pair.several
        # Where real steps come to the end, it is the skipping that makes the script fail.
        is_excused = "the end of the job" in concluded.agreed and any(map(endings.failure_of, runs))
        if not (is_excused or endings.compare(pair, concluded)):
            return
        self._results.append(Results(pair, weights.Trail(pair), 0))
        of_schedule = (
            lambda: schedules.compare(pair, None, concluded),
            lambda: schedules.compare_lengths(pair, concluded),
        )
        self._until_a_finding(
            lambda: batches.compare_amounts(pair, concluded),
            *(of_schedule if self._knows_batch_sizes else ()),
            lambda: evaluation.compare(pair, concluded),
            lambda: self._results[1].add_to(concluded),
        )
        if schedules.differ(
            Pair(pair.fewer, self.real.fewer, self._fetch), len(pair.fewer.training)
        ):
            concluded.agreed.pop("learning rates", None)
            concluded.open["learning rates"] = (
                "the learning rate, which follows the training itself"
            )
        if all(run.came_to_its_end for run in runs):
            line = "the job comes to its last line, with its training steps skipped"
            concluded.agree("the end of the job", line)
