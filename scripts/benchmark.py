#!/usr/bin/env python3
"""Times dyldoc beside its peers, in one run, and prints the table of docs/benchmarks.md.

usage: scripts/benchmark.py [why] [elf] [edit] [log] [check] [wheels] [run] [scale] [cache] [archive] [bundle] [bazel]
                            [aspect]

Needs a release build and what `scripts/install-tools.sh --benchmark` installs.
"""

import base64
import hashlib
import io
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("DYLDOC_TOOLS", Path.home() / ".cache/dyldoc-dev"))
CORPUS = TOOLS / "corpus/unpacked"
DYLDOC = Path(os.environ.get("DYLDOC", PROJECT / "target/release/dyldoc"))
PEERS = TOOLS / "venv/bin"
DELOCATE = PEERS / "delocate-listdeps"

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


def elf() -> None:
    """`ldd -r` and `why` both bind every symbol. `libtree` only finds the libraries."""
    for name in ("rpm", "clang-19"):
        program = Path(shutil.which(name) or name).resolve()
        ours = measure([DYLDOC, "why", program], runs=50)
        row(f"`why`, {name}", ours, "`ldd -r`", measure(["ldd", "-r", program], runs=50))
        ours = measure([DYLDOC, "tree", program], runs=50)
        row(f"`tree`, {name}", ours, "`libtree -vv`", measure(["libtree", "-vv", program], runs=50))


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


def otool_all(directory: Path) -> Words:
    return ["sh", "-c", 'find "$0" -type f -print0 | xargs -0 otool -arch all -l; true', directory]


def check() -> None:
    ours = measure([DYLDOC, "check", CORPUS], status=1, runs=20)
    row("`check`, whole corpus", ours, "`find`, Apple's `otool -l`", measure(otool_all(CORPUS)))
    ours = measure([DYLDOC, "check", CORPUS / "torch"], runs=20)
    row("`check`, torch", ours, "`delocate-listdeps --all`", measure([DELOCATE, "--all", CORPUS / "torch"], runs=3))


def wheels() -> None:
    """Each unpacked wheel is checked by a process of its own, so start-up time counts. The times are added up."""
    # These link a library that they do not ship.
    failing = {"numba", "pyodbc", "torchaudio", "xgboost"}
    ours, peers = [], []
    for directory in sorted((TOOLS / "benchmark/unpacked").iterdir()):
        ours.append(measure([DYLDOC, "check", directory], status=int(directory.name in failing), runs=30))
        peers.append(measure(otool_all(directory), runs=30))
    row(f"`check`, {len(ours)} other wheels, one by one", total(ours), "`find`, Apple's `otool -l`", total(peers))


