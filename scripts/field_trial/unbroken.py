"""Finds the errors of `check --portable` that the real loader does not confirm."""

import re
from pathlib import Path
from typing import Any

from .elf import Elf
from .machine import MOVED, SMOKE_SECONDS, SYSTEM_LIBRARIES, Machine, execute, policy_libraries
from .programs import call
from .questions import FAILS, Answer
from .routes import Route

LOADER = "/lib64/ld-linux-x86-64.so.2"


def make_policy_root(machine: Machine) -> Path:
    """A root with the tree and every library that dyldoc leaves to the system, and with no interpreter."""
    root = machine.scratch / "policy-root"
    machine.make_root(root, [*filter(Path.exists, (SYSTEM_LIBRARIES / name for name in policy_libraries()))])
    call("mount", "--mkdir", "--bind", machine.in_root(MOVED), root / MOVED.relative_to("/"))
    call("mount", "--mkdir", "-t", "proc", "proc", root / "proc")
    return root


def is_confirmed(machine: Machine, root: Path, routes: list[Route], error: dict[str, Any]) -> bool:
    """Whether the loader, run as `ldd -r` runs it, complains of the same thing."""
    image = Path(error["image"] or "")
    if not image.is_relative_to(machine.program.tree):
        return False
    image = MOVED / image.relative_to(machine.program.tree)
    script = f'LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 LD_BIND_NOW=1 {LOADER} "$0"'
    done = execute(["/usr/sbin/chroot", root, "/bin/sh", "-c", script, image], {}, machine.scratch, SMOKE_SECONDS)
    said = done.stdout + done.stderr

    # Loaded by itself, a plug-in lacks what its host supplies. That confirms nothing.
    if error["code"] == "symbol-not-found":
        supplied = {
            name for item in routes if not item.entry.host for name in Elf(machine.in_root(item.real)).exports()
        }
        missing = set(re.findall(r"undefined symbol: ([^\s,]+)", said)) - supplied
        return error["symbol"] is not None and error["symbol"].partition("@")[0] in missing
    if not error["dependency"]:
        return done.status != 0
    name = Path(error["dependency"]).name
    inside = [route for route in routes if route.real.is_relative_to(MOVED)]
    if any(route.real == image for route in inside) and any(route.path.name == name for route in inside):
        return False
    return re.search(rf"{re.escape(name)}( => not found|: version .* not found|: cannot open)", said) is not None


def false_errors(machine: Machine, routes: list[Route], check: Answer) -> list[str]:
    if not check.errors:
        return [f"it fails and gives no error: {check}"] if check.exit.status == FAILS else []
    root = make_policy_root(machine)
    wrong = [error for error in check.errors if not is_confirmed(machine, root, routes, error)]
    return [f"the loader does not confirm {error['code']}: {error['message']}: {check.command}" for error in wrong]
