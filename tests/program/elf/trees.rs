//! Random trees of libraries, on which the verdict and the files must be the real loader's.

use std::path::Path;

use rayon::prelude::*;

use crate::support::elf::{ANSWER, ElfSandbox, LATER_MUSL, MAIN, MUSL, libraries, trace};
use crate::support::{Random, Run, installed, text, tool};

const LIBRARIES: usize = 4;
/// `link` is a symlink to `c/deep`, so that `..` from it is not what it seems.
const DIRS: [&str; 5] = ["a", "b", "c", "c/deep", "bin"];
const SUBDIRS: [&str; 5] = [
    "glibc-hwcaps/x86-64-v2",
    "glibc-hwcaps/x86-64-v4",
    "tls",
    "x86_64",
    "lib/x86_64-linux-gnu",
];

/// Objects and stubs to link against. Odd libraries have symbol versions.
fn parts() -> Option<ElfSandbox> {
    let parts = ElfSandbox::new()?;
    parts.compile("gcc", "start.o", MAIN, "-c -fPIC");
    parts.compile("gcc", "answer.o", ANSWER, "-c -fPIC");
    parts.write("old.map", "OLD { global: *; };");
    parts.write("new.map", "NEW { global: *; };");
    for n in 0..LIBRARIES {
        parts.compile(
            "gcc",
            &format!("define{n}.o"),
            &format!("void f{n}(void) {{}}"),
            "-c -fPIC",
        );
        parts.compile(
            "gcc",
            &format!("use{n}.o"),
            &format!("void f{n}(void); void *p{n} = f{n};"),
            "-c -fPIC",
        );
        let versions = if n % 2 == 1 {
            "-Wl,--version-script=new.map"
        } else {
            ""
        };
        parts.library(
            &format!("lib{n}.so"),
            "",
            &format!("define{n}.o {versions}"),
        );
    }
    Some(parts)
}

struct Tree<'a> {
    sandbox: ElfSandbox,
    parts: &'a Path,
    random: Random,
    /// musl's loader, if the tree is for musl.
    musl: Option<&'a Path>,
}

