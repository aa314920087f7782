//! Edited ELF files must still run, and look sound to binutils. Damaged ones must get a clean
//! answer.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::elf::{ANSWER, Bytes, ElfSandbox, MAIN, sysroot, trace};
use crate::support::{Random, Run, skip, tool};

fn long_path(tag: usize) -> String {
    format!("/opt/{tag}{}", "/a-long-way-down".repeat(100))
}

fn complaints(sandbox: &ElfSandbox, file: &str) -> String {
    sandbox.run_tool(&format!("readelf -aW {file}")).stderr
}

fn run_path(sandbox: &ElfSandbox, file: &str) -> String {
    [
        sandbox.dynamic(file, "RUNPATH"),
        sandbox.dynamic(file, "RPATH"),
    ]
    .concat()
    .concat()
}

fn load_count(sandbox: &ElfSandbox, file: &str) -> usize {
    sandbox
        .run_tool(&format!("readelf -lW {file}"))
        .stdout
        .matches(" LOAD ")
        .count()
}

#[test]
fn real_programs_and_libraries_work_with_a_long_run_path() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.opener("");
    let programs = ["ls", "bash", "grep", "sed", "tar", "find", "gcc", "readelf"];
    let Some(programs) = programs.map(tool).into_iter().collect::<Option<Vec<_>>>() else {
        return;
    };
    let libraries = [
        "libm.so.6",
        "libgcc_s.so.1",
        "libstdc++.so.6",
        "libresolv.so.2",
    ];
    let libraries = libraries.map(|name| {
        sandbox
            .run_tool(&format!("gcc -print-file-name={name}"))
            .stdout
            .trim()
            .into()
    });
    for (index, original) in programs.iter().chain(&libraries).enumerate() {
        if !original.is_absolute() {
            return skip(&original.to_string_lossy()).unwrap_or(());
        }
        let file = &format!("copies/{}", original.file_name().unwrap().display());
        sandbox.write(file, std::fs::read(original).unwrap());
        sandbox.chmod(file, 0o755);
        let works = || match index < programs.len() {
            true => {
                Run::of(sandbox.real(file).arg("--version"))
                    .expect(0)
                    .stdout
            }
            false => Run::of(sandbox.real("opener").arg(file)).expect(0).stdout,
        };
        let before = (works(), complaints(&sandbox, file));
        sandbox
            .run_json(&format!("edit -add_rpath {} {file}", long_path(0)))
            .expect(0);
        assert!(run_path(&sandbox, file).ends_with(&long_path(0)), "{file}");
        assert_eq!((works(), complaints(&sandbox, file)), before, "{file}");
    }
}

#[test]
fn every_linkers_output_survives_repeated_edits_and_strip() {
    let (Some(sandbox), Some(lld), Some(oldest)) =
        (ElfSandbox::new(), tool("ld.lld-19"), sysroot("2.17"))
    else {
        return;
    };
    sandbox.link("linkers/ld.lld", lld);
    let linkers = [
        "",
        "-Wl,-z,noseparate-code,--hash-style=sysv,--build-id=none",
        "-fuse-ld=lld -Blinkers",
    ];
    for (linker, kind) in linkers
        .iter()
        .flat_map(|linker| [(linker, "-pie"), (linker, "-no-pie")])
    {
        for has_sections in [true, false] {
            sandbox.library(
                "lib/libx.so",
                &format!("{ANSWER} char room[1 << 20];"),
                linker,
            );
            sandbox.program("app", &format!("{linker} {kind} lib/libx.so"));
            let files = ["app", "lib/libx.so"];
            if !has_sections {
                files
                    .iter()
                    .for_each(|file| sandbox.patch(file, Bytes::drop_section_headers));
            }
            let loads = files.map(|file| load_count(&sandbox, file));
            for file in files {
                for path in [long_path(0), long_path(1), "$ORIGIN/lib".into()] {
                    sandbox
                        .run_json(&format!("edit -add_rpath {path} {file}"))
                        .expect(0);
                }
                assert_eq!(
                    run_path(&sandbox, file),
                    format!("{}:{}:$ORIGIN/lib", long_path(0), long_path(1))
                );
                assert_eq!(complaints(&sandbox, file), "", "{linker} {kind} {file}");
            }
            assert_eq!(
                files.map(|file| load_count(&sandbox, file)),
                loads.map(|count| count + 1)
            );
            sandbox.start("app").expect(0);
            sandbox.start_on(&oldest, "app").expect(0);
            if has_sections {
                assert_eq!(
                    sandbox.run_tool("strip app lib/libx.so").stderr,
                    "",
                    "{linker} {kind}"
                );
                sandbox.start("app").expect(0);
            }
        }
    }
}