def total(costs: list[Cost]) -> Cost:
    return Cost(sum(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def run() -> None:
    tool = shutil.which("cat") or "cat"
    ours = measure([DYLDOC, "run", "--", tool, "/dev/null"], runs=500)
    row("`run -- cat`", ours, "`bash -c`", measure(["bash", "-c", f"{tool} /dev/null"], runs=500))
    row("`run -- cat`", ours, "`cat` alone", measure([tool, "/dev/null"], runs=500))


def link(output: str, name: str, *flags: str) -> bytes:
    """An unsigned x86_64 library, whose names can be replaced byte for byte. With no name, a program."""
    Path("f.c").write_text("int f(void) { return 0; }\n" if name else "int main(void) {}\n")
    subprocess.run(["clang-19", "-target", "x86_64-apple-macos11", "-c", "f.c"], check=True)
    stub = PROJECT / "fixtures-macho/sources/libSystem.tbd"
    target = ["-arch", "x86_64", "-platform_version", "macos", "11.0", "14.0"]
    kind = ["-dylib", "-install_name", name] if name else []
    subprocess.run(["ld64.lld-19", *target, *kind, "f.o", stub, *flags, "-o", output], check=True)
    return Path(output).read_bytes()


def scale() -> None:
    last = link("last", "@rpath/libNEXT00x.dylib")
    linked = link("linked", "@rpath/libTHIS00x.dylib", "-rpath", "@loader_path", "last")

    def libraries(directory: Path, count: int, needs: Callable[[int], int]) -> Words:
        for n in range(count):
            data = linked.replace(b"THIS00", b"%06d" % n).replace(b"NEXT00", b"%06d" % needs(n))
            (directory / f"lib{n:06}x.dylib").write_bytes(data)
        (directory / f"lib{count:06}x.dylib").write_bytes(last.replace(b"NEXT00", b"%06d" % count))
        return [DYLDOC, "check", directory]

    def chain(directory: Path, count: int) -> Words:
        libraries(directory, count, lambda n: n + 1)
        return [DYLDOC, "why", directory / "lib000000x.dylib"]

    def files(directory: Path, count: int) -> Words:
        for n in range(count):
            (directory / f"{n}.txt").write_text("text\n")
        return libraries(directory, 1, lambda _: 1)

    def rpaths(directory: Path, count: int) -> Words:
        flags = [word for n in range(count) for word in ("-rpath", f"/nowhere/{n}")]
        link(
            str(directory / "lib.dylib"),
            "@rpath/lib.dylib",
            "-rpath",
            "@loader_path/none",
            *flags,
            "-rpath",
            "@loader_path",
            "last",
        )
        (directory / "libNEXT00x.dylib").write_bytes(last)
        return [DYLDOC, "why", directory / "lib.dylib"]

    jobs: list[tuple[str, int, Callable[[Path, int], Words]]] = [
        ("`check`, {:,} images", 10_000, lambda directory, count: libraries(directory, count, lambda _: count)),
        ("`check`, a chain of {:,}", 10_000, lambda directory, count: libraries(directory, count, lambda n: n + 1)),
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
        return measure([DYLDOC, "check", "many.tar.gz"], status=2, runs=5)

    large, small = entries(100_000), entries(10_000)
    row("`check`, a `.tar.gz` of 100,000 entries", large, f"a tenth of it, {small.megabytes:.0f} MB", small)


def wheel(platform: str, files: dict[str, Path]) -> str:
    name = f"demo-1.0-cp311-abi3-{platform}.whl"
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        for member, file in files.items():
            packed.write(file, member)
        packed.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        packed.writestr("demo-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: cp311-abi3-{platform}\n")
        rows = [f"{member},{row_of(packed.read(member))}\n" for member in packed.namelist()]
        packed.writestr("demo-1.0.dist-info/RECORD", "".join(rows) + "demo-1.0.dist-info/RECORD,,\n")
    return name


def row_of(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"sha256={digest},{len(content)}"


def bundle() -> None:
    def compare(job: str, name: str, runs: int, peers: dict[str, Words]) -> None:
        fresh: Words = ["rm", "-rf", "out", "state"]
        ours = measure([DYLDOC, "bundle", "-w", "out", name], runs=3 * runs, prepare=fresh)
        for peer, words in peers.items():
            row(job, ours, peer, measure([*words, "out", name], runs=runs, prepare=fresh))

    os.environ["PATH"] += f":{TOOLS / 'cctools/bin'}"
    Path("codesign").symlink_to(TOOLS / "cctools/bin/sigtool-codesign")
    Path("patchelf").symlink_to(PEERS / "patchelf")
    for tool in ("install_name_tool", "lipo"):
        Path(tool).symlink_to(apple(tool))
    auditwheel: dict[str, Words] = {"`auditwheel repair`": [PEERS / "auditwheel", "repair", "-w"]}
    repairwheel: dict[str, Words] = {"`repairwheel`": [PEERS / "repairwheel", "-o"]}

    Path("pq.c").write_text("int PQlibVersion(void); int PyInit_ext(void) { return PQlibVersion(); }\n")
    subprocess.run(["gcc", "-shared", "-fPIC", "pq.c", "-lpq", "-Wl,--no-as-needed", "-lc", "-o", "pq.so"], check=True)
    module = {"demo/ext.abi3.so": Path("pq.so")}
    compare("`bundle`, a module that links libpq", wheel("linux_x86_64", module), 3, auditwheel | repairwheel)

    # The corpus is data here: the first byte of each file is left out.
    data = {}
    for number, file in enumerate(sorted(path for path in CORPUS.rglob("*") if path.is_file())):
        data[f"demo/data/{number}"] = Path(f"data-{number}")
        Path(f"data-{number}").write_bytes(file.read_bytes()[1:])
    Path("noise").write_bytes(random.Random(1).randbytes(50 << 20))
    name = wheel("linux_x86_64", module | data | {"demo/noise": Path("noise")})
    job = f"`bundle`, the same in a wheel of {Path(name).stat().st_size // 10**6} MB"
    ours = measure([DYLDOC, "bundle", "-w", "out", name], runs=3, prepare=["rm", "-rf", "out", "state"])
    row(job, ours, "`unzip -t`", measure(["unzip", "-tq", name], runs=1))

    # opencv's module, with its 66 libraries where a build machine would have them.
    shutil.copytree(CORPUS / "opencv_python_headless/cv2/.dylibs", "built")
    shutil.copy(CORPUS / "opencv_python_headless/cv2/cv2.abi3.so", "cv2.so")
    beside = {f"demo/{file.name}": file for file in (CORPUS / "opencv_python_headless/cv2").glob("*.dylib")}
    for library in sorted(Path("built").iterdir()):
        change: Words = ["-change", f"@loader_path/.dylibs/{library.name}", library.resolve()]
        subprocess.run([DYLDOC, "edit", "--no-journal", *change, "cv2.so"], check=True, capture_output=True)
    name = wheel("macosx_11_0_arm64", beside | {"demo/cv2.abi3.so": Path("cv2.so")})
    delocate: dict[str, Words] = {"`delocate-wheel`": [PEERS / "delocate-wheel", "-w"]}
    compare("`bundle`, opencv for macOS", name, 1, delocate | repairwheel)


def bazel() -> None:
    def tree(count: int) -> Path:
        """Each library lies behind an rpath of its own that starts with $ORIGIN, and there is no header padding."""
        top = Path(tempfile.mkdtemp(dir="."))
        library = link("library", "@rpath/libXXXXX.dylib")
        flags: list[str] = []
        for n in range(count):
            file = top / f"lib/d{n}/lib{n:05}.dylib"
            file.parent.mkdir(parents=True)
            file.write_bytes(library.replace(b"XXXXX", b"%05d" % n))
            flags += [str(file), "-rpath", f"$ORIGIN/../lib/d{n}"]
        (top / "bin").mkdir()
        link(str(top / "bin/p"), "", *flags)
        return top

    def fix(top: Path, path: str, runs: int) -> Cost:
        fresh: Words = ["sh", "-c", 'rm -rf copy state && cp -R "$0" copy && sync', top]
        return measure([DYLDOC, "fix", f"copy/{path}"], runs=runs, prepare=fresh)

    for count, runs in ((200, 10), (1000, 3)):
        top = tree(count)
        checked = measure([DYLDOC, "check", top / "bin/p"], status=1, runs=runs)
        beside = f"`check`, {checked.megabytes:.0f} MB"
        job = f"{count:,} libraries behind {count:,} rpaths"
        row(f"`why`, {job}", measure([DYLDOC, "why", top / "bin/p"], status=1, runs=runs), beside, checked)
        row(f"`fix`, {job}", fix(top, "bin/p", runs), beside, checked)

    def chain(count: int) -> Path:
        """Each ELF library needs the next, and has only a build machine's RUNPATH."""
        top = Path(tempfile.mkdtemp(dir="."))
        for directory in ("bin", "lib"):
            (top / directory).mkdir()
        for n in range(count):
            data = Path("linked.so").read_bytes().replace(b"XXXXX", b"%05d" % n).replace(b"YYYYY", b"%05d" % (n + 1))
            (top / f"lib/lib{n:05}.so").write_bytes(data)
        (top / f"lib/lib{count:05}.so").write_bytes(Path("last.so").read_bytes().replace(b"YYYYY", b"%05d" % count))
        (top / "bin/p").write_bytes(Path("program").read_bytes().replace(b"YYYYY", b"00000"))
        return top

    Path("main.c").write_text("int main(void) {}\n")
    for output, flags in (
        ("last.so", "-shared -Wl,-soname,libYYYYY.so"),
        ("linked.so", "-shared -Wl,-soname,libXXXXX.so,-rpath,/build/x last.so"),
        ("program", "last.so"),
    ):
        subprocess.run(["gcc", "-fPIC", "main.c", "-Wl,--no-as-needed", *flags.split(), "-o", output], check=True)
    large, small = fix(chain(2000), "", 5), fix(chain(200), "", 5)
    row("`fix`, a chain of 2,000", large, f"a tenth of it, {small.megabytes:.0f} MB", small)


BUILD_FILE = """\
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

cc_library(name = "lib", srcs = ["lib.cc"], deps = ["//third_party/tiles:{tiles}"])
cc_binary(name = "main", srcs = ["main.cc"], deps = [":lib"])
"""
LIBRARY_SOURCE = """\
#include <string>
extern "C" int tile_count(void);
std::string describe() {{ return std::to_string(tile_count() + {number}); }}
"""
MAIN_SOURCE = """\
#include <iostream>
#include <string>
std::string describe();
int main() { std::cout << describe() << std::endl; }
"""


def aspect() -> None:
    """Adds 300 small C++ programs to the Bazel example, one of which cannot load. Each build is timed once."""
    prefix, scratch, broken = TOOLS / "bazel-7", Path.cwd(), "//generated/p137:main"
    subprocess.run([PROJECT / "scripts/offline-bazel-registry.py", prefix / "bin/bazel-real", "registry"], check=True)
    shutil.copytree(PROJECT / "bazel", "module", symlinks=True)
    for number in range(300):
        package = Path(f"module/example/generated/p{number}")
        package.mkdir(parents=True)
        (package / "BUILD").write_text(BUILD_FILE.format(tiles="tiles_plain" if number == 137 else "tiles"))
        (package / "lib.cc").write_text(LIBRARY_SOURCE.format(number=number))
        (package / "main.cc").write_text(MAIN_SOURCE)

    def run_bazel(*words: str) -> tuple[float, str]:
        start: Words = [prefix / "bin/bazel-real", "--nosystem_rc", "--nohome_rc", "--max_idle_secs=60"]
        start += [f"--output_user_root={prefix}/share/bazel", f"--output_base={scratch}/output"]
        start += [f"--bazelrc={scratch}/registry/bazelrc", *words]
        environment = os.environ | {"JAVA_HOME": str(prefix / "lib/jvm"), "DYLDOC": str(DYLDOC)}
        began = time.monotonic()
        done = subprocess.run(start, cwd="module/example", env=environment, capture_output=True, text=True, check=False)
        return time.monotonic() - began, done.stderr

    # Starts the server and fetches the toolchains, which neither timing should include.
    run_bazel("build", "--config=dyldoc", "//app:viewer")
    build, log = run_bazel("build", "//generated/...")
    checks, checked = run_bazel("build", "--config=dyldoc", "--keep_going", "//generated/...")
    _, again = run_bazel("build", "--config=dyldoc", "--", "//generated/...", f"-{broken}")
    one = measure([DYLDOC, "check", "module/example/bazel-bin/generated/p0/main"])
    run_bazel("clean", "--expunge")
    failed = [line for line in checked.splitlines() if " loads failed" in line]
    if "Build completed successfully" not in log or len(failed) != 1 or broken not in failed[0]:
        sys.exit(f"the aspect must fail {broken} alone:\n{log}{checked}")
    if "INFO: 1 process: 1 internal." not in again:
        sys.exit(f"a second build must run no action:\n{again}")
    row("`dyldoc_aspect`, 300 programs", Cost(checks, one.megabytes), "their build", Cost(build, 0))


def main() -> None:
    every = (why, elf, edit, log, check, wheels, run, scale, cache, archive, bundle, bazel, aspect)
    benchmarks = {benchmark.__name__: benchmark for benchmark in every}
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
