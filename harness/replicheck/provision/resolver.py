"""Resolves a stack reference: a name, a project's file or an interpreter, with optional pins."""

import dataclasses
import os
import re
import threading
from collections.abc import Iterable, Mapping

from packaging.version import InvalidVersion, Version

from replicheck.catalog.catalog import Catalog
from replicheck.catalog.interpreter import existing_interpreter, frozen
from replicheck.model.expectation import DeviceKind
from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.lock import Lock
from replicheck.model.stack import Stack, python_version
from replicheck.model.versions import package_name
from replicheck.provision import latest, locking, pinning
from replicheck.provision.projects import reference as project_reference
from replicheck.provision.projects.reference import ExtrasAndGroups, ProjectFile
from replicheck.provision.without_cuda import LEFT_OUT, without_cuda
from replicheck.support.errors import BadInput, MachineError, unknown_name

LATEST = "latest"

# A local version, as in `==1.0+cpu`, holds a plus sign too.
_BEFORE_PIN = re.compile(r"\+(?=[A-Za-z0-9][\w.-]*\s*[=<>!~])")


class Unresolvable(BadInput):
    """The pins cannot be applied to the stack."""

    def __init__(self, reference: str, problem: str) -> None:
        super().__init__(f"{reference}: {problem}")
        self.problem = problem