#[test]
fn section_headers_right_after_the_program_headers_make_way() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    // A large build ID reserves the room that Go's linker gives to the section headers.
    sandbox.library(
        "libx.so",
        ANSWER,
        &format!("-Wl,--build-id=0x{}", "00".repeat(2048)),
    );
    sandbox.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    sandbox.patch("libx.so", |file| {
        let (table, len, end) = (
            file.get(40, 8),
            64 * file.get(60, 2),
            64 + 56 * file.get(56, 2),
        );
        let sections = (table..table + len)
            .step_by(64)
            .filter(|&at| file.get(at + 4, 4) == 7)
            .map(|at| at..at + 64);
        let segments = (64..end)
            .step_by(56)
            .filter(|&at| file.get(at, 4) == 4)
            .map(|at| at..at + 56);
        sections
            .chain(segments)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|note| file.0[note].fill(0));
        file.0.copy_within(table..table + len, end);
        file.0.truncate(table);
        file.set(40, end);
    });
    let before = (
        complaints(&sandbox, "libx.so"),
        load_count(&sandbox, "libx.so") + 1,
    );
    sandbox
        .run_json(&format!("edit -add_rpath {} libx.so", long_path(0)))
        .expect(0);
    assert_eq!(
        (
            complaints(&sandbox, "libx.so"),
            load_count(&sandbox, "libx.so")
        ),
        before
    );
    assert!(
        sandbox
            .run_tool("readelf -lW libx.so")
            .stdout
            .contains("GNU_RELRO")
    );
    sandbox.start("app").expect(0);
}

#[test]
fn a_run_path_keeps_its_kind() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    for (tags, kept, other) in [
        ("disable", "RPATH", "RUNPATH"),
        ("enable", "RUNPATH", "RPATH"),
    ] {
        sandbox.library(
            "libx.so",
            ANSWER,
            &format!("-Wl,--{tags}-new-dtags,-rpath,/a:/b:/c"),
        );
        sandbox
            .run_json("edit -rpath /a /longer -delete_rpath /b -add_rpath /d libx.so")
            .expect(0);
        assert_eq!(sandbox.dynamic("libx.so", kept), ["/longer:/c:/d"]);
        assert!(sandbox.dynamic("libx.so", other).is_empty());
        sandbox
            .run_json("edit -delete_rpath /longer -delete_rpath /c -delete_rpath /d libx.so")
            .expect(0);
        assert_eq!(run_path(&sandbox, "libx.so"), "");
    }
}

#[test]
fn a_first_run_path_does_not_cut_a_library_off_from_its_clients() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("lib/liby.so", ANSWER, "");
    sandbox.library("lib/libx.so", "", "lib/liby.so");
    sandbox.program("app", "lib/libx.so -Wl,--disable-new-dtags,-rpath,$ORIGIN/lib,--copy-dt-needed-entries lib/liby.so");
    sandbox.patch("app", |file| file.remove_needed("liby.so"));
    sandbox
        .run_json("edit -add_rpath /elsewhere lib/libx.so")
        .expect(0);
    sandbox.start("app").expect(0);
}

#[test]
fn a_renamed_dependency_takes_its_version_need_along() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.versioned_library("libx.so", ANSWER, "X_1 { global: *; };");
    sandbox.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    sandbox.run_tool("mv libx.so libx-renamed.so");
    sandbox
        .run_json("edit -id libx-renamed.so libx-renamed.so")
        .expect(0);
    sandbox
        .run_json("edit -change libx.so libc.so.6 -change libc.so.6 libx.so app -o swapped")
        .expect(0);
    assert_eq!(
        sandbox.dynamic("swapped", "NEEDED"),
        ["libc.so.6", "libx.so"]
    );
    sandbox
        .run_json("edit -change libx.so libx-renamed.so app")
        .expect(0);
    assert_eq!(
        sandbox.dynamic("libx-renamed.so", "SONAME"),
        ["libx-renamed.so"]
    );
    assert_eq!(
        trace(&mut sandbox.real("app")).unwrap()[0],
        sandbox.path("libx-renamed.so")
    );
    sandbox.start("app").expect(0);
}

