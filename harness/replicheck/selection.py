"""What the user asked to run, checked and turned into cells. Both fronts call this."""

from collections.abc import Sequence

from replicheck.catalog.case import Case
from replicheck.catalog.expectation import DeviceKind, device_count
from replicheck.catalog.folders import Catalog
from replicheck.errors import BadInput
from replicheck.plan import Cell, plan


def parse_devices(text: str, flag: str) -> list[int]:
    try:
        parts = [part.strip() for part in text.split(",")]
        return sorted({device_count(int(p) if p.isdecimal() else p) for p in parts})
    except ValueError as error:
        raise BadInput(f"{flag}: {error}; write a list such as 1,2,4") from None


def select(
    catalog: Catalog,
    cases: Sequence[Case],
    stacks: Sequence[str],
    variants: Sequence[str],
    devices: Sequence[int],
    device_kind: DeviceKind,
) -> list[Cell]:
    chosen = [catalog.stack(reference, device_kind) for reference in stacks]
    pairs = [(case, chosen or catalog.default_stacks(case, device_kind)) for case in cases]
    return plan(pairs, variants, devices, device_kind)
