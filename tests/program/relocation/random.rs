//! Random trees with stale copies, links, tokens and plug-ins, on which the three commands have to
//! agree.
//!
//! Every build of a library carries a mark. For ELF, the real loader runs the programs, which print
//! the marks of what they get. For Mach-O, the marks are read from the files that the simulation
//! lists. `DYLDOC_RELOCATED_TREES` sets how many trees are tried.

use std::collections::BTreeSet;
use std::fs;

use rayon::prelude::*;

use crate::support::macho::Macho;
use crate::support::{Random, Sandbox, items, snapshot, text};

const LIBRARIES: usize = 4;
const DIRS: [&str; 8] = [
    "t/lib",
    "t/lib",
    "t/lib/deep",
    "t/bin",
    "t/private",
    "ext",
    "ext/more",
    "ext2",
];
const PROGRAMS: [&str; 2] = ["t/bin/one", "t/two"];
const PLUGIN: &str = "t/plugins/libplug.so";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Program,
    Plugin,
    /// Its number, and which build of it.
    Library(usize, usize),
}

struct File {
    path: String,
    role: Role,
    /// Each library's number, and the path of its current build.
    needs: Vec<(usize, String)>,
    rpaths: Vec<String>,
    /// ELF: `DT_RPATH`, which is inherited. Mach-O: dependencies are named by paths.
    is_old_style: bool,
}

/// One binary format.
trait Format: Sync {
    fn origin(&self, random: &mut Random) -> &'static str;
    fn build(&self, sandbox: &Sandbox, file: &File, random: &mut Random);
    /// The marks of what a program in `top` loads, with the plug-in. `None` if it fails.
    fn marks(&self, sandbox: &Sandbox, top: &str, program: &str) -> Option<BTreeSet<String>>;
}

