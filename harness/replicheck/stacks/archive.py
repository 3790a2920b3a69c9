"""`stacks archive`: copies the locked files of stacks into a folder, to outlive their indexes."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from replicheck.catalog.catalog import Catalog
from replicheck.execute.options import RunOptions
from replicheck.provision import archiving
from replicheck.provision.archive import Archive, Archived
from replicheck.support.cancellation import Stopped, stop_on_signals
from replicheck.support.errors import BadInput, MachineError
from replicheck.support.progress import Progress


def archive_stacks(
    catalog: Catalog, folder: Path, names: Sequence[str], options: RunOptions, progress: Progress
) -> Iterator[Archived]:
    """Adds the named stacks, or all, to the archive, and yields each. Failures raise at the end.

    A file that is there already is checked, and downloaded again only if it is damaged. For
    containers, the stacks' base images are added too.
    """
    stacks = [
        catalog.stack(f.name, options.device_kind) for f in catalog.named_stack_folders(names)
    ]
    failures = [stack.unavailable for stack in stacks if stack.unavailable]
    stacks = [stack for stack in stacks if not stack.unavailable]
    if stacks and not names:
        for reason in failures:
            progress.note(f"skipped: {reason}")
        failures = []
    archive = Archive(folder.expanduser().resolve())
    try:
        archive.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{folder}: cannot be made a folder: {error.strerror}") from None
    with stop_on_signals() as stop, contextlib.closing(options.open_runtime(stop)) as runtime:
        try:
            for stack in stacks:
                assert stack.lock
                try:
                    yield archiving.add(stack.name, stack.lock, archive, stop, progress.note)
                except MachineError as error:
                    failures.append(f"stack {stack.name} could not be archived: {error}")
            yield from runtime.archive(stacks, archive)
        except MachineError as error:
            failures.append(str(error))
        except Stopped:
            failures.append("stopped before every stack was archived; give this command again")
    if failures:
        raise MachineError("\n".join(failures))
