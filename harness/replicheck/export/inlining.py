"""Joins a script and the modules beside it into one file, where that cannot change its meaning."""

import ast
import re
import symtable
from collections.abc import Iterator, Mapping

from replicheck.support.python_source import ParsedScript, imported_by

SET_UP = "device_setup"

_PROBE = "replicheck_probe"
_KNOWS_ITS_FILE = re.compile(r"__file__|__name__|__future__|import \*|globals\(\)|importlib")


class _Unsafe(Exception):
    """Joining the files could change what they do."""


def without_probe(text: str) -> str:
    """Makes the text use the device set-up in place of replicheck_probe."""
    text = re.sub(r"[ \t]*# type: ignore\S*", "", text)
    return re.sub(rf"\b{_PROBE}\b", SET_UP, text)


def joined(script: str, modules: Mapping[str, str], set_up: str) -> str | None:
    """Joins the set-up, the modules and the script, or returns None if they must stay apart.

    `modules` are by name, each after those that it imports.
    """
    sources = {name: ParsedScript(text) for name, text in {**modules, "": script}.items()}
    globals_by_file = {name: _top_level(source, modules) for name, source in sources.items()}
    # Its functions look up their names late; those of modules that it merely calls may be reused.
    of_set_up = _top_level(ParsedScript(set_up), {})
    for name in (SET_UP, "random"):
        del of_set_up[name]
    try:
        if any(not name.isidentifier() or _KNOWS_ITS_FILE.search(t) for name, t in modules.items()):
            raise _Unsafe
        if "__future__" in script:
            raise _Unsafe
        for name, source in sources.items():
            others = [top for other, top in globals_by_file.items() if other != name]
            _check_no_clash(source, globals_by_file[name], [*others, of_set_up])
            _unqualify(source, globals_by_file, name)
    except _Unsafe:
        return None
    earlier_statements: set[str] = set()
    for source in sources.values():  # a module's imports need not be repeated
        for statement in source.tree.body:
            names = imported_by(statement)
            if (
                names
                and not {*names} & {*modules, SET_UP}
                and source.segment(statement) in earlier_statements
            ):
                source.remove(statement)
            earlier_statements.add(source.segment(statement))
    parts = [f"# ---- {name or 'main'}\n\n{_tidied(s.edited())}\n" for name, s in sources.items()]
    return "\n\n".join([f"# ---- devices\n\n{set_up}", *parts])


def _tidied(text: str) -> str:
    """Removes the blank lines that removed imports leave, unless a string holds such lines."""
    tidy = re.sub(r"\n{4,}", "\n\n\n", text).strip()
    return tidy if ast.dump(ast.parse(tidy)) == ast.dump(ast.parse(text)) else text.strip()


def _scopes(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _scopes(child)


def _symbols(source: ParsedScript) -> list[symtable.Symbol]:
    scopes = _scopes(symtable.symtable(source.text, "", "exec"))
    return [symbol for scope in scopes for symbol in scope.get_symbols()]


def _top_level(source: ParsedScript, modules: Mapping[str, str]) -> dict[str, object]:
    """Describes each global name. Two files agree on one only if both import the same thing."""
    table = symtable.symtable(source.text, "", "exec")
    assigned = {s.get_name() for s in table.get_symbols() if s.is_assigned()}
    assigned |= {s.get_name() for s in _symbols(source) if s.is_declared_global()}
    names: dict[str, object] = {}
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", None)
            for alias in node.names:
                bound = alias.asname or alias.name.partition(".")[0]
                is_a_module = not origin and alias.name in modules
                if not is_a_module and (alias.asname or origin not in modules):
                    names[bound] = (origin, alias.name if alias.asname else bound)
    return names | {name: object() for name in assigned}


def _check_no_clash(
    source: ParsedScript, own: Mapping[str, object], others: list[dict[str, object]]
) -> None:
    """Raises _Unsafe if a global or built-in name would mean something else after the join."""
    table = symtable.symtable(source.text, "", "exec")
    bound = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    built_in = {s.get_name() for s in _symbols(source) if s.is_global()} - bound
    for other in others:
        if built_in & other.keys() or any(own[n] != other[n] for n in own.keys() & other.keys()):
            raise _Unsafe


def _unqualify(
    source: ParsedScript, globals_by_file: Mapping[str, Mapping[str, object]], own: str
) -> None:
    """Drops the imports of the other files, and turns `data.BATCH` into `BATCH`."""
    modules = globals_by_file.keys() - {own}
    qualifiers = set()
    for node in ast.walk(source.tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        names = set(imported_by(node))
        if not {name.partition(".")[0] for name in names} & {*modules, SET_UP}:
            continue
        if SET_UP not in names and not _is_at_top(source, node):
            raise _Unsafe  # what comes before it would now come after
        if isinstance(node, ast.Import):
            if len(names) > 1 or not names <= {*modules, SET_UP}:
                raise _Unsafe
            (alias,) = node.names
            if alias.name != SET_UP:
                qualifiers.add(alias.asname or alias.name)
            bindings = [f"{alias.asname} = {SET_UP}"] if alias.asname and SET_UP in names else []
        else:
            prefix = f"{SET_UP}." if SET_UP in names else ""
            renamed = (alias for alias in node.names if prefix or alias.asname)
            bindings = [f"{alias.asname or alias.name} = {prefix}{alias.name}" for alias in renamed]
            if any(alias.name == "*" for alias in node.names):
                raise _Unsafe
        if bindings:
            source.replace(node, "; ".join(bindings))
        else:
            source.remove(node)
    local = {s.get_name() for s in _symbols(source) if s.is_assigned() or s.is_parameter()}
    uses = [n for n in ast.walk(source.tree) if isinstance(n, ast.Name) and n.id in qualifiers]
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Attribute) and node.value in uses:
            uses.remove(node.value)
            is_misplaced = source.segment(node) != ast.unparse(node)  # in an f-string, before 3.12
            if node.attr in local or not isinstance(node.ctx, ast.Load) or is_misplaced:
                raise _Unsafe
            source.replace(node, node.attr)
    if uses or qualifiers & local:
        raise _Unsafe


def _is_at_top(source: ParsedScript, node: ast.stmt) -> bool:
    """Whether only imports and the docstring come before the statement."""
    body = source.tree.body
    if node not in body:
        return False
    start = 1 if ast.get_docstring(source.tree) else 0
    earlier = body[start : body.index(node)]
    return all(imported_by(statement) for statement in earlier)