fn name_of(library: usize) -> String {
    format!("lib{library}.so.1")
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

fn way(from: &str, to: &str) -> String {
    let shared = from
        .split('/')
        .zip(to.split('/'))
        .take_while(|(a, b)| a == b)
        .count();
    let up = from.split('/').skip(shared).map(|_| "..");
    up.chain(to.split('/').skip(shared))
        .chain(["."])
        .collect::<Vec<_>>()
        .join("/")
}

/// One of the many ways in which `file` can name a directory.
fn spelling(
    format: &dyn Format,
    sandbox: &Sandbox,
    random: &mut Random,
    file: &str,
    dir: &str,
) -> String {
    let origin = format.origin(random);
    let dir = match (dir, random.below(3)) {
        ("t/lib/deep", 0) => "t/short".to_owned(),
        ("ext2", 0) if sandbox.path("t/linked").is_symlink() => "t/linked".to_owned(),
        (_, 1) if dir.starts_with("t/") && random.one_in(3) => format!("alias/{}", &dir[2..]),
        _ => dir.to_owned(),
    };
    match random.below(5) {
        0 | 1 => sandbox.path(dir).display().to_string(),
        2 => format!(
            "{origin}/{}/{dir}",
            way(parent(file), "").trim_end_matches("//.")
        ),
        _ => format!("{origin}/{}", way(parent(file), &dir)),
    }
}

fn build_tree(format: &dyn Format, sandbox: &Sandbox, random: &mut Random) {
    for dir in DIRS {
        fs::create_dir_all(sandbox.path(dir)).unwrap();
    }
    sandbox.link("alias", "t");
    sandbox.link(
        "t/short",
        if random.one_in(2) {
            "lib/deep".into()
        } else {
            sandbox.path("t/lib/deep")
        },
    );
    let is_self_contained = random.one_in(3);
    if !is_self_contained && random.one_in(4) {
        sandbox.link("t/linked", "../ext2");
    }
    let choices = if is_self_contained { &DIRS[..5] } else { &DIRS };
    let homes: Vec<&str> = (0..LIBRARIES).map(|_| random.pick(choices)).collect();
    let current = |library: usize| format!("{}/{}", homes[library], name_of(library));
    let add = |path: String, role: Role, random: &mut Random| {
        let first = if let Role::Library(library, _) = role {
            library + 1
        } else {
            0
        };
        let needs: Vec<usize> = (first..LIBRARIES).filter(|_| random.one_in(2)).collect();
        let mut dirs: Vec<&str> = needs.iter().map(|&library| homes[library]).collect();
        if role == Role::Program {
            dirs.push(parent(PLUGIN));
        }
        if random.one_in(3) {
            dirs.insert(
                random.below(dirs.len() + 1),
                random.pick(&["t/absent", "gone", "t/lib", "ext"]),
            );
        }
        let mut rpaths: Vec<String> = Vec::new();
        for dir in dirs {
            let rpath = spelling(format, sandbox, random, &path, dir);
            if !rpaths.contains(&rpath) {
                rpaths.push(rpath);
            }
        }
        let needs = needs
            .into_iter()
            .map(|library| (library, current(library)))
            .collect();
        let file = File {
            path,
            role,
            needs,
            rpaths,
            is_old_style: random.one_in(3),
        };
        format.build(sandbox, &file, random);
    };
    for library in (0..LIBRARIES).rev() {
        let path = current(library);
        if random.one_in(2) {
            add(path.clone(), Role::Library(library, 0), random);
        } else {
            let real = format!("{path}.9");
            add(real.clone(), Role::Library(library, 0), random);
            let leaf = format!("{}.9", name_of(library));
            sandbox.link(
                &path,
                if random.one_in(4) {
                    sandbox.path(&real)
                } else {
                    leaf.into()
                },
            );
        }
        let elsewhere = format!("{}/{}", random.pick(choices), name_of(library));
        match random.below(5) {
            0 => add(format!("{path}.1"), Role::Library(library, 1), random),
            1 if elsewhere != path => add(elsewhere, Role::Library(library, 1), random),
            2 if elsewhere != path && homes[library].starts_with("ext") && random.one_in(2) => {
                sandbox.link(&elsewhere, sandbox.path(&path));
            }
            _ => {}
        }
    }
    add(PLUGIN.into(), Role::Plugin, random);
    for program in PROGRAMS {
        add(program.into(), Role::Program, random);
    }
}

/// Returns whether the command wrote a tree that was then found to work after a move.
fn try_tree(format: &dyn Format, seed: u64) -> bool {
    let (sandbox, mut random) = (Sandbox::new(), Random(seed));
    build_tree(format, &sandbox, &mut random);
    let command = random.pick(&["fix --portable", "bundle", "bundle"]);
    let top = random.pick(&["t", "t", "t", "copy"]);
    let marks = |top: &str| PROGRAMS.map(|program| format.marks(&sandbox, top, &program[2..]));
    let (before, files) = (marks("t"), snapshot(&sandbox.dir));
    let line = format!("{command} t {}", if top == "t" { "" } else { "-o copy" });
    let run = sandbox.run_json(&line);
    let context = format!("seed {seed}: {line}\n{}{}", run.stdout, run.stderr);
    assert!(matches!(run.status, 0 | 1), "{context}");
    let changes = snapshot(&sandbox.dir).changes_since(&files);
    let is_own =
        |path: &String| path.starts_with(&format!("/{top}/")) || *path == format!("/{top}");
    assert!(changes.iter().all(is_own), "{changes:?}\n{context}");
    let says_swap = items(&run.json()["plan"]["notes"])
        .any(|note| text(note).contains("which is a different build of the library"));
    assert!(!says_swap || command != "bundle", "{context}");
    let assert_as_before = |top: &str| {
        for (before, after) in before
            .iter()
            .zip(marks(top))
            .filter(|(before, _)| before.is_some())
        {
            assert!(
                after == *before || says_swap && after.is_some(),
                "{before:?}, then {after:?}\n{context}"
            );
        }
    };
    if !changes.is_empty() {
        assert_as_before(top);
    }
    if run.status != 0 {
        assert!(command != "bundle" || changes.is_empty(), "{context}");
        return false;
    }
    let written = snapshot(&sandbox.dir);
    for again in ["check --portable", command, "fix --portable"] {
        let second = sandbox.run_json(&format!("{again} {top}"));
        let changes = snapshot(&sandbox.dir).changes_since(&written);
        assert!(
            second.status == 0 && changes.is_empty(),
            "{again}: {changes:?}\n{}\n{context}",
            second.stdout
        );
    }
    let other = sandbox.path("far/away");
    fs::create_dir_all(other.parent().unwrap()).unwrap();
    fs::rename(sandbox.path(top), other).unwrap();
    for gone in ["t", "ext", "ext2"] {
        let _ = fs::remove_dir_all(sandbox.path(gone));
    }
    assert_as_before("far/away");
    let moved = sandbox.run_json("check --portable far/away");
    assert_eq!(moved.status, 0, "{}\n{context}", moved.stdout);
    !changes.is_empty() && before.iter().any(Option::is_some)
}

fn try_trees(format: &dyn Format) {
    let count = std::env::var("DYLDOC_RELOCATED_TREES").map_or(60, |count| count.parse().unwrap());
    let moved = (0..count)
        .into_par_iter()
        .filter(|&seed| try_tree(format, seed))
        .count() as u64;
    assert!(
        moved > count / 2,
        "only {moved} of {count} trees were written and moved"
    );
}

struct MachO;

impl Format for MachO {
    fn origin(&self, _: &mut Random) -> &'static str {
        "@loader_path"
    }

    fn build(&self, sandbox: &Sandbox, file: &File, random: &mut Random) {
        let mut image = match file.role {
            Role::Program => Macho::executable(),
            Role::Plugin => Macho::bundle().exports("_mark_plugin_"),
            Role::Library(library, build) => {
                let name = match random.below(3) {
                    0 => sandbox.path(&file.path).display().to_string(),
                    _ => format!("@rpath/{}", name_of(library)),
                };
                Macho::dylib(name).exports(&format!("_mark_{library}.{build}_"))
            }
        };
        for (library, path) in &file.needs {
            let dir = if file.is_old_style {
                spelling(self, sandbox, random, &file.path, parent(path))
            } else {
                "@rpath".into()
            };
            image = image.needs(format!("{dir}/{}", name_of(*library)));
        }
        for rpath in &file.rpaths {
            let is_from_program = file.role == Role::Program && random.one_in(2);
            image = image.rpath(if is_from_program {
                rpath.replace("@loader_path", "@executable_path")
            } else {
                rpath.clone()
            });
        }
        sandbox.write(&file.path, image.padding(2048).bytes());
    }

    fn marks(&self, sandbox: &Sandbox, top: &str, program: &str) -> Option<BTreeSet<String>> {
        let run = sandbox.run_json(&format!(
            "tree {top}/{} --host {top}/{program}",
            &PLUGIN[2..]
        ));
        let mark = regex::bytes::Regex::new(r"(?-u)_mark_[\w.]+_").unwrap();
        let report = run.json();
        let files = items(&report["images"]).filter(|image| image["source"] == "disk");
        let marks = files.filter_map(|image| {
            let bytes = fs::read(text(&image["path"])).unwrap();
            Some(String::from_utf8_lossy(mark.find(&bytes)?.as_bytes()).into_owned())
        });
        (run.status == 0).then(|| marks.collect())
    }
}

