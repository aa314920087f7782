#!/usr/bin/env python3
"""Times dyldoc beside its peers, in one run, and prints the table of docs/benchmarks.md.

usage: scripts/benchmark.py [why] [edit] [log] [check] [run] [scale] [cache] [archive]

Needs a release build and what scripts/install-tools.sh installs.
"""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("DYLDOC_TOOLS", Path.home() / ".cache/dyldoc-dev"))
CORPUS = TOOLS / "corpus/unpacked"
DYLDOC = Path(os.environ.get("DYLDOC", PROJECT / "target/release/dyldoc"))
DELOCATE = TOOLS / "venv/bin/delocate-listdeps"

Words = list[str | Path]


@dataclass
class Cost:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds * 1000:,.1f} ms" if self.seconds < 1 else f"{self.seconds:.2f} s"


def apple(tool: str) -> Path:
    return TOOLS / "cctools/bin" / f"arm64-apple-darwin20.0.0-{tool}"


def join(words: Words) -> str:
    return shlex.join(map(str, words))


def measure(words: Words, status: int = 0, runs: int = 10, prepare: Words | None = None) -> Cost:
    """The median time with a warm file cache, and the peak memory. A wrong exit status voids the measurement."""
    if prepare:
        subprocess.run(prepare, check=True)
    timed = subprocess.run(["/usr/bin/time", "-f", "%M", "-o", "memory", *words], capture_output=True, check=False)
    if timed.returncode != status:
        sys.exit(f"{join(words)} exited with {timed.returncode}:\n{timed.stderr.decode()}")
    options = ["--shell=none", "--ignore-failure", "--output=pipe", f"--runs={runs}", "--export-json=times"]
    options += [f"--prepare={join(prepare)}"] if prepare else []
    subprocess.run(["hyperfine", *options, join(words)], check=True, capture_output=True)
    median = json.loads(Path("times").read_text())["results"][0]["median"]
    return Cost(median, int(Path("memory").read_text().split()[-1]) / 1024)


def row(job: str, ours: Cost, peer_name: str, peer: Cost) -> None:
    ratio = ours.seconds / peer.seconds
    print(f"| {job} | {ours} | {ours.megabytes:.0f} MB | {peer_name} | {peer} | {ratio:.3g} |", flush=True)


def why() -> None:
    package = CORPUS / "opencv_python_headless"
    ours = measure([DYLDOC, "why", package / "cv2/cv2.abi3.so"], runs=50)
    row("`why`, opencv", ours, "`delocate-listdeps`", measure([DELOCATE, package], runs=3))
    large, small = (CORPUS / "torch/torch/lib/libtorch_cpu.dylib", CORPUS / "torch/torch/lib/libshm.dylib")
    ours = measure([DYLDOC, "show", large], runs=100)
    row("`show`, 177 MB dylib", ours, "`show`, a small one", measure([DYLDOC, "show", small], runs=100))


def edit() -> None:
    original = CORPUS / "torch/torch/lib/libtorch_cpu.dylib"
    fresh: Words = ["sh", "-c", 'rm -f lib copy && cp "$0" lib && sync', original]
    flags: Words = ["-add_rpath", "@loader_path/more", "lib"]
    ours = measure([DYLDOC, "edit", *flags], prepare=fresh)
    peers: dict[str, Words] = {
        "`cp` and `sync`": ["sh", "-c", "cp lib copy && sync copy"],
        "`cp`, `sync` and `mv` over the old file": ["sh", "-c", "cp lib copy && sync copy && mv copy lib"],
        "Apple's `install_name_tool`": [apple("install_name_tool"), *flags],
        "`llvm-install-name-tool`": ["llvm-install-name-tool-19", *flags],
    }
    for name, words in peers.items():
        row("`edit`, 177 MB dylib", ours, name, measure(words, prepare=fresh))


def log() -> None:
    noise = "".join(f"[{n}/9999] Compiling src/module_{n}/file.cc -o out/file_{n}.o -O2 -fPIC\n" for n in range(9999))
    error = (
        "dyld[41]: Library not loaded: @rpath/liba.dylib\n  Referenced from: /opt/b\n  Reason: no LC_RPATH's found\n"
    )
    with open("build.log", "w") as file:
        while file.tell() < 500_000_000:
            file.write(noise + error)
    ours = measure([DYLDOC, "why", "--log", "build.log"], status=1, runs=5)
    row("`why --log`, 500 MB", ours, "`grep -c`", measure(["grep", "-c", "Library not loaded", "build.log"], runs=5))


def check() -> None:
    ours = measure([DYLDOC, "check", CORPUS], status=1, runs=20)
    dump: Words = ["sh", "-c", 'find "$0" -type f -print0 | xargs -0 otool -arch all -l; true', CORPUS]
    row("`check`, whole corpus", ours, "`find`, Apple's `otool -l`", measure(dump))
    ours = measure([DYLDOC, "check", CORPUS / "torch"], runs=20)
    row("`check`, torch", ours, "`delocate-listdeps --all`", measure([DELOCATE, "--all", CORPUS / "torch"], runs=3))


def run() -> None:
    tool = shutil.which("cat") or "cat"
    ours = measure([DYLDOC, "run", "--", tool, "/dev/null"], runs=500)
    row("`run -- cat`", ours, "`bash -c`", measure(["bash", "-c", f"{tool} /dev/null"], runs=500))
    row("`run -- cat`", ours, "`cat` alone", measure([tool, "/dev/null"], runs=500))


