"""Lists what a checkout offers: its commands and flags, and the rest of its public interface.

`python interface.py CHECKOUT`, with that checkout's Python, prints the list as JSON.
"""

import argparse
import ast
import inspect
import json
import os
import re
import runpy
import sys
import typing
from pathlib import Path
from unittest import mock

import typer
import yaml
from _pytest.config.argparsing import Parser

import replicheck_probe
from replicheck import pytest_plugin
from replicheck.catalog.settings import Settings
from replicheck.cli.app import make_app


def interface(checkout):
    scripts = sorted(path for path in (checkout / "ci").iterdir() if path.is_file())
    return {
        "commands": dict(commands("replicheck", typer.main.get_command(make_app()))),
        "variables": variables(checkout),
        "plugin": plugin_options(),
        "probe": probe_functions(),
        "ci": {path.name: entry_point(path) for path in scripts if path.name != "action"},
        "action": action(checkout),
        "settings": settings(),
    }


def commands(name, command):
    """Each command with its arguments in order, and its flags under every spelling."""
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    options = [p for p in command.params if p.param_type_name == "option"]
    flags = {flag: parameter(p) for p in options for flag in (*p.opts, *p.secondary_opts)}
    yield name, {"arguments": [parameter(p) for p in arguments], "flags": flags}
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {child}", subcommand)


def parameter(parameter):
    annotation = parameter.type_descriptor.validation_annotation
    choices = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()
    return {
        "required": parameter.required,
        "takes_value": not getattr(parameter, "is_flag", False),
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "default": parameter.default,
        "choices": list(choices) or None,
        "min": parameter.min,
        "max": parameter.max,
    }


def variables(checkout):
    """Those that the package's code names; a comment or a message does not count."""
    trees = (ast.parse(path.read_bytes()) for path in (checkout / "harness").rglob("*.py"))
    texts = {n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant)}
    return sorted(t for t in texts if isinstance(t, str) and re.fullmatch(r"REPLICHECK_\w+", t))


def argparse_flags(parser):
    return {
        flag: {
            "required": action.required,
            "takes_value": action.nargs != 0,
            "repeatable": isinstance(action, argparse._AppendAction),
            "default": action.default,
            "choices": list(action.choices or ()) or None,
        }
        for action in parser._actions
        for flag in action.option_strings
        if action.dest != "help"
    }


def plugin_options():
    plain = argparse.ArgumentParser()
    parser = mock.Mock(Parser, addoption=plain.add_argument)
    parser.getgroup.return_value = parser
    pytest_plugin.pytest_addoption(parser)
    return argparse_flags(plain)


def probe_functions():
    return {
        name: [
            {"name": p.name, "kind": p.kind.name, "required": p.default is p.empty}
            for p in inspect.signature(getattr(replicheck_probe, name)).parameters.values()
        ]
        for name in replicheck_probe.__all__
    }


def action(checkout):
    """The inputs and outputs of action.yml. Its script, ci/action, is private."""
    content = yaml.safe_load((checkout / "action.yml").read_text())
    inputs = {
        name: {
            "required": entry.get("required", False),
            "takes_value": True,
            "repeatable": False,
            "default": entry.get("default"),
            "choices": None,
        }
        for name, entry in content["inputs"].items()
    }
    return {"inputs": inputs, "outputs": sorted(content["outputs"])}


def settings():
    """Each key of [tool.replicheck], described as a flag is."""
    schema = Settings.model_json_schema()
    keys = {}
    for key, entry in schema["properties"].items():
        value = entry.get("anyOf", [entry])[0]  # the other one is null
        keys[key] = {
            "required": key in schema.get("required", ()),
            "takes_value": True,
            "repeatable": value["type"] == "array",
            "default": entry.get("default"),
            "choices": value.get("enum"),
            "min": value.get("minimum", value.get("exclusiveMinimum")),
            "max": value.get("maximum", value.get("exclusiveMaximum")),
        }
    return keys


def entry_point(path):
    """A Python script's flags come from its parser, a shell script's from its usage line."""
    text = path.read_text()
    found = {
        "executable": os.access(path, os.X_OK),
        "variables": sorted(set(re.findall(r"\b(?:REPLICHECK\w*|GITHUB_STEP_SUMMARY)\b", text))),
    }
    first, usage = text.splitlines()[:2]
    if "python" not in first:
        return found | {"usage": usage.removeprefix("# ")}
    parsers = []

    def capture(parser, *_):
        parsers.append(parser)
        raise SystemExit

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", capture):
        try:
            runpy.run_path(str(path), run_name="__main__")
        except SystemExit:
            found["flags"] = argparse_flags(parsers[0])
    return found


if __name__ == "__main__":
    print(json.dumps(interface(Path(sys.argv[1])), indent=1))
