"""`gate --suggest`: looks for the nearest release that a blocked gate would approve."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.stack import Stack
from replicheck.model.versions import package_name
from replicheck.provision.resolver import Resolver, Unresolvable
from replicheck.record.gate_json import Gate, PackageChange, Suggestion, Trial, decision_of
from replicheck.run.gpu_fit import fit_to_gpus
from replicheck.support.errors import MachineError
from replicheck.support.progress import Progress
from replicheck.upgrade.gate import GateResult, run_gate, with_suggestion
from replicheck.upgrade.gate_plan import GatePlan, plan_for

MAX_RELEASES = 8


def suggest_a_release(
    plan: GatePlan, blocked: GateResult, resolver: Resolver, progress: Progress
) -> GateResult:
    """Gates other releases in the candidate's place, and adds what they showed to the result."""
    try:
        choices = list(_choices(blocked.gate, plan.stacks[1]))
    except MachineError as error:
        return with_suggestion(blocked, plan, Suggestion(tried=[], untried=[], problem=str(error)))
    search = _Search(plan, blocked, resolver, progress)
    tried: list[Trial] = []
    for package, release in choices[:MAX_RELEASES]:
        progress.note(f"The upgrade is blocked. Trying {package} {release}")
        tried.append(search.trial(package, release))
        if tried[-1].decision == "approve" or search.was_stopped:
            break
    untried = [f"{package}=={release}" for package, release in choices[len(tried) :]]
    return with_suggestion(blocked, plan, Suggestion(tried=tried, untried=untried))


def by_distance(releases: Sequence[str], baseline: str, candidate: str) -> list[str]:
    """The releases on the candidate's side of the baseline, the nearest to the candidate first.

    Of two that are as near, the one that is further from the baseline comes first.
    """
    old, new = (Version(Version(text).public) for text in (baseline, candidate))
    beyond = [v for v in map(Version, releases) if v != old and (v > old) == (new > old)]
    line = sorted({*beyond, new}, reverse=new < old)
    at = line.index(new)
    order = sorted(range(len(line)), key=lambda i: (abs(i - at), -i))
    return [str(line[i]) for i in order[1:]]


def _choices(gate: Gate, candidate: Stack) -> Iterator[tuple[str, str]]:
    """Yields a release of each changed package in turn: of the frameworks, if any has changed."""
    from replicheck.provision import releases  # slow to import

    builds = {package_name(r.name): r.name for r in candidate.lock.pypi} if candidate.lock else {}
    # Only a release from an index has others to try.
    moved = [p for p in gate.packages if p.before and (p.name in builds or candidate.interpreter)]
    moved = [p for p in moved if p.after and p.name != "python"]
    frameworks = [package for package in moved if package.name in FRAMEWORK_PACKAGES]

    def nearest(package: PackageChange) -> list[str]:
        listed = releases.stable(builds.get(package.name, package.name))
        return by_distance(listed, package.before or "", package.after or "")

    lists = {package.name: nearest(package) for package in frameworks or moved}
    for place in range(max(map(len, lists.values()), default=0)):
        yield from ((name, own[place]) for name, own in lists.items() if place < len(own))


class _Search:
    """Tries releases, each first on what has blocked another. Most fail there, and cost little."""

    def __init__(
        self, plan: GatePlan, blocked: GateResult, resolver: Resolver, progress: Progress
    ) -> None:
        self._plan = plan
        self._resolver = resolver
        self._progress = progress
        self._folder = blocked.report_file.parent
        self._blockers = set(_subjects(blocked.gate, "finding"))
        self.was_stopped = False

    def trial(self, package: str, release: str) -> Trial:
        plan, pins = self._plan, {package: release}
        try:
            stack = self._resolver.with_pins(plan.stacks[1], pins, may_force=False)
        except Unresolvable as error:
            return Trial(package=package, release=release, reason=error.problem)
        whole = plan_for(plan, fit_to_gpus(stack, self._resolver, plan.options, self._progress))
        few = [cell for cell in whole.cells if cell.workload.name in self._blockers]
        steps = [(whole, "all")]
        if few and (len(few) < len(whole.cells) or whole.sweeps):
            steps.insert(0, (replace(whole, cells=few, sweeps=(), on_candidate_alone=()), "first"))
        for step, name in steps:
            folder = f"suggest/{package}-{release}/{name}"
            options = replace(plan.options, out=self._folder / folder)
            result = run_gate(replace(step, options=options), self._progress)
            self.was_stopped = result.was_stopped
            if result.gate.decision == "block" or self.was_stopped:
                break
        found = _subjects(result.gate, "finding")
        self._blockers.update(found)
        is_whole = step is whole
        return Trial(
            package=package,
            release=release,
            reference=stack.reference,
            decision=result.gate.decision if is_whole or found else "inconclusive",
            reason=", ".join(found or _subjects(result.gate, "missing")),
            folder=folder,
        )


def _subjects(gate: Gate, status: str) -> list[str]:
    return list(dict.fromkeys(i.subject for i in decision_of(gate).items if i.status == status))
