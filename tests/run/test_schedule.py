"""The order in which cells start."""

import dataclasses
import threading
from concurrent.futures import Future

import pytest

from replicheck.model.stack import Stack
from replicheck.run.schedule import Schedule, batches
from samples import HEADER, RIGHT, cell

HANG = 'hangs = { function = "stuck" }'


def on(stack, *counts, symptom=""):
    own = Stack(stack, stack, packages={"jax": "0.5.0"})
    return [dataclasses.replace(cell(symptom, devices=n), stack=own) for n in counts]


def results(cells, jobs, work, build=None, unbuilt=()):
    schedule = Schedule(cells, jobs, threading.Event())
    return list(schedule.results(lambda cell: work(cell, schedule), build, unbuilt))


def test_a_stacks_cells_stay_together_and_the_longest_start_first():
    short, long = on("short", 1, 2), on("long", 1, 2, 4)
    cells = [short[0], *long, short[1], long[0].reference]
    order = [
        (c.stack.name, c.is_reference or c.devices) for b in batches(cells, 2) for c in b.cells
    ]
    assert order == [
        ("long", True),
        ("long", 4),
        ("long", 2),
        ("long", 1),
        ("short", 2),
        ("short", 1),
    ]


def test_each_cell_runs_once_and_never_more_than_the_jobs():
    cells = [cell for name in "abcde" for cell in on(name, *range(1, 7))]
    together, running, counts = threading.Barrier(3), set(), []

    def work(cell, _):
        running.add(cell.id)
        together.wait(30)
        counts.append(len(running))
        running.remove(cell.id)
        return cell.id

    assert sorted(results(cells, 3, work)) == sorted(cell.id for cell in cells)
    assert max(counts) == 3


def test_a_core_that_is_left_to_other_work_is_taken_when_that_ends():
    ended, together, order = Future(), threading.Barrier(2), []

    def work(cell):
        order.append(ended.done())
        if len(order) == 2:
            ended.set_result(None)
        elif len(order) > 2:
            together.wait(30)

    schedule = Schedule(on("a", 1, 2, 3, 4), 2, threading.Event())
    schedule.leave_a_core_until(ended)
    assert len(list(schedule.results(work, None, ()))) == 4
    assert order == [False, False, True, True]


def test_cells_run_while_another_stack_is_built():
    ran, built = threading.Event(), []

    def work(cell, _):
        ran.set()
        return cell.stack.name == "old" or built == [True]

    def build(stack):
        built.append(ran.wait(30))

    assert results(on("new", 1, 2, 4) + on("old", 1), 2, work, build, {"new"}) == [True] * 4


def test_a_fault_in_a_build_is_not_lost():
    with pytest.raises(ZeroDivisionError):
        results(on("new", 1), 2, lambda *_: None, lambda _: 1 / 0, {"new"})


@pytest.mark.stacks
def test_expected_hangs_leave_their_cores_to_other_cells(project):
    """Both jobs go to cells that hang until a third cell has run."""
    mark = str(project.folder / "mark")
    stuck = f"import os, time\ndef stuck():\n    while not os.path.exists({mark!r}): time.sleep(.2)"
    toml = f'{HEADER}deadline = 60\n[[expect]]\nvariant = "repro"\n{HANG}'
    frees = f"if probe.device_count() > 1: open({mark!r}, 'w')"
    project.case("sample", toml, repro=f"{stuck}\nstuck(){RIGHT}", fixed=RIGHT + frees)
    result = project.run("--jobs", "2", "--devices", "2,4")
    assert [result.verdicts["repro", count] for count in (2, 4)] == ["vanished"] * 2