impl Tree<'_> {
    /// One way to name a directory, from a file in `from`.
    fn dir(&mut self, from: &str) -> String {
        let (top, to) = (self.sandbox.dir.display(), self.random.pick(&DIRS));
        let up = "/..".repeat(from.split('/').count());
        match self.random.below(20) {
            // One of these costs a run path on musl all its entries.
            15 | 16 if self.musl.is_some() && !self.random.one_in(4) => format!("{top}/{to}"),
            0..6 => format!("{top}/{to}"),
            6..10 => format!("$ORIGIN{up}/{to}"),
            10 => format!("${{ORIGIN}}{up}/{to}//"),
            11 | 12 => "$ORIGIN".into(),
            13 => "$ORIGIN/..".into(),
            14 => format!("{top}/link"),
            15 => format!("{top}/{to}/$LIB"),
            16 => format!("{top}/{to}/$PLATFORM"),
            17 => format!("../{to}"),
            18 => String::new(),
            _ => format!("{top}/nowhere"),
        }
    }

    fn list(&mut self, from: &str, separator: &str) -> String {
        (0..2 + self.random.below(8))
            .map(|_| self.dir(from))
            .collect::<Vec<_>>()
            .join(separator)
    }

    /// Links against some of the libraries from `first` on, and gives a run path of either kind or
    /// none.
    fn link(&mut self, output: &str, first: usize, flags: &str) {
        let (parts, dir) = (self.parts.display(), output.rsplit_once('/').unwrap().0);
        let mut line =
            format!("gcc -nostdlib -o {output} -Wl,--no-as-needed,--allow-shlib-undefined");
        for n in first..LIBRARIES {
            line += &match self.random.below(30) {
                0..14 => format!(" {parts}/use{n}.o {parts}/lib{n}.so"),
                14 => format!(" {parts}/lib{n}.so"),
                15 if first > 0 => format!(" {parts}/use{n}.o"),
                _ => String::new(),
            };
        }
        if first == 0 || !self.random.one_in(3) {
            let tags = self.random.pick(&["enable", "disable"]);
            line += &format!(" -Wl,--{tags}-new-dtags,-rpath={}", self.list(dir, ":"));
        }
        self.sandbox.run_tool(&format!("{line} {flags}"));
    }

    /// A path for a library's name at which there is nothing yet.
    fn vacancy(&mut self, n: usize) -> String {
        loop {
            let mut dir = self.random.pick(&DIRS).to_owned();
            if self.random.one_in(6) {
                dir = format!("{dir}/{}", self.random.pick(&SUBDIRS));
            }
            std::fs::create_dir_all(self.sandbox.path(&dir)).unwrap();
            let path = format!("{dir}/lib{n}.so");
            if self.sandbox.path(&path).symlink_metadata().is_err() {
                return path;
            }
        }
    }

    fn library(&mut self, n: usize) -> String {
        let (path, parts) = (self.vacancy(n), self.parts.display());
        let mut flags = format!(
            "-shared -Wl,--hash-style={}",
            self.random.pick(&["gnu", "sysv"])
        );
        flags += &format!(
            " {parts}/{}.o",
            if self.random.one_in(25) {
                "answer".into()
            } else {
                format!("define{n}")
            }
        );
        match self.random.below(12) {
            0 => {}
            1 => flags += &format!(" -Wl,-soname,lib{}.so", self.random.below(n + 1)),
            _ => flags += &format!(" -Wl,-soname,lib{n}.so"),
        }
        if n % 2 == 1 {
            flags += &format!(
                " -Wl,--version-script={parts}/{}.map",
                if self.random.one_in(15) { "old" } else { "new" }
            );
        }
        self.link(&path, n + 1, &flags);
        path
    }

    fn decoy(&mut self, n: usize, real: &str) {
        let path = self.vacancy(n);
        let altered = |at: usize, value| {
            self.sandbox.write(&path, self.sandbox.read(real));
            self.sandbox.patch(&path, |file| file.0[at] = value);
        };
        match self.random.below(16) {
            // musl does not look at these bytes.
            0..6 if self.musl.is_some() => {}
            0..3 => altered(4, 1),
            3..6 => altered(18, 183),
            6..11 => self.sandbox.link(&path, self.sandbox.path(real)),
            11 => self.sandbox.link(&path, "gone"),
            12 | 13 => self.sandbox.link(&path, format!("lib{n}.so")),
            14 => drop(
                self.sandbox
                    .write(&path, "text ".repeat(self.random.below(30))),
            ),
            _ => std::fs::create_dir(self.sandbox.path(&path)).unwrap(),
        }
    }

    /// Returns the program to start, its working directory and its environment.
    fn build(&mut self) -> (&'static str, &'static str, Vec<(&'static str, String)>) {
        DIRS.iter()
            .for_each(|dir| std::fs::create_dir_all(self.sandbox.path(dir)).unwrap());
        self.sandbox.link("link", "c/deep");
        self.sandbox.link("c/deep/alias", "../../bin/app");
        let mut files = Vec::new();
        for n in 0..LIBRARIES {
            files.extend((0..1 + self.random.below(2)).map(|_| self.library(n)));
            (0..self.random.below(3)).for_each(|_| self.decoy(n, &files[files.len() - 1]));
        }
        let (parts, kind) = (self.parts.display(), self.random.pick(&["-pie", "-no-pie"]));
        let libc = match self.musl {
            Some(loader) => format!(
                "-Wl,--dynamic-linker={} -L/usr/lib/x86_64-linux-musl -lc",
                loader.display()
            ),
            None => "-lc".into(),
        };
        self.link(
            "bin/app",
            0,
            &format!("{kind} {parts}/start.o {parts}/answer.o {libc}"),
        );
        let mut env = Vec::new();
        if self.random.one_in(2) {
            let separator = self.random.pick(&[":", ";"]);
            env.push(("LD_LIBRARY_PATH", self.list("bin", separator)));
        }
        if self.random.one_in(5) {
            let by_path = self
                .sandbox
                .path(self.random.pick(&files))
                .display()
                .to_string();
            env.push(("LD_PRELOAD", self.random.pick(&[by_path, "lib2.so".into()])));
        }
        (
            self.random.pick(&["bin/app", "bin/app", "link/alias"]),
            self.random.pick(&DIRS),
            env,
        )
    }
}

