"""Validates the keys of a pyproject.toml that replicheck reads before uv or Poetry has seen it."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), defer_build=True)


class _Index(_Part):
    url: str
    name: str | None = None


class _Uv(_Part):
    index: list[_Index] = Field([])
    index_url: str = ""
    extra_index_url: list[str] = Field([])
    find_links: list[str] = Field([])
    default_groups: list[str] | str = Field([])
    dev_dependencies: list[str] = Field([])
    override_dependencies: list[Any] = Field([])
    constraint_dependencies: list[Any] = Field([])


class _Poetry(_Part):
    source: list[dict[str, Any]] = Field([])


class _ToolTables(_Part):
    uv: _Uv
    poetry: _Poetry


class _Metadata(_Part):
    dynamic: list[str] = Field([])
    dependencies: list[str] = Field([])
    optional_dependencies: dict[str, list[str]] = Field({})


class Shape(_Part):
    project: _Metadata | None = None
    dependency_groups: dict[str, list[Any]] = Field({})
    tool: _ToolTables