#[test]
fn narrow_and_big_endian_files_are_read_and_edited() {
    let (Some(sandbox), Some(_)) = (ElfSandbox::new(), tool("aarch64-linux-gnu-gcc")) else {
        return;
    };
    for compiler in ["gcc -m32", "aarch64-linux-gnu-gcc -mbig-endian"] {
        sandbox.write("versions.map", "X_1 { global: *; };");
        let build = |output, source, flags| {
            sandbox.compile(
                compiler,
                output,
                source,
                &format!("-shared -fPIC -nostdlib {flags}"),
            )
        };
        let dependency = "-Wl,-soname,libx.so,--version-script=versions.map";
        build("lib/libx.so", ANSWER, dependency);
        build(
            "liby.so",
            "int answer(void); int f(void) { return answer(); }",
            "lib/libx.so",
        );
        sandbox.run_json("why liby.so").expect(1);
        sandbox.run_json("fix liby.so").expect(0);
        assert_eq!(
            (
                run_path(&sandbox, "liby.so"),
                complaints(&sandbox, "liby.so")
            ),
            ("$ORIGIN/lib".into(), String::new())
        );
        build("lib/libx.so", "int other;", dependency);
        assert_eq!(
            sandbox
                .run_json("why liby.so")
                .only("error", "symbol-not-found")["symbol"],
            "answer"
        );
    }
}

#[test]
fn a_file_that_an_edit_could_break_is_left_alone() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "static", "int main(void) {}", "-static-pie");
    sandbox.compile("gcc", "packed", "int main(void) {}", "");
    sandbox.patch("packed", |file| {
        file.0
            .extend(b"an archive that the program finds from the end")
    });
    sandbox.write(
        "loader",
        std::fs::read(Path::new("/lib64/ld-linux-x86-64.so.2")).unwrap(),
    );
    for (file, reason) in [
        ("static", "statically linked"),
        ("packed", "appended"),
        ("loader", "the dynamic loader itself"),
    ] {
        let before = sandbox.read(file);
        let run = sandbox.run_json(&format!("edit -add_rpath /opt/lib {file}"));
        assert!(
            run.status != 0 && run.stderr.contains(reason),
            "{}",
            run.stderr
        );
        assert!(sandbox.read(file) == before);
    }
}

/// What other tools do to a file. `{}` stands for a long run path.
const LATER_STEPS: [&[&str]; 6] = [
    &["strip"],
    &["llvm-strip-19"],
    &["patchelf --set-rpath {}"],
    &["patchelf --add-needed libdl.so.2"],
    &["patchelf --set-rpath /opt/x", "patchelf --set-rpath {}"],
    &["strip", "patchelf --add-needed libdl.so.2"],
];
const LONGER_INTERPRETER: &str =
    "-change /lib64/ld-linux-x86-64.so.2 /lib64/../lib64/../lib64/ld-linux-x86-64.so.2";
/// With the spare entries that linkers leave, a dynamic section would not have to move.
const NO_SPARE_ENTRIES: &str = "-Wl,--spare-dynamic-tags=0";

fn sandbox_with_elf_tools() -> Option<ElfSandbox> {
    [
        "strip",
        "llvm-strip-19",
        "llvm-objcopy-19",
        "patchelf",
        "eu-elflint",
    ]
    .map(tool)
    .into_iter()
    .collect::<Option<Vec<_>>>()?;
    ElfSandbox::new()
}

/// A file that the linker made, and how it is tried.
struct Subject<'a> {
    sandbox: &'a ElfSandbox,
    is_library: bool,
}

