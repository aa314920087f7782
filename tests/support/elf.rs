//! Builds ELF files with gcc, damages them in known ways, and asks the real loader about them.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Run, Sandbox, installed, text, tool};

/// Debian 12's musl, 1.2.3, and among the installed tools Debian 13's, 1.2.5.
pub const MUSL: &str = "/lib/ld-musl-x86_64.so.1";
pub const LATER_MUSL: &str = "debian-13/usr/lib/x86_64-linux-musl/libc.so";

/// Exits with 0 if `answer()` is 42. It needs no start files, and so runs on any glibc.
pub const MAIN: &str = "int answer(void); void _exit(int);
    __attribute__((force_align_arg_pointer)) void _start(void) { _exit(answer() != 42); }";
pub const ANSWER: &str = "int value = 42; int answer(void) { return value; }";

/// A program that opens its arguments in turn, and prints what `dlerror` says.
const OPENER: &str = "#include <dlfcn.h>\n#include <stdio.h>
    int main(int count, char **names) {
        for (int i = 1; i < count; i++)
            if (!dlopen(names[i], RTLD_NOW | RTLD_GLOBAL)) return fprintf(stderr, \"%s\\n\", dlerror()), 1;
    }";

/// A sandbox on a machine that has gcc.
pub struct ElfSandbox(Sandbox);

impl Deref for ElfSandbox {
    type Target = Sandbox;
    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl ElfSandbox {
    pub fn new() -> Option<Self> {
        tool("gcc").map(|_| Self(Sandbox::new()))
    }

    #[track_caller]
    pub fn compile(&self, compiler: &str, output: &str, source: &str, flags: &str) {
        let file = self.write("source.c", source);
        std::fs::create_dir_all(self.path(output).parent().unwrap()).unwrap();
        self.run_tool(&format!(
            "{compiler} -fno-stack-protector source.c -o {output} -Wl,--no-as-needed {flags}"
        ));
        std::fs::remove_file(file).unwrap();
    }

    /// Its `DT_SONAME` is its file name.
    #[track_caller]
    pub fn library(&self, output: &str, source: &str, flags: &str) {
        let soname = output.rsplit('/').next().unwrap();
        self.compile(
            "gcc",
            output,
            source,
            &format!("-shared -fPIC -nostdlib -Wl,-soname,{soname} {flags}"),
        );
    }

    #[track_caller]
    pub fn versioned_library(&self, output: &str, source: &str, script: &str) {
        self.write("versions.map", script);
        self.library(output, source, "-Wl,--version-script=versions.map");
    }

    #[track_caller]
    pub fn program(&self, output: &str, flags: &str) {
        self.compile(
            "gcc",
            output,
            MAIN,
            &format!("-nostartfiles -Wl,--allow-shlib-undefined {flags}"),
        );
    }

    pub fn opener(&self, flags: &str) {
        self.compile("gcc", "opener", OPENER, &format!("-ldl {flags}"));
    }

    /// A program of the sandbox, with an empty environment.
    pub fn real(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.path(program));
        command.current_dir(&self.dir).env_clear();
        command
    }

    pub fn start(&self, program: &str) -> Run {
        Run::of(&mut self.real(program))
    }

    pub fn start_on(&self, sysroot: &Path, program: &str) -> Run {
        let lib = sysroot.join("lib64");
        Run::of(
            self.real(lib.join("ld-linux-x86-64.so.2"))
                .arg("--library-path")
                .arg(lib)
                .arg(self.path(program)),
        )
    }

    /// Copies this machine's loader and C library into a root.
    pub fn install_glibc(&self, root: &str) {
        for path in [
            "/lib64/ld-linux-x86-64.so.2",
            "/lib/x86_64-linux-gnu/libc.so.6",
        ] {
            let copy = self.write(format!("{root}{path}"), std::fs::read(path).unwrap());
            self.chmod(copy, 0o755);
        }
    }

    pub fn patch(&self, file: &str, change: impl FnOnce(&mut Bytes)) {
        let mut bytes = Bytes(self.read(file));
        change(&mut bytes);
        self.write(file, bytes.0);
    }

    /// The values that `readelf -d` shows for a tag such as `NEEDED`.
    pub fn dynamic(&self, file: &str, tag: &str) -> Vec<String> {
        let listing = self.run_tool(&format!("readelf -dW {file}")).stdout;
        let lines = listing
            .lines()
            .filter(|line| line.contains(&format!("({tag})")));
        lines
            .map(|line| {
                line.split_once('[')
                    .unwrap()
                    .1
                    .trim_end_matches(']')
                    .to_owned()
            })
            .collect()
    }
}

/// The root of an old glibc, such as "2.17".
pub fn sysroot(release: &str) -> Option<PathBuf> {
    installed(&format!("glibc-{release}/x86_64-conda-linux-gnu/sysroot"))
}

/// The real paths that the loader lists for a program, in its order. `None` if it gives up.
pub fn trace(command: &mut Command) -> Option<Vec<PathBuf>> {
    let run = Run::of(command.env("LD_TRACE_LOADED_OBJECTS", "1"));
    let cwd = command.get_current_dir().unwrap_or(Path::new("/"));
    let paths = run
        .stdout
        .lines()
        .filter_map(|line| Some(line.rsplit_once(" (0x")?.0.rsplit("=> ").next()?.trim()));
    let files = paths
        .filter(|path| !path.starts_with("linux-vdso"))
        .map(|path| cwd.join(path).canonicalize().unwrap());
    (run.status == 0).then(|| files.collect())
}

/// The libraries of a report on a program, in load order.
pub fn libraries(run: &Run) -> Vec<PathBuf> {
    run.json()["images"]
        .as_array()
        .unwrap()
        .iter()
        .skip(1)
        .map(|image| text(&image["path"]).into())
        .collect()
}

/// A 64-bit little-endian ELF file.
pub struct Bytes(pub Vec<u8>);

pub const P_OFFSET: usize = 8;
pub const P_ALIGN: usize = 48;

impl Bytes {
    pub fn get(&self, at: usize, len: usize) -> usize {
        self.0[at..at + len]
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | usize::from(byte))
    }

    pub fn set(&mut self, at: usize, value: usize) {
        self.0[at..at + 8].copy_from_slice(&value.to_le_bytes());
    }

    fn program_headers(&self) -> Vec<usize> {
        (0..self.get(56, 2))
            .map(|index| self.get(32, 8) + index * 56)
            .collect()
    }

    pub fn loads(&self) -> Vec<usize> {
        self.program_headers()
            .into_iter()
            .filter(|&at| self.get(at, 4) == 1)
            .collect()
    }

    /// `None` also if it lies beyond these bytes.
    pub fn interpreter(&self) -> Option<&[u8]> {
        let mut headers = self
            .program_headers()
            .into_iter()
            .filter(|at| at + 56 <= self.0.len());
        let header = headers.find(|&at| self.get(at, 4) == 3)?;
        self.0
            .get(self.get(header + P_OFFSET, 8)..)?
            .get(..self.get(header + 32, 8) - 1)
    }

    /// What `patchelf --remove-needed` does: the entry goes, and its name and version need stay.
    pub fn remove_needed(&mut self, name: &str) {
        let header = self
            .program_headers()
            .into_iter()
            .find(|&at| self.get(at, 4) == 2)
            .unwrap();
        let (start, len) = (self.get(header + P_OFFSET, 8), self.get(header + 32, 8));
        let entries = || (start..start + len).step_by(16);
        let strings = self.get(entries().find(|&at| self.get(at, 8) == 5).unwrap() + 8, 8);
        let is_it = |&at: &usize| {
            self.get(at, 8) == 1
                && self.0[strings + self.get(at + 8, 8)..]
                    .starts_with(format!("{name}\0").as_bytes())
        };
        let entry = entries().find(is_it).unwrap();
        self.0.copy_within(entry + 16..start + len, entry);
    }

    /// Moves the last segment, and all that follows it, later in the file.
    pub fn shift_last_segment(&mut self, gap: usize) {
        let at = self.get(self.loads().last().unwrap() + P_OFFSET, 8);
        let sections = (0..self.get(60, 2)).map(|index| self.get(40, 8) + index * 64 + 24);
        let fields: Vec<_> = sections
            .chain(self.program_headers().iter().map(|at| at + P_OFFSET))
            .chain([40])
            .collect();
        for field in fields {
            if self.get(field, 8) >= at {
                self.set(field, self.get(field, 8) + gap);
            }
        }
        self.0.splice(at..at, vec![0; gap]);
    }

    pub fn set_align(&mut self, align: usize) {
        self.loads()
            .into_iter()
            .for_each(|at| self.set(at + P_ALIGN, align));
    }

    /// What `sstrip` does: the file ends with its last segment.
    pub fn drop_section_headers(&mut self) {
        let ends = self
            .program_headers()
            .into_iter()
            .map(|at| self.get(at + P_OFFSET, 8) + self.get(at + 32, 8));
        self.0.truncate(ends.max().unwrap());
        self.set(40, 0);
        self.0[60..64].fill(0);
    }
}
