"""The route by which each file came into a process in the minimal root, read from the loader's logs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .loads import MAPPED, REQUEST, STARTED, resolve
from .machine import Machine

PROGRAM = re.compile(r"initialize program: (.+)")
BINDING = re.compile(r"binding file (.+) \[\d+\] to (.+) \[\d+\]: normal symbol `(.+)'(?: \[(.+)\])?")


@dataclass(frozen=True)
class Entry:
    """A program, or a module that one opens with dlopen. It is what `why` is asked about."""

    file: Path
    host: Path | None = None
    earlier: tuple[Path, ...] = ()
    """What the host had opened before."""


@dataclass(frozen=True, order=True)
class Binding:
    symbol: str
    version: str
    client: Path


@dataclass
class Route:
    path: Path
    """The name under which the loader found the file, which may be a link."""
    real: Path
    entry: Entry
    client: Path | None = None
    """The file whose DT_NEEDED asked for it. An entry has none."""
    bindings: set[Binding] = field(default_factory=set)
    """What was bound to it, by the files that came in with the same entry."""


def log_lines(log: Path) -> list[str]:
    return [line.partition(":\t")[2] for line in log.read_text(errors="replace").splitlines()]


def split_at_exec(lines: list[str]) -> Iterator[list[str]]:
    """A new program shows as a client that the loader has not mapped."""
    start, is_running, mapped = 0, False, set()
    for index, line in enumerate(lines):
        request = REQUEST.match(line)
        if match := MAPPED.match(line):
            mapped.add(Path(match[1]).name)
        elif PROGRAM.match(line):
            is_running = True
        elif is_running and request and request[2] == "needed" and Path(request[3]).name not in mapped:
            yield lines[start:index]
            start, is_running, mapped = index, False, set()
    yield lines[start:]


def process_routes(machine: Machine, lines: list[str]) -> list[Route]:
    spelled = next((match[1] for match in map(PROGRAM.match, lines) if match), "")
    program = {file.name: file for file in machine.host[:1]}.get(spelled, Path(spelled))
    if not program.is_absolute():
        return []
    started = [match[1] for match in map(STARTED.match, lines) if match]
    by_name = {Path(path).name: path for path in reversed(started)}

    def route(path: str | Path, entry: Entry, client: Path | None = None) -> Route:
        file = Path(path)
        return Route(resolve(machine.root, file.parent) / file.name, resolve(machine.root, file), entry, client)

    entry: Entry | None = Entry(program)
    routes = {spelled: route(program, Entry(program))}
    opened: list[Path] = []
    for line in lines:
        if request := REQUEST.match(line):
            path = request[1] if request[1] in started else by_name.get(Path(request[1]).name)
            if request[2] != "needed":
                entry = Entry(Path(path), program, tuple(opened)) if path else None
                if path and entry and path not in routes:
                    routes[path] = route(path, entry)
                    opened.append(entry.file)
            elif path and entry and request[3] in routes:
                routes.setdefault(path, route(path, entry, routes[request[3]].real))
        elif (bound := BINDING.match(line)) and bound[1] in routes and bound[2] in routes:
            client, supplier = routes[bound[1]], routes[bound[2]]
            if client is not supplier and client.entry == supplier.entry:
                supplier.bindings.add(Binding(bound[3], bound[4] or "", client.real))
    return list(routes.values())


def read_routes(machine: Machine, logs: Path) -> list[Route]:
    """The first route to each file, in the order of loading."""
    routes: dict[Path, Route] = {}
    for log in sorted(logs.iterdir(), key=lambda log: int(log.suffix[1:])):
        for lines in split_at_exec(log_lines(log)):
            for route in process_routes(machine, lines):
                routes.setdefault(route.real, route)
    return list(routes.values())