impl Subject<'_> {
    fn succeeds(&self, line: &str, file: &str) -> bool {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        Run::of(command.args(words).arg(file).current_dir(&self.sandbox.dir)).status == 0
    }

    fn runs(&self, file: &str) -> bool {
        let mut command = self
            .sandbox
            .real(if self.is_library { "client" } else { file });
        if self.is_library {
            command.env("LD_PRELOAD", self.sandbox.path(file));
        }
        command
            .output()
            .is_ok_and(|output| output.status.success() && output.stdout == b"42\n")
    }

    fn duplicate(&self, from: &str, to: &str) {
        let mode = self.sandbox.path(from).metadata().unwrap().mode();
        self.sandbox.write(to, self.sandbox.read(from));
        self.sandbox.chmod(to, mode);
    }

    fn survives(&self, file: &str, steps: &[&str]) -> bool {
        self.duplicate(file, "later");
        let path = long_path(9).repeat(3);
        steps
            .iter()
            .all(|step| self.succeeds(&step.replace("{}", &path), "later"))
            && self.runs("later")
    }

    /// The trials that `file` passes.
    fn passed(&self, file: &str) -> Vec<String> {
        let mut passed: Vec<_> = LATER_STEPS
            .iter()
            .filter(|steps| self.survives(file, steps))
            .map(|steps| steps.join(", "))
            .collect();
        passed.extend(self.runs(file).then(|| "running".into()));
        passed.extend(
            self.succeeds("eu-elflint --gnu-ld", file)
                .then(|| "eu-elflint".into()),
        );
        passed
    }

    /// Each is a series of runs of `dyldoc edit`.
    fn edits(&self) -> Vec<(&'static str, Vec<String>)> {
        let mut repeated = vec![
            "-rpath /opt/old /opt/x".into(),
            format!("-add_rpath {}", long_path(0)),
        ];
        let mut edits = vec![
            ("short", vec!["-add_rpath /x".into()]),
            (
                "long",
                vec![format!("-add_rpath {}", long_path(0).repeat(4))],
            ),
        ];
        if !self.is_library {
            edits.push(("interpreter", vec![LONGER_INTERPRETER.into()]));
            repeated.insert(1, LONGER_INTERPRETER.into());
        }
        repeated.extend([
            "-delete_rpath /opt/x".into(),
            format!("-add_rpath {}", long_path(1)),
        ]);
        edits.push(("repeated", repeated));
        edits
    }

    /// At once, and in a file that has grown before.
    fn edits_that_move_the_dynamic_section(&self) -> Vec<(&'static str, Vec<String>)> {
        let first = if self.is_library {
            "-change libc.so.6 /lib/x86_64-linux-gnu/libc.so.6"
        } else {
            LONGER_INTERPRETER
        };
        vec![
            ("dynamic", vec!["-add_rpath /x".into()]),
            ("late dynamic", vec![first.into(), "-add_rpath /x".into()]),
        ]
    }

    /// The trials that the file `original` passes and an edited copy does not.
    fn losses(&self, edits: &[(&str, Vec<String>)]) -> Vec<String> {
        let control = self.passed("original");
        assert!(control.contains(&"running".into()));
        let mut losses = Vec::new();
        for (name, runs) in edits {
            self.duplicate("original", "edited");
            for options in runs {
                self.sandbox
                    .run_json(&format!("edit {options} edited"))
                    .expect(0);
            }
            assert!(
                self.sandbox.read("edited").len() > self.sandbox.read("original").len(),
                "{name}"
            );
            let passed = self.passed("edited");
            losses.extend(
                control
                    .iter()
                    .filter(|trial| !passed.contains(trial))
                    .map(|trial| format!("{name}: {trial}")),
            );
        }
        losses
    }
}

fn dynamic_address(sandbox: &ElfSandbox, file: &str) -> u64 {
    let listing = sandbox.run_tool(&format!("readelf -lW {file}")).stdout;
    let line = listing
        .lines()
        .find(|line| line.trim_start().starts_with("DYNAMIC"))
        .unwrap();
    u64::from_str_radix(&line.split_whitespace().nth(2).unwrap()[2..], 16).unwrap()
}