def link(output: str, name: str, *flags: str) -> bytes:
    """An unsigned x86_64 library, whose names can be replaced byte for byte."""
    Path("f.c").write_text("int f(void) { return 0; }\n")
    subprocess.run(["clang-19", "-target", "x86_64-apple-macos11", "-c", "f.c"], check=True)
    stub = PROJECT / "fixtures-macho/sources/libSystem.tbd"
    target = ["-arch", "x86_64", "-platform_version", "macos", "11.0", "14.0"]
    subprocess.run(
        ["ld64.lld-19", *target, "-dylib", "-install_name", name, "f.o", stub, *flags, "-o", output], check=True
    )
    return Path(output).read_bytes()


def scale() -> None:
    last = link("last", "@rpath/libNEXT00x.dylib")
    linked = link("linked", "@rpath/libTHIS00x.dylib", "-rpath", "@loader_path", "last")

    def libraries(folder: Path, count: int, needs: Callable[[int], int]) -> Words:
        for n in range(count):
            data = linked.replace(b"THIS00", b"%06d" % n).replace(b"NEXT00", b"%06d" % needs(n))
            (folder / f"lib{n:06}x.dylib").write_bytes(data)
        (folder / f"lib{count:06}x.dylib").write_bytes(last.replace(b"NEXT00", b"%06d" % count))
        return [DYLDOC, "check", folder]

    def chain(folder: Path, count: int) -> Words:
        libraries(folder, count, lambda n: n + 1)
        return [DYLDOC, "why", folder / "lib000000x.dylib"]

    def files(folder: Path, count: int) -> Words:
        for n in range(count):
            (folder / f"{n}.txt").write_text("text\n")
        return libraries(folder, 1, lambda _: 1)

    def rpaths(folder: Path, count: int) -> Words:
        flags = [word for n in range(count) for word in ("-rpath", f"/nowhere/{n}")]
        link(
            str(folder / "lib.dylib"),
            "@rpath/lib.dylib",
            "-rpath",
            "@loader_path/none",
            *flags,
            "-rpath",
            "@loader_path",
            "last",
        )
        (folder / "libNEXT00x.dylib").write_bytes(last)
        return [DYLDOC, "why", folder / "lib.dylib"]

    jobs: list[tuple[str, int, Callable[[Path, int], Words]]] = [
        ("`check`, {:,} images", 10_000, lambda folder, count: libraries(folder, count, lambda _: count)),
        ("`check`, a chain of {:,}", 10_000, lambda folder, count: libraries(folder, count, lambda n: n + 1)),
        ("`why`, a chain of {:,}", 10_000, chain),
        ("`check`, {:,} files", 100_000, files),
        ("`why`, {:,} rpaths", 1_000, rpaths),
    ]
    for job, size, make in jobs:
        large, small = (measure(make(Path(tempfile.mkdtemp(dir=".")), count)) for count in (size, size // 10))
        row(job.format(size), large, f"a tenth of it, {small.megabytes:.0f} MB", small)


def cache() -> None:
    def make(*words: str) -> None:
        cargo: Words = ["cargo", "run", "--quiet", "--locked", "--manifest-path", PROJECT / "Cargo.toml"]
        subprocess.run([*cargo, "--example", "made-up-mac", "--", *words], check=True)

    make("apple-silicon", "mac", "26.0")
    costs = []
    for root in ("mac", "bare"):
        make("plug-ins", f"{root}/plug-ins", "1000")
        costs.append(measure([DYLDOC, "check", "--root", root, f"{root}/plug-ins"], runs=30))
    row("`check`, 1,000 plug-ins and a cache of 600", costs[0], f"no cache, {costs[1].megabytes:.0f} MB", costs[1])


def archive() -> None:
    # The corpus packs to a little under 500 MB, so one wheel goes in twice.
    parts: Words = ["-C", CORPUS, ".", "-C", CORPUS.parent, "unpacked/scipy"]
    subprocess.run(["tar", "--hard-dereference", "-czf", "large.tar.gz", *parts], check=True)
    size = Path("large.tar.gz").stat().st_size // 10**6
    ours = measure([DYLDOC, "check", "large.tar.gz"], status=1, runs=2)
    row(f"`check`, a `.tar.gz` of {size} MB", ours, "`tar -tzf`", measure(["tar", "-tzf", "large.tar.gz"], runs=2))

    def entries(count: int) -> Cost:
        with tarfile.open("many.tar.gz", "w:gz") as packed:
            for n in range(count):
                entry = tarfile.TarInfo(f"{n // 100}/{n}.txt")
                entry.size = 5
                packed.addfile(entry, io.BytesIO(b"text\n"))
        return measure([DYLDOC, "check", "many.tar.gz"], runs=5)

    large, small = entries(100_000), entries(10_000)
    row("`check`, a `.tar.gz` of 100,000 entries", large, f"a tenth of it, {small.megabytes:.0f} MB", small)


def main() -> None:
    benchmarks = {benchmark.__name__: benchmark for benchmark in (why, edit, log, check, run, scale, cache, archive)}
    if not set(sys.argv[1:]) <= benchmarks.keys():
        sys.exit(__doc__)
    print("| Job | dyldoc | Peak memory | Beside | Its time | Ratio |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            Path("otool").symlink_to(apple("otool"))
            os.environ.update(PATH=f"{scratch}:{os.environ['PATH']}", DYLDOC_STATE_DIR=f"{scratch}/state")
            benchmarks[name]()
            os.chdir(PROJECT)


if __name__ == "__main__":
    main()
