"""Whether the real loader is the reason that a broken tree fails its smoke test."""

import re
import signal
from pathlib import Path

from .elf import Elf
from .loads import MAPPED, STARTED, resolve
from .machine import SMOKE_SECONDS, Machine, Smoke, execute
from .routes import Route, log_lines
from .ways import TRUNCATED, Breakage

FAULTS = {status: item.name for item in (signal.SIGBUS, signal.SIGSEGV) for status in (-item, 128 + item)}
UNDEFINED = re.compile(r"(.+): error: symbol lookup error: undefined symbol: ([^\s,]+)")


def lines(smoke: Smoke) -> list[str]:
    return [line for log in sorted(smoke.logs.iterdir()) for line in log_lines(log)]


def exec_failure(machine: Machine, program: Path) -> str:
    """The kernel maps a program and logs nothing, so the program is started by itself."""
    words: list[str | Path] = ["/usr/sbin/chroot", machine.root, "/bin/sh", "-c", '"$0" --version', program]
    done = execute(words, {}, machine.scratch, SMOKE_SECONDS)
    if done.status in FAULTS:
        return f"{FAULTS[done.status]} on starting {program.name}"
    return done.stderr.strip() if "Exec format error" in done.stderr else ""


def loader_failure(machine: Machine, breakage: Breakage, intact: Smoke, broken: Smoke) -> str:
    """What the loader failed at, and did not in the intact tree. Empty if the test works, or fails otherwise."""
    victim = breakage.victim
    if broken.works:
        return ""
    if not victim.client and not victim.entry.host:
        return exec_failure(machine, victim.path)
    if lost := broken.loads.not_found - intact.loads.not_found:
        return f"found no usable {', '.join(sorted(lost))}"

    log = lines(broken)
    # A dlsym that finds nothing is logged as an error too.
    errors = {line for line in log if ": error: " in line} - set(lines(intact))
    if about := sorted(line for line in errors if (breakage.dropped or victim.path.name) in line):
        return about[0]
    mapped, started = ({Path(item[1]).name for item in map(kind.match, log) if item} for kind in (MAPPED, STARTED))
    if breakage.way == TRUNCATED and victim.path.name in mapped - started:
        # A program may catch the signal, and end in a way of its own.
        return f"{FAULTS.get(broken.exit.status or 0, 'death')} on loading {victim.path.name}"
    return ""


def unbound_client(machine: Machine, routes: list[Route], failure: str) -> Route | None:
    """The file whose symbol the loader did not find."""
    match = UNDEFINED.match(failure)
    return next((route for route in routes if match and route.real == resolve(machine.root, Path(match[1]))), None)


def is_lazy(machine: Machine, client: Route, failure: str) -> bool:
    """Whether the program started, and failed only when it called the missing function."""
    match = UNDEFINED.match(failure)
    return bool(match and not client.entry.host and Elf(machine.in_root(client.real)).binds_lazily(match[2]))
