"""The ways to break a tree in the minimal root, and the choice of the files to break."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .elf import Elf
from .machine import MOVED, Machine
from .programs import call
from .routes import Binding, Route

DELETED, OLDER_SYMBOL, OLDER_VERSION = "deleted", "older symbol", "older version"
TRUNCATED, FOREIGN, LINK_LOST, TREE_MOVED = "truncated", "architecture", "link lost", "tree moved"
WAYS = (DELETED, OLDER_SYMBOL, OLDER_VERSION, TRUNCATED, FOREIGN, LINK_LOST, TREE_MOVED)


@dataclass(frozen=True)
class Breakage:
    way: str
    victim: Route
    file: Path
    """The file that changes."""
    dropped: str = ""
    """The symbol or version that an older library lacks."""

    def __str__(self) -> str:
        return f"{self.file.relative_to(MOVED)} {self.dropped}".strip()


def choose_victims(routes: list[Route], count: int) -> list[Route]:
    """Libraries spread evenly over the order of loading, the last module, and the program if there is no library."""
    inside = [route for route in routes if route.real.is_relative_to(MOVED)]
    libraries = [route for route in inside if route.client]
    modules = [route for route in inside if not route.client and route.entry.host]
    programs = [route for route in inside if not route.client and not route.entry.host]
    if not libraries:
        return modules[-count:] + programs[:1]
    places = sorted({step * (len(libraries) - 1) // max(count - 1, 1) for step in range(count)})
    return [libraries[place] for place in places] + modules[-1:]


def strong_bindings(machine: Machine, victim: Route) -> list[Binding]:
    clients = {binding.client for binding in victim.bindings if binding.client.is_relative_to(MOVED)}
    imports = {client: Elf(machine.in_root(client)).imports() for client in clients}
    return sorted(binding for binding in victim.bindings if binding.symbol in imports.get(binding.client, ()))


def breakages(machine: Machine, victim: Route) -> Iterator[Breakage]:
    yield from (Breakage(way, victim, victim.real) for way in (TRUNCATED, FOREIGN))
    if not victim.client:
        return
    yield Breakage(DELETED, victim, victim.real)
    if victim.path.is_relative_to(MOVED):
        yield Breakage(LINK_LOST, victim, victim.path)
    if bindings := strong_bindings(machine, victim):
        yield Breakage(OLDER_SYMBOL, victim, victim.real, bindings[len(bindings) // 2].symbol)
    if versions := {binding.version for binding in bindings} & Elf(machine.in_root(victim.real)).versions().keys():
        yield Breakage(OLDER_VERSION, victim, victim.real, max(versions))
    if victim.client.is_relative_to(MOVED):
        yield Breakage(TREE_MOVED, victim, victim.client)


def plan(machine: Machine, routes: list[Route], count: int) -> list[Breakage]:
    """Two libraries may have one client, whose run path makes one case."""
    found: dict[tuple[str, Path], Breakage] = {}
    for victim in choose_victims(routes, count):
        for breakage in breakages(machine, victim):
            found.setdefault((breakage.way, breakage.file), breakage)
    return list(found.values())


def pin_run_path(machine: Machine, breakage: Breakage) -> None:
    """Makes a client find its libraries by the path at which the tree was installed."""
    file = machine.in_root(breakage.file)
    client, tree = Elf(file), machine.program.tree
    origin, directory = (tree / path.parent.relative_to(MOVED) for path in (breakage.file, breakage.victim.path))
    directories = [re.sub(r"\$ORIGIN|\$\{ORIGIN\}", lambda _: str(origin), item) for item in client.run_path()]
    # This makes a DT_RUNPATH, which also keeps the client from inheriting a DT_RPATH.
    call("patchelf", "--set-rpath", ":".join([*directories, str(directory)]), file)


@contextmanager
def applied(machine: Machine, breakage: Breakage) -> Iterator[None]:
    """Breaks the tree for a while. The intact file waits outside the root, and the edited one ends up there."""
    file, intact = machine.in_root(breakage.file), machine.scratch / "intact"
    edits: dict[str, Callable[[Elf], None]] = {
        TRUNCATED: Elf.truncate,
        FOREIGN: Elf.make_foreign,
        OLDER_SYMBOL: lambda elf: elf.drop_symbol(breakage.dropped),
        OLDER_VERSION: lambda elf: elf.drop_version(breakage.dropped),
    }
    file.rename(intact)
    try:
        if breakage.way in edits:
            elf = Elf(intact)
            edits[breakage.way](elf)
            file.write_bytes(elf.data)
            shutil.copymode(intact, file)
        elif breakage.way == TREE_MOVED:
            shutil.copy(intact, file)
            pin_run_path(machine, breakage)
        elif breakage.way == LINK_LOST and not intact.is_symlink():
            # What is left of an installer's layout, a file with the full version and a link to it, without the link.
            file = Path(shutil.copy(intact, f"{file}.0.99"))
        yield
    finally:
        if file.exists():
            edited = machine.scratch / "edited" / breakage.way.replace(" ", "-")
            edited.mkdir(parents=True, exist_ok=True)
            file.rename(edited / file.name)
        intact.rename(machine.in_root(breakage.file))