/// Whatever works on the linker's own file must work on the edited one.
fn try_matrix(sandbox: &ElfSandbox, linker: &str, no_spare_entries: &str) {
    let main = "int answer(void); int printf(const char *, ...); int main(void) { printf(\"%d\\n\", answer()); }";
    sandbox.library("libdefault.so", "int answer(void) { return 0; }", "");
    sandbox.compile("gcc", "client", main, "libdefault.so -Wl,-rpath,$ORIGIN");
    let mut losses = Vec::new();
    for kind in ["-pie", "-no-pie", "-shared -fPIC"] {
        let subject = Subject {
            sandbox,
            is_library: kind.starts_with("-shared"),
        };
        let source = format!(
            "{ANSWER} char room[1 << 20]; {}",
            if subject.is_library { "" } else { main }
        );
        sandbox.compile(
            "gcc",
            "roomy",
            &source,
            &format!("{linker} {kind} -Wl,-rpath,/opt/old"),
        );
        sandbox.compile(
            "gcc",
            "tight",
            &source,
            &format!("{linker} {kind} {no_spare_entries}"),
        );
        for (file, edits) in [
            ("roomy", subject.edits()),
            ("tight", subject.edits_that_move_the_dynamic_section()),
        ] {
            for sections in ["with sections", "without sections"] {
                subject.duplicate(file, "original");
                if sections == "without sections" {
                    sandbox.run_tool("llvm-objcopy-19 --strip-sections original");
                }
                losses.extend(
                    subject
                        .losses(&edits)
                        .iter()
                        .map(|loss| format!("{kind}, {sections}, {loss}")),
                );
                assert_eq!(
                    dynamic_address(sandbox, "edited") != dynamic_address(sandbox, "original"),
                    file == "tight"
                );
            }
        }
    }
    assert!(losses.is_empty(), "{losses:#?}");
}

#[test]
fn edited_files_from_bfd_stay_usable_by_other_tools() {
    let Some(sandbox) = sandbox_with_elf_tools() else {
        return;
    };
    try_matrix(&sandbox, "-fuse-ld=bfd", NO_SPARE_ENTRIES);
}

#[test]
fn edited_files_from_gold_stay_usable_by_other_tools() {
    let (Some(sandbox), Some(_)) = (sandbox_with_elf_tools(), tool("ld.gold")) else {
        return;
    };
    try_matrix(&sandbox, "-fuse-ld=gold", NO_SPARE_ENTRIES);
}

#[test]
fn edited_files_from_lld_stay_usable_by_other_tools() {
    let (Some(sandbox), Some(lld)) = (sandbox_with_elf_tools(), tool("ld.lld-19")) else {
        return;
    };
    sandbox.link("linkers/ld.lld", lld);
    try_matrix(&sandbox, "-fuse-ld=lld -Blinkers", "");
}

#[test]
fn a_payload_after_the_last_segment_stays_at_the_end() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "padded", "int main(void) {}", "");
    sandbox.patch("padded", Bytes::drop_section_headers);
    let packed = [&sandbox.read("padded")[..], b"PAYLOAD!"].concat();
    sandbox.write("packed", &packed);
    let run = sandbox.run_json("edit -add_rpath /opt/lib packed");
    assert!(
        run.status != 0 && run.stderr.contains("appended"),
        "{}",
        run.stderr
    );
    assert!(sandbox.read("packed") == packed);
    sandbox.patch("padded", |file| file.0.extend([0; 100]));
    sandbox
        .run_json("edit -add_rpath /opt/lib padded")
        .expect(0);
    sandbox.start("padded").expect(0);
}

#[test]
fn an_aarch64_program_without_sections_survives_llvm_strip() {
    let tools = [
        "clang-19",
        "ld.lld-19",
        "llvm-objcopy-19",
        "llvm-strip-19",
        "qemu-aarch64",
        "aarch64-linux-gnu-gcc",
    ];
    let (Some(sandbox), true) = (
        ElfSandbox::new(),
        tools.map(tool).iter().all(Option::is_some),
    ) else {
        return;
    };
    let source =
        "static char room[3 << 20]; int main(int count, char **words) { return room[count]++; }";
    for compiler in [
        "clang-19 -target aarch64-linux-gnu -fuse-ld=lld",
        "aarch64-linux-gnu-gcc -no-pie",
    ] {
        sandbox.compile(compiler, "app", source, "");
        sandbox.run_tool("llvm-objcopy-19 --strip-sections app");
        sandbox.run_json("edit -add_rpath /x app").expect(0);
        sandbox.run_tool("qemu-aarch64 -L /usr/aarch64-linux-gnu app");
        sandbox.run_tool("llvm-strip-19 app");
        sandbox.run_tool("qemu-aarch64 -L /usr/aarch64-linux-gnu app");
    }
}

