"""Keeps the credentials of indexes and repositories out of locks and messages.

A lock has URLs without them. Those that a project's files give are remembered by this process
alone, and are put back only into what an installer is handed.
"""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote, urlsplit

_LOGIN = re.compile(r"(?<=://)(?!git@)[^/\s\"']*@")
_CONDA_TOKEN = re.compile(r"/t/([\w-]{8,})(?=/)")
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s`'\")]+")
_WEB_URL = re.compile(r"https?://[^\s\"']+")
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_SECRET_VARIABLE = re.compile(r"(UV_INDEX|POETRY_HTTP_BASIC)_\w+_PASSWORD")
_SHORTEST_SECRET = 6  # a shorter one is hidden only in a URL, since it may be any word

_complete: dict[str, str] = {}  # each URL as a lock has it, and as it was given
_secrets: set[str] = set()


def public(url: str) -> str:
    """Returns the URL without its credentials, and remembers them."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") and not parts.password:
        return url  # the user of an SSH URL is no secret
    path = _CONDA_TOKEN.sub("", parts.path, count=1) if parts.path.startswith("/t/") else parts.path
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, query="").geturl()
    if bare != url:
        _complete[bare] = url
        keep_secret(parts.password or parts.username or "")
    return bare


def learn(text: str) -> None:
    """Remembers the credentials of each URL in a project's file."""
    for url in _WEB_URL.findall(text):
        if _LOGIN.search(url) and "[" not in url.partition("@")[0]:
            public(url.partition("[")[0])


def keep_secret(secret: str) -> None:
    """Has this text hidden in every message."""
    _secrets.update((secret, unquote(secret), quote(secret, safe="")))


def with_login(url: str, user: str, password: str) -> str:
    return _with_userinfo(url, f"{quote(user, safe='')}:{quote(password, safe='')}")


def _with_userinfo(url: str, userinfo: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=f"{userinfo}@{parts.netloc.rpartition('@')[2]}").geturl()


def complete(url: str, name: str | None = None) -> str:
    """Returns a lock's URL with credentials, if variables or the project's files have any.

    `name` is that of an index. The installers themselves read netrc.
    """
    word = re.sub(r"\W", "_", name or "").upper()
    for start in (f"UV_INDEX_{word}", f"POETRY_HTTP_BASIC_{word}") if name else ():
        user, password = (os.environ.get(f"{start}_{end}", "") for end in ("USERNAME", "PASSWORD"))
        if user or password:
            keep_secret(password or user)
            return with_login(url, user, password)
    if url in _complete:
        return _complete[url]
    learn(" ".join(os.environ.get(variable, "") for variable in _INDEX_VARIABLES))
    origin = urlsplit(url)[:2]
    on_host = [u for u in _complete if urlsplit(u)[:2] == origin and _LOGIN.search(_complete[u])]
    if not on_host:
        return url
    path = "/" + urlsplit(url).path
    nearest = max(on_host, key=lambda u: len(os.path.commonpath([path, "/" + urlsplit(u).path])))
    return _with_userinfo(url, urlsplit(_complete[nearest]).netloc.rpartition("@")[0])


def login(url: str, name: str | None = None) -> tuple[str, str] | None:
    """Returns the user and the password that `complete` would add."""
    parts = urlsplit(complete(url, name))
    if parts.username is None:
        return None
    return unquote(parts.username), unquote(parts.password or "")


def conda_logins(channels: Iterable[str]) -> dict[str, object]:
    """Returns the credentials of conda channels by their hosts, as py-rattler reads them."""
    found: dict[str, object] = {}
    for channel in channels:
        parts = urlsplit(complete(channel))
        if token := _CONDA_TOKEN.match(parts.path):
            found[parts.hostname or ""] = {"CondaToken": token[1]}
        elif pair := login(channel):
            found[parts.hostname or ""] = {"BasicHTTP": {"username": pair[0], "password": pair[1]}}
    return found


def hidden(text: str) -> str:
    """Returns what a tool printed, without any credentials."""
    text = _QUERY.sub(r"\1", _CONDA_TOKEN.sub("", _LOGIN.sub("", text)))
    of_variables = {value for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)}
    for secret in sorted(_secrets | of_variables, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "****")
    return text
