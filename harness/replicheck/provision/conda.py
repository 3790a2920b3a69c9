"""Solves and installs conda packages with py-rattler.

Runs as a child process, `python -m replicheck.provision.conda solve|install FILE`, so that
Ctrl-C can end a download at once and the solver's memory is not the host's.
"""

import asyncio
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import rattler

CHANNEL = "conda-forge"
# The oldest systems that a lock serves, whatever machine solves it.
_VIRTUAL_PACKAGES = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.17"},
    "osx": {"__unix": "0", "__osx": "12.0"},
}


def _channel(name: str) -> rattler.Channel:
    mirror = os.environ.get("REPLICHECK_CONDA_MIRROR")
    config = rattler.ChannelConfig(channel_alias=mirror.rstrip("/") + "/") if mirror else None
    return rattler.Channel(name, config)


def url(channel: str, subdir: str, file: str) -> str:
    """Returns where the channel, or its mirror, serves a package."""
    return f"{_channel(channel).base_url}{subdir}/{file}"


def _client(logins: dict[str, Any]) -> rattler.Client:
    """A client that sends these credentials, and those of netrc, to their hosts."""
    # The file has no name, so no kill leaves it behind.
    descriptor, name = tempfile.mkstemp()
    os.unlink(name)
    os.write(descriptor, json.dumps(logins).encode())
    os.lseek(descriptor, 0, os.SEEK_SET)
    if logins:
        os.environ["RATTLER_AUTH_FILE"] = f"/dev/fd/{descriptor}"
    return rattler.Client.default_client()


def _virtual_packages(platform: str, host: str | None) -> list[rattler.GenericVirtualPackage]:
    """Returns the virtual packages of the oldest supported system, or with `host` of this one."""
    if host:
        found = [package.into_generic() for package in rattler.VirtualPackage.detect()]
        return [p for p in found if host == "gpu" or p.name.normalized != "__cuda"]
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in _VIRTUAL_PACKAGES[platform.split("-")[0]].items()
    ]


async def solve(
    platform: Any,
    specs: list[str],
    channels: list[str],
    prefer: list[str],
    host: str | None,
    logins: dict[str, Any],
    cache: str,
    answer: str,
) -> None:
    """Resolves the specs for a platform, and writes the packages as JSON to the file `answer`.

    The files that `prefer` names are kept where they can be.
    """
    named = {_channel(name).base_url: name for name in channels or [CHANNEL]}
    sources = [_channel(name) for name in named.values()]
    platforms: list[Any] = [platform, "noarch"]
    gateway = rattler.Gateway(cache_dir=Path(cache), client=_client(logins))
    preferred: list[rattler.RepoDataRecord] = []
    if prefer:
        names = [file.rsplit("-", 2)[0] for file in prefer]
        for listed in await gateway.query(sources, platforms, names, recursive=False):
            preferred += [record for record in listed if record.file_name in prefer]
    records = await rattler.solve(
        sources,
        specs,
        gateway=gateway,
        platforms=platforms,
        locked_packages=preferred,
        virtual_packages=_virtual_packages(platform, host),
    )
    files = [
        {
            **_place(named[record.channel or ""]),
            "subdir": record.subdir,
            "file": record.file_name,
            "size": record.size,
            "sha256": (record.sha256 or b"").hex(),
        }
        for record in sorted(records, key=lambda record: record.file_name)
    ]
    Path(answer).write_text(json.dumps(files), encoding="utf-8")


def _place(channel: str) -> dict[str, str]:
    """Returns the fields by which a locked file names its channel."""
    if re.fullmatch(r"\w[\w.-]*", channel):
        return {"channel": channel}
    return {"channel": "other", "channel_url": channel}


def _repodata_record(file: dict[str, Any]) -> rattler.RepoDataRecord:
    name, version, build = (
        file["file"].removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    )
    channel = file["channel_url"] or file["channel"]
    base = _channel(channel).base_url
    package = rattler.PackageRecord(
        name=name,
        version=version,
        build=rattler.BuildString(build),
        build_number=0,
        subdir=file["subdir"],
        sha256=bytes.fromhex(file["sha256"]),
        size=file["size"],
    )
    source = file.get("archived") or url(channel, file["subdir"], file["file"])
    return rattler.RepoDataRecord(package, file["file"], source, base)


async def install(
    files: list[dict[str, Any]], into: str, final: str, logins: dict[str, Any], cache: str
) -> None:
    """Installs the locked packages in `into`, for use after that folder is moved to `final`."""
    await rattler.install(
        [_repodata_record(file) for file in files],
        target_prefix=into,
        alternative_target_prefix=final,
        cache_dir=Path(cache),
        client=_client(logins),
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    action, request = sys.argv[1], json.loads(Path(sys.argv[2]).read_bytes())
    try:
        asyncio.run(solve(**request) if action == "solve" else install(**request))
    except Exception as error:  # py-rattler's errors share no narrower base class
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    # Its worker threads can abort an interpreter that is shutting down.
    os._exit(0)