/// Returns whether the tree loads.
fn compare(parts: &Path, seed: u64, musl: Option<&Path>) -> bool {
    let mut tree = Tree {
        sandbox: ElfSandbox::new().unwrap(),
        parts,
        random: Random(seed),
        musl,
    };
    let (program, cwd, env) = tree.build();
    let sandbox = &tree.sandbox;
    let mut real = sandbox.real(program);
    let truth = Run::of(real.current_dir(sandbox.path(cwd)).envs(env.clone()));
    let mut command = sandbox.command();
    command
        .args(["why", program, "--format=json", "--cwd"])
        .arg(sandbox.path(cwd));
    let ours = Run::of(
        command.args(
            env.iter()
                .map(|(name, value)| format!("--env={name}={value}")),
        ),
    );
    let context = format!(
        "seed {seed}, {env:?}\n{}{}{}",
        truth.stderr, ours.stdout, ours.stderr
    );
    assert_eq!(ours.status, i32::from(truth.status != 0), "{context}");
    if let Some(loader) = musl {
        let mut listing = sandbox.real(loader);
        listing
            .arg("--list")
            .arg(sandbox.path("bin/app"))
            .current_dir(sandbox.path(cwd))
            .envs(env.clone());
        assert_eq!(libraries(&ours), listed_by_musl(&mut listing), "{context}");
        let mut messages: Vec<String> = ours
            .findings("error")
            .iter()
            .map(|error| text(&error["loader_message"]).into())
            .collect();
        // The loader goes on to complain of each symbol of a missing library. A finding quotes only
        // its first symbol.
        let lacks_library = truth.stderr.contains("Error loading");
        let mut complaints: Vec<&str> = truth.stderr.lines().collect();
        assert!(
            messages
                .iter()
                .all(|message| complaints.contains(&&**message)),
            "{context}"
        );
        complaints.retain(|line| line.starts_with("Error loading") || !lacks_library);
        let subject = |line: &str| {
            line.rsplit_once(": f")
                .map_or(line, |(file, _)| file)
                .to_owned()
        };
        messages = messages.iter().map(|message| subject(message)).collect();
        assert!(
            complaints
                .iter()
                .all(|line| messages.contains(&subject(line))),
            "{context}"
        );
    } else if let Some(mut listed) = trace(&mut real) {
        let mut found = libraries(&ours);
        // With a library missing, the listing puts the loader's own line elsewhere.
        if truth.status != 0 {
            listed.sort();
            found.sort();
        }
        assert_eq!(found, listed, "{context}");
    }
    if let Some(complaint) = truth
        .stderr
        .lines()
        .find(|line| line.contains("error while loading"))
    {
        assert!(
            ours.findings("error")
                .iter()
                .any(|finding| text(&finding["loader_message"]) == complaint),
            "{context}"
        );
    }
    truth.status == 0
}

/// The real paths, in the order of loading.
fn listed_by_musl(command: &mut std::process::Command) -> Vec<std::path::PathBuf> {
    let (listing, cwd) = (Run::of(command).stdout, command.get_current_dir().unwrap());
    let paths = listing
        .lines()
        .filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0));
    paths
        .map(|path| cwd.join(path).canonicalize().unwrap())
        .collect()
}

