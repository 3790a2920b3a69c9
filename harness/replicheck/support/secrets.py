"""Keeps the user's secrets out of all that replicheck stores or prints.

A secret is noted where it enters: in `--env`, or among a script's arguments. It is hidden where
text leaves a cell, and where a command line is written down. The script gets the real value.
"""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from urllib.parse import quote, quote_plus

HIDDEN = "***"
# A shorter value, such as 1 or true, is too common to be looked for in a text.
SHORTEST = 6

_SECRET_WORD = re.compile(
    r"key|auth|pass|pwd|pat|credentials?|passphrase"
    r"|\w*(token|password|passwd|secret|(api|access|private|secret)key)"
)
# With one of these at its end, as in key_dim or token_file, a name is about something else.
_OTHER_WORD = re.compile(r"dim|size|len|length|count|file|path|dir|name|type|dropout|rate|heads")
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@")

_forms: set[str] = set()  # of every secret of this command


def is_secret_name(name: str) -> bool:
    """Whether a variable's or an argument's name says that it is a key, a token or a password."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    is_named = any(map(_SECRET_WORD.fullmatch, words))
    return is_named and not _OTHER_WORD.fullmatch(words[-1])


def note(value: str) -> None:
    """Registers a secret to hide from now on, also in the quoted forms that a script may print."""
    for part in {value, *value.splitlines()}:
        if len(part.strip()) >= SHORTEST:
            raw = os.fsencode(part)
            _forms.update([part.strip(), repr(part)[1:-1], json.dumps(part)[1:-1]])
            _forms.update([quote(raw), quote(raw, safe=""), quote_plus(raw)])


def note_passwords_in(text: str) -> None:
    for password in _PASSWORD_IN_URL.findall(text):
        note(password)


def note_arguments(words: Sequence[str]) -> None:
    hide_in_command(words)


def hide(text: str) -> str:
    for form in sorted(_forms, key=len, reverse=True):
        text = text.replace(form, HIDDEN)
    return text


def hide_in_data(data: Any, except_in: Collection[str] = ()) -> Any:
    """Hides the secrets in each string of JSON data, except under the keys `except_in`."""
    if isinstance(data, dict):
        return {k: v if k in except_in else hide_in_data(v, except_in) for k, v in data.items()}
    if isinstance(data, list):
        return [hide_in_data(item, except_in) for item in data]
    return hide(data) if isinstance(data, str) else data


def hide_in_variable(text: str) -> str:
    """Makes NAME=SECRET a bare NAME, with which a rerun takes the value from the shell."""
    name, _, value = text.partition("=")
    return name if is_secret_name(name) or _PASSWORD_IN_URL.search(value) else text


def hide_in_command(words: Sequence[str]) -> list[str]:
    """Notes the secrets among a command's words, and returns the words without them."""
    return list(_without_secrets(words))


def _without_secrets(words: Sequence[str]) -> Iterator[str]:
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        note_passwords_in(word)
        if before == "--env":
            yield hide_in_variable(word)
        elif name == "--env" and equals:
            yield f"--env={hide_in_variable(value)}"
        elif before == "--script":
            yield _in_script(word)
        elif name == "--script" and equals:
            yield f"--script={_in_script(value)}"
        elif _is_secret_flag(before) and not word.startswith("--"):
            note(word)
            yield HIDDEN
        elif equals and re.fullmatch(r"[-+\w.]+", name) and is_secret_name(name):
            note(value)
            yield f"{name}={HIDDEN}"
        elif "=" in value and re.fullmatch(r"-[-\w.]+", name):  # such as --set=logger.token=VALUE
            yield f"{name}={hide_in_command([value])[0]}"
        else:
            for inner, secret in re.findall(r"[?&,;]([\w.-]+)=([^&,;\s]+)", word):
                if is_secret_name(inner):
                    note(secret)
                    word = word.replace(f"{inner}={secret}", f"{inner}={HIDDEN}")
            yield _PASSWORD_IN_URL.sub(
                lambda url: url[0].replace(f":{url[1]}@", f":{HIDDEN}@"), word
            )


def _is_secret_flag(word: str) -> bool:
    return word.startswith("-") and "=" not in word and is_secret_name(word)


def _in_script(text: str) -> str:
    with contextlib.suppress(ValueError):
        words = shlex.split(text)
        shown = hide_in_command(words)
        return text if shown == words else shlex.join(shown)
    return text


class StreamFilter:
    """Hides secrets in streamed output, by holding back what may be the start of one."""

    def __init__(self) -> None:
        self._forms = sorted(map(os.fsencode, _forms), key=len, reverse=True)
        self._held = b""

    def pass_on(self, data: bytes) -> bytes:
        data = self._held + data
        for form in self._forms:
            data = data.replace(form, HIDDEN.encode())
        starts = (n for form in self._forms for n in range(1, len(form)) if data.endswith(form[:n]))
        end = len(data) - max(starts, default=0)
        data, self._held = data[:end], data[end:]
        return data

    def rest(self) -> bytes:
        """Returns the held-back bytes, hidden if the cell may have been killed within a secret."""
        return self._held if len(self._held) < SHORTEST else HIDDEN.encode()