class Resolver:
    """Turns what `--stack` takes into stacks, and solves a lock where none exists."""

    def __init__(
        self,
        catalog: Catalog,
        kind: DeviceKind,
        python: str | None = None,
        extras: Iterable[str] = (),
        groups: Iterable[str] = (),
    ) -> None:
        """`extras` and `groups` apply to each project's file that has them. One must."""
        self.catalog = catalog
        self._kind: DeviceKind = kind
        self._python = python
        self._wished = ExtrasAndGroups.of(extras, groups)
        self._offered: ExtrasAndGroups | None = None  # by all the projects' files that were read
        self._stacks: dict[str, Stack] = {}
        # Callers that catch signals put their own event here.
        self.stop = threading.Event()
        if python is not None:
            try:
                python_version(python)
            except ValueError as error:
                raise BadInput(f"--python: {error}") from None

    def stacks(self, *references: str) -> list[Stack]:
        """Resolves each reference into a stack."""
        stacks = [self._resolve(reference) for reference in references]
        if self._python and not any(stack.python_flag for stack in stacks):
            raise BadInput(
                "--python: is for a requirements file or a lock file, and no stack here is one"
            )
        for kind, name, valid in self._wished.not_in(self._offered or ExtrasAndGroups()):
            if self._offered is None:
                raise BadInput(f"--{kind}: is for a project's file, and no stack here is one")
            raise BadInput(f"--{kind}: {unknown_name(kind, name, valid)}")
        return stacks

    def _resolve(self, reference: str) -> Stack:
        if reference not in self._stacks:
            is_existing_path = os.path.exists(reference)
            base, *pins = [reference] if is_existing_path else _BEFORE_PIN.split(reference)
            parsed = _pins(reference, pins)
            if pins:
                stack = self.with_pins(self._resolve(base), parsed)
            else:
                stack = self._without_pins(base)
            self._stacks[reference] = stack
        return self._stacks[reference]

    def _without_pins(self, reference: str) -> Stack:
        if reference == LATEST and not self.catalog.has_stack(LATEST):
            return self._latest(self.catalog.stack("current", self._kind))
        if not self.catalog.has_stack(reference):
            if file := project_reference.parse(reference):
                return self._of_project(file)
            if "/" in reference or os.path.isfile(reference):
                return existing_interpreter(reference)
        return self.catalog.stack(reference, self._kind)

    def _of_project(self, file: ProjectFile) -> Stack:
        """Reads a project's file. It is never cached: it may leave versions open."""
        from replicheck.provision.projects import formats  # slow to import

        stack, offered = formats.read_stack(
            file, self._wished, self._python, self._kind, self.catalog, self.stop
        )
        self._offered = offered | (self._offered or ExtrasAndGroups())
        return without_cuda(stack) if self._kind == "cpu" else stack

    def _latest(self, base: Stack, ceilings: Mapping[str, str] | None = None) -> Stack:
        """Returns the base stack with the newest framework releases that resolve together.

        The stack's reference names those releases. None is newer than its ceiling, if it has one.
        """
        from replicheck.provision import releases  # slow to import

        builds = {package_name(r.name): r.name for r in base.lock.pypi} if base.lock else {}
        frameworks = [name for name in FRAMEWORK_PACKAGES if name in builds]
        pins = dict(ceilings or {name: releases.newest(builds[name]) for name in frameworks})
        try:
            try:
                stack = self.with_pins(base, pins, may_force=False)
            except Unresolvable:
                pins, held_back = self._hold_back(base, builds, pins)
                stack = self.with_pins(base, pins, may_force=False)
                assert stack.lock
                lock = stack.lock.model_copy(update={"held_back": held_back or None})
                stack = dataclasses.replace(stack, lock=lock)
        except (BadInput, locking.Unsolvable) as error:  # no fault of the user's
            raise MachineError(f"{LATEST}: no set of releases resolves: {error}") from None
        name = "-".join([LATEST, *(f"{name}{version}" for name, version in pins.items())])
        return dataclasses.replace(stack, name=re.sub(r"[^\w.-]", "_", name), alias=LATEST)

    def _hold_back(
        self, base: Stack, builds: Mapping[str, str], wanted: Mapping[str, str]
    ) -> tuple[dict[str, str], tuple[str, ...]]:
        """Returns the newest pins up to `wanted` that resolve, and why any was held back."""
        from replicheck.provision import releases  # slow to import

        lock = base.lock
        assert lock
        choices = {}
        for name, ceiling in wanted.items():
            listed = releases.stable(builds.get(name, name))
            locked = lock.packages.get(name, ceiling)
            choices[name] = latest.candidates(listed, locked, ceiling) or [ceiling]

        def solve(ranges: Mapping[str, str]) -> Lock:
            recipe = pinning.with_ranges(base.recipe or pinning.loosened(lock), ranges)
            return locking.solve(recipe, self.stop, conda=lock.conda, prefer=lock.pypi)

        pins, reasons = latest.newest_together(choices, solve)
        held_back = []
        for name, version in pins.items():
            if Version(version) != Version(wanted[name]):
                lacking = f"the index has no {builds.get(name, name)} {wanted[name]}"
                why = reasons.get(name, lacking)
                held_back.append(f"{name} is held back at {version}, not {wanted[name]}: {why}")
        return pins, tuple(held_back)

    def as_before(self, reference: str, python: str | None, name: str, alias: str | None) -> Stack:
        """Resolves a reference from a record, under the name that it had there.

        `latest` gets older releases, and their name, if its own do not resolve for this kind of
        device: `tensorflow` may be ahead of `tensorflow-cpu`.
        """
        base, *pins = _BEFORE_PIN.split(reference)
        if alias == LATEST and pins:
            return self._latest(self._resolve(base), _pins(reference, pins))
        (stack,) = Resolver(self.catalog, self._kind, python).stacks(reference)
        return dataclasses.replace(stack, name=name, alias=alias)

    def with_pins(self, base: Stack, pins: Mapping[str, str], *, may_force: bool = True) -> Stack:
        """The base with these releases in it. Other packages keep their versions if they can."""
        words = "".join(f"+{name}=={version}" for name, version in pins.items())
        named = dataclasses.replace(
            base,
            name=base.name + re.sub(r"[^\w.-]", "_", words.replace("==", "")),
            reference=base.reference + words,
            alias=None,
            interpreter=None,
        )
        if base.unavailable:
            return named
        lock = base.lock or self._lock_of_interpreter(base)
        ranges = {name: f"=={version}" for name, version in pins.items()}
        recipe = pinning.with_ranges(base.recipe or pinning.loosened(lock), ranges)
        try:
            solved = pinning.solve(lock, recipe, pins, may_force, self.stop)
        except locking.Unsolvable as error:
            raise Unresolvable(named.reference, f"cannot be resolved: {error}") from None
        for name, version in pins.items():
            if Version(solved.packages.get(name, "0")) != Version(version):
                raise Unresolvable(
                    named.reference, f"{name} comes from conda, and cannot be replaced"
                )
        pinned = dataclasses.replace(named, packages=solved.packages, lock=solved, recipe=recipe)
        return without_cuda(pinned) if LEFT_OUT in base.notes else pinned

    def _lock_of_interpreter(self, stack: Stack) -> Lock:
        python = ".".join(stack.packages["python"].split(".")[:2])
        try:
            return locking.solve(pinning.recipe_of(python, frozen(stack.reference)), self.stop)
        except locking.Unsolvable as error:
            raise Unresolvable(
                stack.reference, f"cannot be copied from the index: {error}"
            ) from None


def _pins(reference: str, texts: list[str]) -> dict[str, str]:
    pins: dict[str, str] = {}
    for text in texts:
        name, _, version = (part.strip() for part in text.partition("=="))
        try:
            Version(version)
        except InvalidVersion:
            problem = f'"{text}" is not one release, such as keras==3.12.0'
            raise BadInput(f"{reference}: {problem}") from None
        if package_name(name) == "python":
            raise BadInput(f"{reference}: Python is no pin; use a requirements file and --python")
        if pins.setdefault(package_name(name), version) != version:
            raise BadInput(f"{reference}: names two releases of {name}; give one")
    return pins