#[test]
fn the_commands_agree_on_random_mach_o_trees() {
    try_trees(&MachO);
}

#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod elf {
    use super::*;
    use crate::support::Run;
    use crate::support::elf::ElfSandbox;

    /// Holds the objects that the files are linked from.
    struct Elf(ElfSandbox);

    impl Format for Elf {
        fn origin(&self, random: &mut Random) -> &'static str {
            random.pick(&["$ORIGIN", "$ORIGIN", "${ORIGIN}"])
        }

        fn build(&self, sandbox: &Sandbox, file: &File, _: &mut Random) {
            let object = |name: &str| self.0.path(format!("{name}.o")).display().to_string();
            let own = match file.role {
                Role::Program => format!(
                    "{} -Wl,--unresolved-symbols=ignore-in-shared-libs",
                    object("program")
                ),
                Role::Plugin => format!("-shared {}", object("plugin")),
                Role::Library(library, build) => {
                    format!(
                        "-shared {} -Wl,-soname,{}",
                        object(&format!("{library}.{build}")),
                        name_of(library)
                    )
                }
            };
            let tags = if file.is_old_style {
                "disable"
            } else {
                "enable"
            };
            let mut line = format!(
                "gcc -o {} {own} -Wl,--no-as-needed,--{tags}-new-dtags",
                file.path
            );
            for (_, path) in &file.needs {
                line += &format!(" {path}");
            }
            for rpath in &file.rpaths {
                line += &format!(" -Wl,-rpath,{rpath}");
            }
            fs::create_dir_all(sandbox.path(parent(&file.path))).unwrap();
            sandbox.run_tool(&line);
        }

        fn marks(&self, sandbox: &Sandbox, top: &str, program: &str) -> Option<BTreeSet<String>> {
            let run =
                Run::of(std::process::Command::new(sandbox.path(top).join(program)).env_clear());
            (run.status == 0).then(|| run.stdout.lines().map(String::from).collect())
        }
    }

    #[test]
    fn the_commands_agree_on_random_elf_trees() {
        let Some(parts) = ElfSandbox::new() else {
            return;
        };
        let builds =
            (0..LIBRARIES).flat_map(|library| [0, 1].map(|build| format!("{library}.{build}")));
        for mark in builds.chain(["plugin".into()]) {
            let source = format!(
                "int puts(const char *); __attribute__((constructor)) static void mark(void) {{ puts(\"{mark}\"); }}"
            );
            parts.compile("gcc", &format!("{mark}.o"), &source, "-c -fPIC");
        }
        let main =
            "#include <dlfcn.h>\nint main(void) { return !dlopen(\"libplug.so\", RTLD_NOW); }";
        parts.compile("gcc", "program.o", main, "-c -fPIC");
        try_trees(&Elf(parts));
    }
}