#[test]
fn symbols_move_with_their_sections() {
    let (Some(sandbox), Some(_)) = (ElfSandbox::new(), tool("eu-elflint")) else {
        return;
    };
    sandbox.compile("gcc", "app", "int main(void) {}", NO_SPARE_ENTRIES);
    sandbox.run_tool("eu-elflint --gnu-ld app");
    sandbox.run_json("edit -add_rpath /opt/x app").expect(0);
    sandbox.run_tool("eu-elflint --gnu-ld app");
    let symbols = sandbox.run_tool("nm app").stdout;
    assert!(
        symbols.contains(&format!(
            "{:016x} d _DYNAMIC",
            dynamic_address(&sandbox, "app")
        )),
        "{symbols}"
    );
}

#[test]
fn a_relocation_to_a_large_symbol_does_not_look_like_a_text_relocation() {
    let (Some(sandbox), Some(_)) = (ElfSandbox::new(), tool("eu-elflint")) else {
        return;
    };
    sandbox.library(
        "libx.so",
        "const char large[1 << 16] = {1}; const char *pointer = large;",
        "",
    );
    sandbox.run_tool("eu-elflint --gnu-ld libx.so");
    sandbox.run_json("edit -add_rpath /opt/x libx.so").expect(0);
    sandbox.run_tool("eu-elflint --gnu-ld libx.so");
}

#[test]
fn an_exported_note_is_found_after_it_has_moved() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let note = r#"__attribute__((section(".note.mine"), aligned(4))) const int note[] = {4, 4, 1, 'x', 42};"#;
    for has_sections in [true, false] {
        sandbox.library("libnote.so", note, "-Wl,--build-id=none");
        sandbox.library(
            "libx.so",
            "extern const int note[]; int answer(void) { return note[4]; }",
            "",
        );
        sandbox.program("app", "libx.so libnote.so -Wl,-rpath,$ORIGIN");
        if !has_sections {
            sandbox.patch("libnote.so", Bytes::drop_section_headers);
        }
        sandbox
            .run_json("edit -add_rpath /opt/x libnote.so")
            .expect(0);
        sandbox.start("app").expect(0);
    }
}

#[test]
fn patchelf_and_dyldoc_take_turns_on_a_non_pie_program() {
    let (Some(sandbox), Some(_)) = (ElfSandbox::new(), tool("patchelf")) else {
        return;
    };
    sandbox.write("versions.map", "X_1 { global: main; };");
    for flags in ["", "-rdynamic -Wl,--version-script=versions.map"] {
        sandbox.compile(
            "gcc",
            "app",
            "int main(void) {}",
            &format!("-no-pie {flags}"),
        );
        for (turn, library) in ["libdl.so.2", "libm.so.6"].into_iter().enumerate() {
            sandbox
                .run_json(&format!("edit -add_rpath /opt/dyldoc/{turn} app"))
                .expect(0);
            sandbox.start("app").expect(0);
            let path = format!("/opt/a{}", "/longer/lib".repeat(3 * turn + 1));
            sandbox.run_tool(&format!("patchelf --set-rpath {path} app"));
            sandbox.run_tool(&format!("patchelf --add-needed {library} app"));
            assert_eq!(run_path(&sandbox, "app"), path);
            sandbox.start("app").expect(0);
        }
    }
}

#[test]
fn a_segment_that_held_only_the_dynamic_section_survives_strip() {
    let (Some(sandbox), Some(lld)) = (sandbox_with_elf_tools(), tool("ld.lld-19")) else {
        return;
    };
    sandbox.link("linkers/ld.lld", lld);
    sandbox.library(
        "libx.so",
        "int answer(void) { return 42; }",
        "-fuse-ld=lld -Blinkers",
    );
    sandbox.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    let before = Run::of(
        Command::new("eu-elflint")
            .arg("--gnu-ld")
            .arg(sandbox.path("libx.so")),
    )
    .stdout;
    sandbox.run_json("edit -add_rpath /opt/x libx.so").expect(0);
    assert_eq!(
        Run::of(
            Command::new("eu-elflint")
                .arg("--gnu-ld")
                .arg(sandbox.path("libx.so"))
        )
        .stdout,
        before
    );
    assert_eq!(sandbox.run_tool("strip libx.so").stderr, "");
    sandbox.start("app").expect(0);
}

