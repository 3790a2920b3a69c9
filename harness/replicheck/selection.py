"""What the user asked to run, checked and turned into cells. Both fronts call this."""

from collections.abc import Sequence

from replicheck.catalog.case import Case
from replicheck.catalog.expectation import device_count
from replicheck.catalog.folders import Catalog
from replicheck.errors import BadInput
from replicheck.gpus.fit import on_these_cards
from replicheck.plan import Cell, plan
from replicheck.venue import Venue


def parse_devices(texts: Sequence[str] | None, flag: str) -> list[int]:
    """A flag that is repeated adds up; keeping the last would silently drop cells."""
    try:
        parts = [part.strip() for part in ",".join(texts or ["1,2,4"]).split(",")]
        return sorted({device_count(int(p) if p.isdecimal() else p) for p in parts})
    except ValueError as error:
        raise BadInput(f"{flag}: {error}; write a list such as 1,2,4") from None


def select(
    catalog: Catalog,
    cases: Sequence[Case],
    stacks: Sequence[str],
    variants: Sequence[str],
    devices: Sequence[int],
    venue: Venue,
) -> list[Cell]:
    kind = venue.device_kind
    chosen = [catalog.stack(reference, kind) for reference in stacks]
    for stack in chosen:
        if stack.interpreter and venue.runtime == "docker":
            raise BadInput(f"--stack: {stack.reference} is on this host; use --runtime local")
    pairs = [
        (
            case,
            [
                on_these_cards(s, venue.inventory)
                for s in chosen or catalog.default_stacks(case, kind)
            ],
        )
        for case in cases
    ]
    return plan(pairs, variants, devices, kind)