/// Whether `program` and `b/other` start, each with the variables and without.
fn which_start(
    sandbox: &ElfSandbox,
    program: &str,
    cwd: &str,
    env: &[(&str, String)],
) -> Vec<bool> {
    let mut started = Vec::new();
    for (program, env) in [
        (program, env),
        (program, &[]),
        ("b/other", env),
        ("b/other", &[]),
    ] {
        let run = Run::of(
            sandbox
                .real(program)
                .current_dir(sandbox.path(cwd))
                .envs(env.to_vec()),
        );
        started.push(run.status == 0);
    }
    started
}

/// Runs `fix` and `fix --portable` on one tree. Returns how many of the two wrote something while a
/// program started.
fn repair(parts: &Path, seed: u64, musl: Option<&Path>) -> usize {
    let mut tree = Tree {
        sandbox: ElfSandbox::new().unwrap(),
        parts,
        random: Random(seed),
        musl,
    };
    let (program, cwd, env) = tree.build();
    let parts = parts.display();
    tree.link(
        "b/other",
        0,
        &format!("{parts}/start.o {parts}/answer.o -lc"),
    );
    let named = tree.random.pick(&[".", ".", "bin/app"]);
    let sandbox = &tree.sandbox;
    let before = which_start(sandbox, program, cwd, &env);
    let mut writes = 0;
    for words in [vec!["fix", named], vec!["fix", "--portable", "."]] {
        let mut command = sandbox.command();
        command
            .args(&words)
            .args(["--format=json", "--cwd"])
            .arg(sandbox.path(cwd));
        let run = Run::of(
            command.args(
                env.iter()
                    .map(|(name, value)| format!("--env={name}={value}")),
            ),
        );
        let after = which_start(sandbox, program, cwd, &env);
        let context = format!(
            "seed {seed}, {words:?}, {env:?}: {before:?}, then {after:?}\n{}{}",
            run.stdout, run.stderr
        );
        assert!(
            before
                .iter()
                .zip(&after)
                .all(|(before, after)| before <= after),
            "{context}"
        );
        if run.json()["plan"]["written"] == true {
            writes += usize::from(before.contains(&true));
            sandbox.run(["undo"]).expect(0);
        }
    }
    writes
}

/// `DYLDOC_REPAIRED_TREES` sets how many trees.
#[test]
fn no_repair_stops_a_program_that_started() {
    let (Some(parts), Some(_)) = (parts(), tool("musl-gcc")) else {
        return;
    };
    let count = std::env::var("DYLDOC_REPAIRED_TREES").map_or(500, |text| text.parse().unwrap());
    let writes: usize = (0..count)
        .into_par_iter()
        .map(|seed| repair(&parts.dir, seed, (seed % 4 == 3).then_some(Path::new(MUSL))))
        .sum();
    eprintln!("{count} trees: {writes} repairs were written beside a program that started");
    assert!(
        writes as u64 >= count / 5,
        "too few repairs put a working program at risk"
    );
}

#[test]
fn random_trees_load_as_they_do_with_glibc() {
    compare_many(None);
}

#[test]
fn random_trees_load_as_they_do_with_musl() {
    if tool("musl-gcc").is_some() {
        compare_many(Some(Path::new(MUSL)));
    }
}

#[test]
fn random_trees_load_as_they_do_with_a_later_musl() {
    let (Some(sandbox), Some(libc)) = (ElfSandbox::new(), installed(LATER_MUSL)) else {
        return;
    };
    compare_many(Some(&sandbox.copy(libc, "lib/ld-musl-x86_64.so.1")));
}

/// `DYLDOC_TREES` sets how many trees, and `DYLDOC_FIRST_TREE` the first seed.
fn compare_many(musl: Option<&Path>) {
    let Some(parts) = parts() else { return };
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (number("DYLDOC_FIRST_TREE", 0), number("DYLDOC_TREES", 50));
    let loading = (first..first + count)
        .into_par_iter()
        .filter(|&seed| compare(&parts.dir, seed, musl))
        .count() as u64;
    eprintln!(
        "{count} trees agree: {loading} load and {} fail",
        count - loading
    );
    assert!(
        count < 50 || (count / 5..count * 4 / 5).contains(&loading),
        "the trees are too much alike"
    );
}
