"""Mutation testing of the code that decides. `make mutation` runs it; arguments narrow it by name.

mutmut makes the mutants and switches between them. Its own `run` leaves out properties and
constants, and collects the tests anew for each mutant. Here pytest collects once, and forks.
It exits 1 unless the survivors are just those in surviving_mutants.txt.
"""

import ast
import gc
import operator
import os
import re
import shutil
import signal
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import takewhile
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from mutmut.configuration import config
from mutmut.mutation.file_mutation import mutate_file_contents
from mutmut.mutation.trampoline import set_mutant_under_test
from mutmut.state import state

REASONS = Path("tests/mutation/surviving_mutants.txt")
# They share a file with code that decides, and only plan, search, read or name a file.
LEFT_OUT = {
    "gate_json.FILE",
    "cell_pairs.read_pairs",
    "bisect_search.search",
    "bisect_json.FILE",
    "concerns.seen_in",
    "concerns._seen",
    "judging.runs_for",
    "sweep_json.Coverage.share",
    "sweep_json.FILE",
    "sweep_json.STATUS_WORDS",
    "sweep_json.read_sweep",
}
CONSTANT = "value_of_"
CPU_SECONDS = 20
CONTEXT = 4


def as_plain_functions(source):
    """Gives each constant a function that computes it, and takes the decorators off properties."""
    tree = ast.parse(source)
    for node in [node for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)]:
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        is_several = isinstance(target, ast.Tuple)
        pairs = (
            zip(target.elts, node.value.elts, strict=True) if is_several else [(target, node.value)]
        )
        for name, value in (map(ast.unparse, pair) for pair in pairs):
            if name.isupper():
                tree.body += ast.parse(f"def {CONSTANT}{name}(): return {value}").body
    for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        for method in [node for node in owner.body if isinstance(node, ast.FunctionDef)]:
            decorator = ", ".join(map(ast.unparse, method.decorator_list))
            if decorator.endswith("property"):
                method.decorator_list = []
                owner.body += ast.parse(f"{method.name} = {decorator}({method.name})").body
    return ast.unparse(tree)


def alike(first, second):
    """How many items the two lists begin with in common."""
    return sum(takewhile(bool, map(operator.eq, first, second)))


def change(original, mutant):
    """The code around the change, which is marked as `[-old-]{+new+}`."""
    old, new = (
        re.findall(r"\s*(?:\w+|[<>=!]=|\S)", re.sub(r"\s+", " ", ast.unparse(f).partition("(")[2]))
        for f in (original, mutant)
    )
    start = alike(old, new)
    end = alike(old[start:][::-1], new[start:][::-1])
    gone, come = ("".join(words[start : len(words) - end]).strip() for words in (old, new))
    gone, come = (s if len(s) < 50 else f"{s[:25]}...{s[-20:]}" for s in (gone, come))
    before, after = old[max(0, start - CONTEXT) : start], old[len(old) - end :][:CONTEXT]
    return f"{''.join(before)} [-{gone}-]{{+{come}+}}{''.join(after)}".strip()


def mutate(folder):
    """Copies the package into `folder` with the mutants in it. Yields each one's name and line."""
    shutil.copytree("harness/replicheck", folder / "replicheck", ignore=lambda *_: ["__pycache__"])
    for name in ("cases", "stacks"):
        shutil.copytree(name, folder / "replicheck/bundled" / name)
    for path in config().source_paths:
        inner = path.relative_to("harness")
        module = ".".join(inner.with_suffix("").parts[2:])
        mutated = mutate_file_contents(str(path), as_plain_functions(path.read_text()))
        (folder / inner).write_text(mutated.code)
        nodes = ast.walk(ast.parse(mutated.code))
        functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
        for name in mutated.mutant_names:
            mangled = name.partition("__mutmut_")[0]
            function = f"{module}.{mangled[2:].removeprefix(CONSTANT).replace('ǁ', '.')}"
            if function not in LEFT_OUT:
                changed = change(functions[f"{mangled}__mutmut_orig"], functions[name])
                yield ".".join([*inner.with_suffix("").parts, name]), f"{function}: {changed}"


def switch_to(mutant):
    """A constant is computed anew, and replaced in every module that has imported it."""
    set_mutant_under_test(mutant)
    if found := re.fullmatch(rf"(.*)\.x_{CONSTANT}(\w+)__mutmut_\d+", mutant):
        own, name = vars(sys.modules[found[1]]), found[2]
        old, new = own[name], own[f"{CONSTANT}{name}"]()
        for title, module in sys.modules.items():
            if title.startswith("replicheck.") and vars(module).get(name) is old:
                setattr(module, name, new)


def passes(test):
    return all(report.passed for report in runtestprotocol(test, log=False))


def killer(mutant, tests):
    """The place of the first test that fails, in a process of its own; None if all pass."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
            try:
                switch_to(mutant)
            except TypeError:  # the module could not be imported with such a constant
                os.write(writing, b".")
                os._exit(1)
            for test in tests:
                os.write(writing, b".")
                if not passes(test):
                    os._exit(1)
            os._exit(0)
        finally:
            os._exit(2)
    os.close(writing)
    with open(reading, "rb") as pipe:
        begun = len(pipe.read())
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code not in (0, 1, -signal.SIGVTALRM):
        pytest.exit(f"the tests of {mutant} ended with {code}", 3)
    return begun - 1 if code else None


class Trial:
    """A pytest plugin that runs the collected tests against each mutant."""

    def __init__(self, mutants):
        self.mutants, self.survivors = mutants, []

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            pytest.exit("the tests cannot be collected", 3)
        reaching = defaultdict(list)  # the tests that call each function
        set_mutant_under_test("stats")
        for test in session.items:
            state()._stats.clear()
            if not passes(test):
                pytest.exit(f"{test.nodeid} fails with no mutant", 3)
            for function in state()._stats:
                reaching[function].append(test)
        gc.freeze()
        if killer("", session.items[::-1]) is not None:
            pytest.exit("with no mutant, the tests fail when they are forked and reordered", 3)
        for mutant, line in self.mutants:
            function = mutant.partition("__mutmut_")[0]
            tests = session.items if CONSTANT in function else reaching[function]
            if (place := killer(mutant, tests)) is None:
                self.survivors.append(line)
            else:
                tests.insert(0, tests.pop(place))  # it is likely to kill the next one too
        return True


def main(names):
    def is_chosen(line):
        return line.startswith(tuple(names) or "")

    with tempfile.TemporaryDirectory() as folder:
        trial = Trial([(name, line) for name, line in mutate(Path(folder)) if is_chosen(line)])
        sys.path.insert(0, folder)
        flags = ["-qq", "--tb=no", "--assert=plain", "-p", "no:cacheprovider", "-p", "no:logging"]
        selection = config().pytest_add_cli_args_test_selection
        if code := pytest.main([*flags, f"--basetemp={folder}/tmp", *selection], [trial]):
            return code
    lines = [line for line in REASONS.read_text().splitlines() if line and line[0] != "#"]
    listed = [line.rpartition("  # ")[::2] for line in lines if is_chosen(line)]
    explained, survivors = Counter(mutant for mutant, _ in listed), Counter(trial.survivors)
    for line in (survivors - explained).elements():
        print(f"survives with no reason: {line}")
    for line in (explained - survivors).elements():
        print(f"is listed, and does not survive: {line}")
    kinds = Counter(reason.partition(":")[0] for _, reason in listed)
    total, alive = len(trial.mutants), len(trial.survivors)
    print(f"{total} mutants, {total - alive} killed, {alive} survive; reasons: {dict(kinds)}")
    return int(survivors != explained or not total)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
