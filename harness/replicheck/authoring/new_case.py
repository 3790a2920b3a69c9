"""`new`: writes a case, from an example or from the user's script, and the stacks that it needs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from replicheck.authoring import convert_script, scaffold
from replicheck.catalog.case import check_name
from replicheck.catalog.catalog import Catalog
from replicheck.model.frameworks import FRAMEWORKS, Framework
from replicheck.model.stack import Stack
from replicheck.model.versions import unmet
from replicheck.model.workload import REFERENCE
from replicheck.provision.resolver import Resolver
from replicheck.support.errors import BadInput, MachineError, unknown_name
from replicheck.support.paths import BUILT_IN, PACKAGE, display_path
from replicheck.support.python_source import local_modules, read_source

DEFAULT_FRAMEWORK = "keras-tensorflow"


@dataclass(frozen=True)
class NewCase:
    """What `new` wrote."""

    folder: Path
    catalog: Catalog
    framework: str
    stacks: Sequence[str]
    new_stacks: dict[Path, str]  # each folder that was written, and the reference that it came from
    changes: Sequence[str] = ()  # a line for each edit to the user's scripts


def new_case(
    name: str,
    wanted: str | None,
    script: Path | None,
    references: Sequence[str],
    python: str | None,
    cases: Path | None,
) -> NewCase:
    """Writes the case's folder. `wanted` names its framework, and `references` its stacks."""
    folder = free_folder(name, cases)
    framework = _framework(wanted, script)
    text, modules, changes = _scripts(script) if script else (scaffold.example(framework), {}, [])
    is_keras_2 = any("multi_gpu_model" in source for source in (text, *modules.values()))
    default = scaffold.KERAS_2_STACK if is_keras_2 else framework.default_stack

    def files(stacks: Mapping[str, Stack]) -> dict[str, str]:
        return modules | scaffold.case_files(framework, stacks, text)

    made = write_case(folder, framework, references or [default], python, files)
    return replace(made, changes=changes)


def free_folder(name: str, cases: Path | None) -> Path:
    """The folder for a new case of this name."""
    parent = (cases or BUILT_IN / "cases").resolve()
    if parent.is_relative_to(PACKAGE):
        raise BadInput(
            "the installed cases are never written to; name your folder with --cases DIR"
        )
    folder = parent / name
    if folder.name != name:
        raise BadInput(f'"{name}" is a path; give a name, and its folder with --cases DIR')
    check_name(folder)
    if folder.exists():
        raise BadInput(f"{display_path(folder)} exists; choose another name")
    return folder


def write_case(
    folder: Path,
    framework: Framework,
    references: Sequence[str],
    python: str | None,
    files: Callable[[Mapping[str, Stack]], Mapping[str, str]],
) -> NewCase:
    """Writes the files that `files` gives for the resolved stacks, and each stack that is new."""
    parent = folder.parent
    catalog = Catalog(parent, may_be_new=True)
    stacks = _stacks(Resolver(catalog, "cpu", python), references, framework, folder.name)

    new_stacks = {}
    for key, stack in [(key, stack) for key, stack in stacks.items() if not catalog.has_stack(key)]:
        scaffold.write_stack(stack, parent.parent / "stacks" / key)
        new_stacks[parent.parent / "stacks" / key] = stack.reference
    for file, content in files(stacks).items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(content, encoding="utf-8")
    return NewCase(folder, catalog, framework.name, list(stacks), new_stacks)


def _framework(wanted: str | None, script: Path | None) -> Framework:
    if wanted is not None:
        if wanted not in FRAMEWORKS:
            raise BadInput(f"--framework: {unknown_name('framework', wanted, FRAMEWORKS)}")
        return FRAMEWORKS[wanted]
    if script is None:
        return FRAMEWORKS[DEFAULT_FRAMEWORK]
    if found := convert_script.framework_of([read_source(script), *local_modules(script).values()]):
        return FRAMEWORKS[found]
    raise BadInput(f"{display_path(script)}: imports no TensorFlow, Keras or JAX; give --framework")


def _scripts(script: Path) -> tuple[str, dict[str, str], list[str]]:
    """The variants' text, the modules that it needs, and what was changed in them."""
    text, changed = convert_script.with_probe_devices(read_source(script), is_main=True)
    changes = [f"{script.name}: {line}" for line in changed]
    modules = {}
    for path, source in local_modules(script).items():
        if re.match(rf"(repro|fixed)[^/]*$|{REFERENCE}\.py$", str(path)):
            raise BadInput(
                f"{display_path(script.parent / path)}: would pass for a variant; rename it"
            )
        modules[str(path)], changed = convert_script.with_probe_devices(source, is_main=False)
        changes += [f"{path}: {line}" for line in ("copied, since it is imported", *changed)]
    return text, modules, changes


def _stacks(
    resolver: Resolver, references: Sequence[str], framework: Framework, case: str
) -> dict[str, Stack]:
    """Resolves the references, and gives each stack the name that case.toml is to use."""
    catalog = resolver.catalog
    named = {}
    for reference, stack in zip(references, resolver.stacks(*references), strict=True):
        if stack.interpreter:
            raise BadInput(f"{reference}: a case needs a lock; give its `pip freeze` as a file")
        if not stack.lock:
            raise MachineError(f"{stack.unavailable}; choose another with --stack")
        if problem := unmet(dict.fromkeys(framework.packages, ""), stack.packages):
            raise BadInput(f"--stack: {reference} does not fit: {framework.name} {problem}")
        if catalog.has_stack(reference):
            named[reference] = stack
            continue
        versions = (f"{name}{stack.packages[name]}" for name in framework.packages)
        short = re.sub(r"[^\w.-]", "_", "-".join(versions))
        names = (short, f"{short}-{case}", f"{short}-{stack.lock.digest[:8]}")
        for key in names:
            if key in named:
                continue
            lock_of_name = catalog.stack(key, "cpu").lock if catalog.has_stack(key) else stack.lock
            if lock_of_name and lock_of_name.digest == stack.lock.digest:
                named[key] = stack
                break
    return named