#[test]
fn data_right_after_the_program_headers_is_never_overwritten() {
    let Some(sandbox) = sandbox_with_elf_tools() else {
        return;
    };
    let script = sandbox
        .run_tool("ld --verbose -shared")
        .stdout
        .split("==================================================")
        .nth(1)
        .unwrap()
        .to_owned();
    sandbox.write(
        "first.ld",
        script.replacen(
            "SIZEOF_HEADERS;",
            "SIZEOF_HEADERS; .first : { *(.first) }",
            1,
        ),
    );
    let source = r#"__attribute__((section(".first"))) const int first[40] = {1, 42};
        int answer(void) { return ((const volatile int *)first)[1]; }"#;
    sandbox.library("libx.so", source, "-Wl,-T,first.ld,-Bsymbolic");
    sandbox.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    sandbox.compile(
        "gcc",
        "program",
        &format!("{source} {}", MAIN),
        "-pie -nostartfiles -Wl,-T,first.ld",
    );
    sandbox.run_tool("llvm-objcopy-19 --strip-sections program bare");
    for file in ["libx.so", "program", "bare"] {
        let before = sandbox.read(file);
        let run = sandbox.run_json(&format!("edit -add_rpath /opt/lib {file}"));
        assert!(
            run.status != 0 && run.stderr.contains("cannot be moved"),
            "{file}: {}",
            run.stderr
        );
        assert!(sandbox.read(file) == before);
    }
    // The headers of a library without sections can move instead.
    sandbox.run_tool("llvm-objcopy-19 --strip-sections libx.so");
    sandbox
        .run_json("edit -add_rpath /opt/lib libx.so")
        .expect(0);
    sandbox.start("app").expect(0);
    sandbox.run_tool("llvm-strip-19 libx.so");
    sandbox.start("app").expect(0);
}

/// `DYLDOC_MUTANTS` sets how many damaged files are tried.
#[test]
fn damaged_files_get_an_answer() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let source = "int puts(const char *); int answer(void) { return puts(\"\"); }";
    sandbox.write("versions.map", "X_1 { global: *; };");
    let flags = "-lc -s -Wl,-z,noseparate-code,-z,norelro,--version-script=versions.map,-rpath,$ORIGIN,--hash-style";
    let mut seeds = Vec::new();
    for style in ["gnu", "sysv"] {
        sandbox.library("libx.so", source, &format!("{flags}={style}"));
        seeds.push(sandbox.read("libx.so"));
        sandbox.patch("libx.so", Bytes::drop_section_headers);
        seeds.push(sandbox.read("libx.so"));
    }
    let mut random = Random(1);
    let count = std::env::var("DYLDOC_MUTANTS").map_or(300, |text| text.parse().unwrap());
    for index in 0..count {
        let mut file = Bytes(random.pick(&seeds));
        for _ in 0..1 + random.below(4) {
            let at = 4 + random.below(file.0.len() - 12);
            match random.below(3) {
                0 => file.set(
                    at - at % 8 + 8 * usize::from(at < 8),
                    random.pick(&[0, 1, 0x100, 1 << 31, 1 << 61, usize::MAX]),
                ),
                _ => file.0[at] = random.below(256) as u8,
            }
        }
        file.0.truncate(if random.one_in(10) {
            random.below(file.0.len())
        } else {
            usize::MAX
        });
        sandbox.write(format!("all/lib{index}.so"), file.0);
    }
    let edits = (0..count)
        .step_by(3)
        .map(|index| format!("edit -add_rpath /opt/lib all/lib{index}.so"));
    for line in ["check all".into(), "fix all --dry-run".into()]
        .into_iter()
        .chain(edits)
    {
        let run = sandbox.run_json(&line);
        assert!(
            (0..=2).contains(&run.status) && !run.stderr.contains("panicked"),
            "{line}: {}",
            run.stderr
        );
    }
}
