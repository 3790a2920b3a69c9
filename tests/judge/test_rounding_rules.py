"""Each rounding rule, on both sides of where it changes. test_job_*.py show them in verdicts."""

import ast

import pytest

from replicheck.check.judge.calls import rounding_rules as rules
from samples import ROOT

HALF = 2.0**-9
ROWS = [
    (rules.mostly_rounding, [0.0], 1e-3),
    (rules.mostly_rounding, [HALF], 10 * HALF),
    (rules.update_limit, [[]], 0),
    (rules.update_limit, [[1e-6, 1e-4]], 0.03),
    (rules.least_visible_update, [[3e-7, 4e-7]], 5e-6),
    (rules.state_floor, [0.1, 5, 0.0], 1e-6),
    (rules.state_floor, [100, 5, 0.0], 1e-5),
    (rules.state_floor, [100, 5, 1e-4], 5e-4),
    (rules.log_floor, [[], 0], 0),
    (rules.log_floor, [[1e-7, 1e-6], 0], 5e-8),
    (rules.log_floor, [[1.0], 0], 1e-6),
    (rules.log_floor, [[1.0], 1e-6], 1e-5),
    (rules.log_floor, [[1.0], 1.0], 0.05),
    (rules.flipped_predictions, [0.0, 1000], 1),
    (rules.flipped_predictions, [HALF, 10], 2),
    (rules.flipped_predictions, [HALF, 1000], 20),
    (rules.count_floor, [False, 8], 2),
    (rules.count_floor, [True, 8], 0.25),
    (rules.count_floor, [True, 0], 2),
    (rules.drift_limit, [0.0], 1e-3),
    (rules.drift_limit, [HALF], 10 * HALF),
    (rules.replica_mean_limit, [0.0], 1e-4),
    (rules.replica_mean_limit, [HALF], 10 * HALF),
    (rules.is_rare, [2, 5], True),
    (rules.is_rare, [2, 4], False),
    (rules.is_substantial, [2.1e-3, 2], True),
    (rules.is_substantial, [2e-3, 2], False),
    (rules.fair_share, [1e-2, 100], 1e-3),
    (rules.fair_share, [1e-4, 10000], 1e-5),
    (rules.own_noise_limit, [1e-3], 1e-2),
]


@pytest.mark.parametrize(("rule", "arguments", "expected"), ROWS)
def test_a_rule(rule, arguments, expected):
    assert rule(*arguments) == pytest.approx(expected, rel=1e-9)


def test_each_rule_has_a_reason_and_a_test():
    source = (ROOT / "harness/replicheck/check/judge/calls/rounding_rules.py").read_text()
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    assert {getattr(rules, node.name) for node in functions} == {rule for rule, _, _ in ROWS}
    assert all(map(ast.get_docstring, functions))
