"""A script's arguments and variables follow the run."""

import doctest
from dataclasses import replace
from pathlib import Path

import pytest

from replicheck.check import placeholders
from replicheck.check.load import ScriptLoader
from replicheck.check.script_options import ScriptOptions
from replicheck.support.errors import BadInput


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("{devices}", "4"),
        ("--batch={64//devices}", "--batch=16"),
        ("{64/devices}", "16"),
        ("{0.1*devices}", "0.4"),
        ("{1e-3 * devices**0.5}", "0.002"),
        ("{ (devices + 1) % 3 }", "2"),
        ("{rank}-of-{processes}", "1-of-2"),
        ("{-rank}", "-1"),
        ("{2**40*devices}", "4398046511104"),
        ('{"mesh": [{devices}, 1], "a": {"b": {devices}}}', '{"mesh": [4, 1], "a": {"b": 4}}'),
    ],
)
def test_a_placeholder_is_filled_in(text, filled):
    assert placeholders.fill(text, devices=4, processes=2, rank=1) == filled


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "{epoch:02d}",
        "{0}",
        "{1+2}",
        "{{devices}}",
        "{a,b}",
        "{devices+depth}",
        "{devices+}",
        "{devices.real}",
        "{devices()}",
        "{__import__(devices)}",
        "{devices",
        "{devices:03d}",
    ],
)
def test_other_braces_stay(text):
    assert placeholders.fill(text, 4) == text


def test_the_example_is_true():
    result = doctest.testmod(placeholders)
    assert result.attempted and not result.failed


def load(*arguments, counts=(2, 4), **options):
    loader = ScriptLoader(ScriptOptions(**options), counts, Path("/scratch"))
    return loader.load("train", True, arguments)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["{8//(devices-2)}"], {}, "{8//(devices-2)} has no value with devices = 2"),
        ([], {"env": ["A={1/rank}"]}, "{1/rank} has no value with rank = 0"),
        (["{9**9**9*devices}"], {}, "has no value"),
        ([], {"processes": 8}, "--processes: 8 need as many devices"),
        ([], {"processes": 3}, "--processes: 3 cannot share 4 devices"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, options, words):
    with pytest.raises(BadInput) as error:
        load(*arguments, **options)
    assert words in str(error.value)


def test_each_process_gets_its_own_arguments_and_variables(monkeypatch):
    monkeypatch.setenv("PASSED", "{rank}")
    script = load("{rank}", env=["SIZE={processes}", "AT={coordinator}", "PASSED"])
    script = replace(script, devices=4, ranks=2)
    request = script.probe_request("script", Path())["check"]
    assert request["arguments"] == [["0"], ["1"]]
    assert request["variables"] == [{"SIZE": "2", "AT": placeholders.COORDINATOR}] * 2
    assert (script.variables["SIZE"], script.variables["PASSED"]) == ("2", "{rank}")


@pytest.mark.parametrize(
    ("argument", "processes", "expected"),
    [
        ("{devices}", None, False),
        ("out-{rank}", None, False),
        ("{coordinator}", None, True),
        ("{processes}", None, True),
        ("{processes}", 1, False),
        ("", 2, True),
    ],
)
def test_some_placeholders_make_it_a_job_of_several_processes(argument, processes, expected):
    assert load(argument, processes=processes).wants_cluster == expected
