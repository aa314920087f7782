"""The breakage cases of one program: its tree is broken in the minimal root, in one way after another."""

from dataclasses import dataclass, field
from pathlib import Path

from .judge import Case
from .machine import MOVED, Machine
from .programs import NotTried, Program
from .questions import CHECK, FAILS, LOADS, UNKNOWN, WHY, Answer, Questions
from .reference import is_lazy, loader_failure, unbound_client
from .routes import Entry, Route, read_routes
from .unbroken import false_errors
from .ways import FOREIGN, TREE_MOVED, WAYS, Breakage, applied, plan


@dataclass
class Broken:
    way: str
    what: str
    answers: dict[str, Answer]
    smoke: str
    """How the smoke test ended."""
    loader: str
    """Why the real loader failed, if it did."""
    is_lazy: bool

    @property
    def false_passes(self) -> list[str]:
        return [name for name, answer in self.answers.items() if self.loader and answer.exit.status == LOADS]

    @property
    def has_failed(self) -> bool:
        return bool(self.false_passes) or any(answer.has_crashed for answer in self.answers.values())


@dataclass
class Trial:
    error: str = ""
    """Why the program could not be tried."""
    works: bool = False
    """Whether the unbroken tree passes its smoke test in the minimal root."""
    is_rejected: bool = False
    """Whether check --portable fails the unbroken tree, and so cannot pass a broken one."""
    unknown: list[str] = field(default_factory=list)
    """The commands that say so of the unbroken tree."""
    false_errors: list[str] = field(default_factory=list)
    crashes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cases: list[Broken] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return bool(self.false_errors or self.crashes) or any(case.has_failed for case in self.cases)


class Breaker:
    def __init__(self, dyldoc: Path, program: Program, scratch: Path) -> None:
        self.trial = Trial()
        self.machine = self.bundle_and_move(Case(dyldoc, program, "bundle", scratch))
        self.questions = Questions(dyldoc, self.machine)
        self.intact = self.machine.smoke(is_moved=True, debug="files,bindings")
        self.routes = read_routes(self.machine, self.intact.logs)
        if program.static:
            file = MOVED / program.static
            self.routes.append(Route(file, file, Entry(file)))

    def bundle_and_move(self, case: Case) -> Machine:
        before = case.baseline()
        done = case.run_dyldoc("bundle", case.words)
        errors = Answer("bundle", done).errors
        if absent := sorted({item["dependency"] for item in errors if item["code"] == "library-not-loaded"}):
            self.trial.notes.append(f"bundled without {', '.join(absent)}")
            done = case.run_dyldoc("bundle", case.words + [f"--exclude={name}" for name in absent])
        self.trial.crashes += case.result.failures
        if done.status != 0:
            self.trial.notes.append(f"bundle exits with {done.status}, and the tree is taken as it leaves it")
        case.machine.move_to_root(before.loads)
        return case.machine

    def judge_unbroken(self) -> None:
        trial = self.trial
        entries = dict.fromkeys(route.entry for route in self.routes if route.real.is_relative_to(MOVED))
        whys, check = [self.questions.why_intact(entry) for entry in entries], self.questions.check()
        trial.works, trial.is_rejected = self.intact.works, check.exit.status == FAILS
        trial.crashes += [f"dyldoc crashed: {answer}" for answer in [*whys, check] if answer.has_crashed]
        if not trial.works:
            trial.notes.append(f"the smoke test fails in the minimal root ({self.intact.exit})")
        trial.false_errors += [f"it loads, but not for {answer}" for answer in whys if answer.exit.status == FAILS]
        trial.false_errors += false_errors(self.machine, self.routes, check)
        for name, answers in ((WHY, whys), (CHECK, [check])):
            if unknown := [answer for answer in answers if answer.exit.status == UNKNOWN]:
                trial.unknown.append(name)
                trial.notes.append(f"unknown: {unknown[0]}")

    def works_before_move(self, breakage: Breakage) -> bool:
        """Whether the tree does as well as the intact one, in the minimal root at the path where it was installed."""
        with self.machine.moved_back():
            smoke = self.machine.smoke(is_moved=True)
        victim = self.machine.program.tree / breakage.victim.real.relative_to(MOVED)
        is_loaded = any(library.real == victim for library in smoke.loads.libraries.values())
        return is_loaded and (smoke.works or not self.intact.works)

    def judge_broken(self, breakage: Breakage) -> None:
        with applied(self.machine, breakage):
            if breakage.way == TREE_MOVED and not self.works_before_move(breakage):
                self.trial.notes.append(f"no case: with the run path that patchelf gives {breakage}, it does not work")
                return
            smoke = self.machine.smoke(is_moved=True)
            loader = loader_failure(self.machine, breakage, self.intact, smoke)
            # A plug-in may be the first to miss a symbol of a library that its host had loaded.
            client = unbound_client(self.machine, self.routes, loader)
            # A tree whose only binary has another architecture is a sound tree for another machine.
            is_alone = breakage.way == FOREIGN and self.machine.is_only_binary(breakage.file)
            check = self.questions.check("--arch=x86_64") if is_alone else self.questions.check()
            answers = {WHY: self.questions.why((client or breakage.victim).entry), CHECK: check}
        ending = "works" if smoke.works else str(smoke.exit)
        lazy = client is not None and is_lazy(self.machine, client, loader)
        self.trial.cases.append(Broken(breakage.way, str(breakage), answers, ending, loader, lazy))

    def judge(self, victims: int) -> Trial:
        self.judge_unbroken()
        for breakage in plan(self.machine, self.routes, victims):
            self.judge_broken(breakage)
        if not self.trial.cases:
            raise NotTried(f"in the minimal root, nothing of the tree loads ({self.intact.exit})")
        if self.intact.works and not (again := self.machine.smoke(is_moved=True)).works:
            raise NotTried(f"the smoke test fails after the last breakage was undone ({again.exit})")
        if unused := [way for way in WAYS if all(case.way != way for case in self.trial.cases)]:
            self.trial.notes.append(f"does not apply: {', '.join(unused)}")
        return self.trial


def run_breakages(dyldoc: Path, program: Program, victims: int, scratch: Path) -> Trial:
    """Changes the mounts of the process, so each program needs a process of its own."""
    try:
        return Breaker(dyldoc, program, scratch).judge(victims)
    except (NotTried, OSError) as error:
        return Trial(error=str(error))
