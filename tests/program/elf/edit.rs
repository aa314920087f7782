//! Edited ELF files must still run, and look sound to binutils. Damaged ones must get a clean answer.
#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

mod common;
#[path = "support/elf.rs"]
mod elf;

use std::path::Path;
use std::process::Command;

use common::{Run, skip, tool};
use elf::{ANSWER, Dice, Workshop, sysroot, trace};

fn long_path(tag: usize) -> String {
    format!("/opt/{tag}{}", "/a-long-way-down".repeat(100))
}

fn complaints(shop: &Workshop, file: &str) -> String {
    shop.sh(&format!("readelf -aW {file}")).stderr
}

fn run_path(shop: &Workshop, file: &str) -> String {
    [shop.dynamic(file, "RUNPATH"), shop.dynamic(file, "RPATH")]
        .concat()
        .concat()
}

fn load_count(shop: &Workshop, file: &str) -> usize {
    shop.sh(&format!("readelf -lW {file}"))
        .stdout
        .matches(" LOAD ")
        .count()
}

#[test]
fn real_programs_and_libraries_work_with_a_long_run_path() {
    let Some(shop) = Workshop::new() else { return };
    shop.opener("");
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
        shop.sh(&format!("gcc -print-file-name={name}"))
            .stdout
            .trim()
            .into()
    });
    for (index, original) in programs.iter().chain(&libraries).enumerate() {
        if !original.is_absolute() {
            return skip(&original.to_string_lossy()).unwrap_or(());
        }
        let file = &format!("copies/{}", original.file_name().unwrap().display());
        shop.write(file, std::fs::read(original).unwrap());
        shop.chmod(file, 0o755);
        let works = || match index < programs.len() {
            true => Run::of(shop.real(file).arg("--version")).expect(0).stdout,
            false => Run::of(shop.real("opener").arg(file)).expect(0).stdout,
        };
        let before = (works(), complaints(&shop, file));
        shop.doctor(&format!("edit -add_rpath {} {file}", long_path(0)))
            .expect(0);
        assert!(run_path(&shop, file).ends_with(&long_path(0)), "{file}");
        assert_eq!((works(), complaints(&shop, file)), before, "{file}");
    }
}

#[test]
fn every_linkers_output_survives_repeated_edits_and_strip() {
    let (Some(shop), Some(lld), Some(oldest)) =
        (Workshop::new(), tool("ld.lld-19"), sysroot("2.17"))
    else {
        return;
    };
    shop.link("linkers/ld.lld", lld);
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
            shop.library(
                "lib/libx.so",
                &format!("{ANSWER} char room[1 << 20];"),
                linker,
            );
            shop.program("app", &format!("{linker} {kind} lib/libx.so"));
            let files = ["app", "lib/libx.so"];
            if !has_sections {
                files
                    .iter()
                    .for_each(|file| shop.patch(file, elf::Bytes::drop_section_headers));
            }
            let loads = files.map(|file| load_count(&shop, file));
            for file in files {
                for path in [long_path(0), long_path(1), "$ORIGIN/lib".into()] {
                    shop.doctor(&format!("edit -add_rpath {path} {file}"))
                        .expect(0);
                }
                assert_eq!(
                    run_path(&shop, file),
                    format!("{}:{}:$ORIGIN/lib", long_path(0), long_path(1))
                );
                assert_eq!(complaints(&shop, file), "", "{linker} {kind} {file}");
            }
            assert_eq!(
                files.map(|file| load_count(&shop, file)),
                loads.map(|count| count + 1)
            );
            shop.start("app").expect(0);
            shop.start_on(&oldest, "app").expect(0);
            if has_sections {
                assert_eq!(
                    shop.sh("strip app lib/libx.so").stderr,
                    "",
                    "{linker} {kind}"
                );
                shop.start("app").expect(0);
            }
        }
    }
}

#[test]
fn section_headers_right_after_the_program_headers_make_way() {
    let Some(shop) = Workshop::new() else { return };
    // A large build ID reserves the room that Go's linker gives to the section headers.
    shop.library(
        "libx.so",
        ANSWER,
        &format!("-Wl,--build-id=0x{}", "00".repeat(2048)),
    );
    shop.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    shop.patch("libx.so", |file| {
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
        complaints(&shop, "libx.so"),
        load_count(&shop, "libx.so") + 1,
    );
    shop.doctor(&format!("edit -add_rpath {} libx.so", long_path(0)))
        .expect(0);
    assert_eq!(
        (complaints(&shop, "libx.so"), load_count(&shop, "libx.so")),
        before
    );
    assert!(shop.sh("readelf -lW libx.so").stdout.contains("GNU_RELRO"));
    shop.start("app").expect(0);
}

#[test]
fn a_run_path_keeps_its_kind() {
    let Some(shop) = Workshop::new() else { return };
    for (tags, kept, other) in [
        ("disable", "RPATH", "RUNPATH"),
        ("enable", "RUNPATH", "RPATH"),
    ] {
        shop.library(
            "libx.so",
            ANSWER,
            &format!("-Wl,--{tags}-new-dtags,-rpath,/a:/b:/c"),
        );
        shop.doctor("edit -rpath /a /longer -delete_rpath /b -add_rpath /d libx.so")
            .expect(0);
        assert_eq!(shop.dynamic("libx.so", kept), ["/longer:/c:/d"]);
        assert!(shop.dynamic("libx.so", other).is_empty());
        shop.doctor("edit -delete_rpath /longer -delete_rpath /c -delete_rpath /d libx.so")
            .expect(0);
        assert_eq!(run_path(&shop, "libx.so"), "");
    }
}

#[test]
fn a_first_run_path_does_not_cut_a_library_off_from_its_clients() {
    let Some(shop) = Workshop::new() else { return };
    shop.library("lib/liby.so", ANSWER, "");
    shop.library("lib/libx.so", "", "lib/liby.so");
    shop.program("app", "lib/libx.so -Wl,--disable-new-dtags,-rpath,$ORIGIN/lib,--copy-dt-needed-entries lib/liby.so");
    shop.patch("app", |file| file.remove_needed("liby.so"));
    shop.doctor("edit -add_rpath /elsewhere lib/libx.so")
        .expect(0);
    shop.start("app").expect(0);
}

#[test]
fn a_renamed_dependency_takes_its_version_need_along() {
    let Some(shop) = Workshop::new() else { return };
    shop.versioned_library("libx.so", ANSWER, "X_1 { global: *; };");
    shop.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    shop.sh("mv libx.so libx-renamed.so");
    shop.doctor("edit -id libx-renamed.so libx-renamed.so")
        .expect(0);
    shop.doctor("edit -change libx.so libc.so.6 -change libc.so.6 libx.so app -o swapped")
        .expect(0);
    assert_eq!(shop.dynamic("swapped", "NEEDED"), ["libc.so.6", "libx.so"]);
    shop.doctor("edit -change libx.so libx-renamed.so app")
        .expect(0);
    assert_eq!(
        shop.dynamic("libx-renamed.so", "SONAME"),
        ["libx-renamed.so"]
    );
    assert_eq!(
        trace(&mut shop.real("app")).unwrap()[0],
        shop.path("libx-renamed.so")
    );
    shop.start("app").expect(0);
}

#[test]
fn narrow_and_big_endian_files_are_read_and_edited() {
    let (Some(shop), Some(_)) = (Workshop::new(), tool("aarch64-linux-gnu-gcc")) else {
        return;
    };
    for compiler in ["gcc -m32", "aarch64-linux-gnu-gcc -mbig-endian"] {
        shop.write("versions.map", "X_1 { global: *; };");
        let build = |output, source, flags| {
            shop.compile(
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
        shop.doctor("why liby.so").expect(1);
        shop.doctor("fix liby.so").expect(0);
        assert_eq!(
            (run_path(&shop, "liby.so"), complaints(&shop, "liby.so")),
            ("$ORIGIN/lib".into(), String::new())
        );
        build("lib/libx.so", "int other;", dependency);
        assert_eq!(
            elf::only(&shop.doctor("why liby.so"), "error", "symbol-not-found")["symbol"],
            "answer"
        );
    }
}

#[test]
fn a_file_that_an_edit_could_break_is_left_alone() {
    let Some(shop) = Workshop::new() else { return };
    shop.compile("gcc", "static", "int main(void) {}", "-static-pie");
    shop.compile("gcc", "packed", "int main(void) {}", "");
    shop.patch("packed", |file| {
        file.0
            .extend(b"an archive that the program finds from the end")
    });
    shop.write(
        "loader",
        std::fs::read(Path::new("/lib64/ld-linux-x86-64.so.2")).unwrap(),
    );
    for (file, reason) in [
        ("static", "statically linked"),
        ("packed", "appended"),
        ("loader", "the loader itself"),
    ] {
        let before = shop.read(file);
        let run = shop.doctor(&format!("edit -add_rpath /opt/lib {file}"));
        assert!(
            run.status != 0 && run.stderr.contains(reason),
            "{}",
            run.stderr
        );
        assert!(shop.read(file) == before);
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

fn matrix_shop() -> Option<Workshop> {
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
    Workshop::new()
}

/// A file that the linker made, and how it is tried.
struct Subject<'a> {
    shop: &'a Workshop,
    is_library: bool,
}

impl Subject<'_> {
    fn succeeds(&self, line: &str, file: &str) -> bool {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        Run::of(command.args(words).arg(file).current_dir(&self.shop.dir)).status == 0
    }

    fn runs(&self, file: &str) -> bool {
        let mut command = self
            .shop
            .real(if self.is_library { "client" } else { file });
        if self.is_library {
            command.env("LD_PRELOAD", self.shop.path(file));
        }
        command
            .output()
            .is_ok_and(|output| output.status.success() && output.stdout == b"42\n")
    }

    fn duplicate(&self, from: &str, to: &str) {
        std::fs::copy(self.shop.path(from), self.shop.path(to)).unwrap();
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
                self.shop
                    .doctor(&format!("edit {options} edited"))
                    .expect(0);
            }
            assert!(
                self.shop.read("edited").len() > self.shop.read("original").len(),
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

fn dynamic_address(shop: &Workshop, file: &str) -> u64 {
    let listing = shop.sh(&format!("readelf -lW {file}")).stdout;
    let line = listing
        .lines()
        .find(|line| line.trim_start().starts_with("DYNAMIC"))
        .unwrap();
    u64::from_str_radix(&line.split_whitespace().nth(2).unwrap()[2..], 16).unwrap()
}

/// Whatever works on the linker's own file must work on the edited one.
fn try_matrix(shop: &Workshop, linker: &str, no_spare_entries: &str) {
    let main = "int answer(void); int printf(const char *, ...); int main(void) { printf(\"%d\\n\", answer()); }";
    shop.library("libdefault.so", "int answer(void) { return 0; }", "");
    shop.compile("gcc", "client", main, "libdefault.so -Wl,-rpath,$ORIGIN");
    let mut losses = Vec::new();
    for kind in ["-pie", "-no-pie", "-shared -fPIC"] {
        let subject = Subject {
            shop,
            is_library: kind.starts_with("-shared"),
        };
        let source = format!(
            "{ANSWER} char room[1 << 20]; {}",
            if subject.is_library { "" } else { main }
        );
        shop.compile(
            "gcc",
            "roomy",
            &source,
            &format!("{linker} {kind} -Wl,-rpath,/opt/old"),
        );
        shop.compile(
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
                    shop.sh("llvm-objcopy-19 --strip-sections original");
                }
                losses.extend(
                    subject
                        .losses(&edits)
                        .iter()
                        .map(|loss| format!("{kind}, {sections}, {loss}")),
                );
                assert_eq!(
                    dynamic_address(shop, "edited") != dynamic_address(shop, "original"),
                    file == "tight"
                );
            }
        }
    }
    assert!(losses.is_empty(), "{losses:#?}");
}

#[test]
fn edited_files_from_bfd_stay_usable_by_other_tools() {
    let Some(shop) = matrix_shop() else { return };
    try_matrix(&shop, "-fuse-ld=bfd", NO_SPARE_ENTRIES);
}

#[test]
fn edited_files_from_gold_stay_usable_by_other_tools() {
    let (Some(shop), Some(_)) = (matrix_shop(), tool("ld.gold")) else {
        return;
    };
    try_matrix(&shop, "-fuse-ld=gold", NO_SPARE_ENTRIES);
}

#[test]
fn edited_files_from_lld_stay_usable_by_other_tools() {
    let (Some(shop), Some(lld)) = (matrix_shop(), tool("ld.lld-19")) else {
        return;
    };
    shop.link("linkers/ld.lld", lld);
    try_matrix(&shop, "-fuse-ld=lld -Blinkers", "");
}

#[test]
fn a_payload_after_the_last_segment_stays_at_the_end() {
    let Some(shop) = Workshop::new() else { return };
    shop.compile("gcc", "padded", "int main(void) {}", "");
    shop.patch("padded", elf::Bytes::drop_section_headers);
    let packed = [&shop.read("padded")[..], b"PAYLOAD!"].concat();
    shop.write("packed", &packed);
    let run = shop.doctor("edit -add_rpath /opt/lib packed");
    assert!(
        run.status != 0 && run.stderr.contains("appended"),
        "{}",
        run.stderr
    );
    assert!(shop.read("packed") == packed);
    shop.patch("padded", |file| file.0.extend([0; 100]));
    shop.doctor("edit -add_rpath /opt/lib padded").expect(0);
    shop.start("padded").expect(0);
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
    let (Some(shop), true) = (Workshop::new(), tools.map(tool).iter().all(Option::is_some)) else {
        return;
    };
    let source =
        "static char room[3 << 20]; int main(int count, char **words) { return room[count]++; }";
    for compiler in [
        "clang-19 -target aarch64-linux-gnu -fuse-ld=lld",
        "aarch64-linux-gnu-gcc -no-pie",
    ] {
        shop.compile(compiler, "app", source, "");
        shop.sh("llvm-objcopy-19 --strip-sections app");
        shop.doctor("edit -add_rpath /x app").expect(0);
        shop.sh("qemu-aarch64 -L /usr/aarch64-linux-gnu app");
        shop.sh("llvm-strip-19 app");
        shop.sh("qemu-aarch64 -L /usr/aarch64-linux-gnu app");
    }
}

#[test]
fn symbols_move_with_their_sections() {
    let (Some(shop), Some(_)) = (Workshop::new(), tool("eu-elflint")) else {
        return;
    };
    shop.compile("gcc", "app", "int main(void) {}", NO_SPARE_ENTRIES);
    shop.sh("eu-elflint --gnu-ld app");
    shop.doctor("edit -add_rpath /opt/x app").expect(0);
    shop.sh("eu-elflint --gnu-ld app");
    let symbols = shop.sh("nm app").stdout;
    assert!(
        symbols.contains(&format!(
            "{:016x} d _DYNAMIC",
            dynamic_address(&shop, "app")
        )),
        "{symbols}"
    );
}

#[test]
fn a_relocation_to_a_large_symbol_does_not_look_like_a_text_relocation() {
    let (Some(shop), Some(_)) = (Workshop::new(), tool("eu-elflint")) else {
        return;
    };
    shop.library(
        "libx.so",
        "const char large[1 << 16] = {1}; const char *pointer = large;",
        "",
    );
    shop.sh("eu-elflint --gnu-ld libx.so");
    shop.doctor("edit -add_rpath /opt/x libx.so").expect(0);
    shop.sh("eu-elflint --gnu-ld libx.so");
}

#[test]
fn an_exported_note_is_found_after_it_has_moved() {
    let Some(shop) = Workshop::new() else { return };
    let note = r#"__attribute__((section(".note.mine"), aligned(4))) const int note[] = {4, 4, 1, 'x', 42};"#;
    for has_sections in [true, false] {
        shop.library("libnote.so", note, "-Wl,--build-id=none");
        shop.library(
            "libx.so",
            "extern const int note[]; int answer(void) { return note[4]; }",
            "",
        );
        shop.program("app", "libx.so libnote.so -Wl,-rpath,$ORIGIN");
        if !has_sections {
            shop.patch("libnote.so", elf::Bytes::drop_section_headers);
        }
        shop.doctor("edit -add_rpath /opt/x libnote.so").expect(0);
        shop.start("app").expect(0);
    }
}

#[test]
fn patchelf_and_dyldoc_take_turns_on_a_non_pie_program() {
    let (Some(shop), Some(_)) = (Workshop::new(), tool("patchelf")) else {
        return;
    };
    shop.write("versions.map", "X_1 { global: main; };");
    for flags in ["", "-rdynamic -Wl,--version-script=versions.map"] {
        shop.compile(
            "gcc",
            "app",
            "int main(void) {}",
            &format!("-no-pie {flags}"),
        );
        for (turn, library) in ["libdl.so.2", "libm.so.6"].into_iter().enumerate() {
            shop.doctor(&format!("edit -add_rpath /opt/dyldoc/{turn} app"))
                .expect(0);
            shop.start("app").expect(0);
            let path = format!("/opt/a{}", "/longer/lib".repeat(3 * turn + 1));
            shop.sh(&format!("patchelf --set-rpath {path} app"));
            shop.sh(&format!("patchelf --add-needed {library} app"));
            assert_eq!(run_path(&shop, "app"), path);
            shop.start("app").expect(0);
        }
    }
}

#[test]
fn a_segment_that_held_only_the_dynamic_section_survives_strip() {
    let (Some(shop), Some(lld)) = (matrix_shop(), tool("ld.lld-19")) else {
        return;
    };
    shop.link("linkers/ld.lld", lld);
    shop.library(
        "libx.so",
        "int answer(void) { return 42; }",
        "-fuse-ld=lld -Blinkers",
    );
    shop.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    let before = Run::of(
        Command::new("eu-elflint")
            .arg("--gnu-ld")
            .arg(shop.path("libx.so")),
    )
    .stdout;
    shop.doctor("edit -add_rpath /opt/x libx.so").expect(0);
    assert_eq!(
        Run::of(
            Command::new("eu-elflint")
                .arg("--gnu-ld")
                .arg(shop.path("libx.so"))
        )
        .stdout,
        before
    );
    assert_eq!(shop.sh("strip libx.so").stderr, "");
    shop.start("app").expect(0);
}

#[test]
fn data_right_after_the_program_headers_is_never_overwritten() {
    let Some(shop) = matrix_shop() else { return };
    let script = shop
        .sh("ld --verbose -shared")
        .stdout
        .split("==================================================")
        .nth(1)
        .unwrap()
        .to_owned();
    shop.write(
        "first.ld",
        script.replacen(
            "SIZEOF_HEADERS;",
            "SIZEOF_HEADERS; .first : { *(.first) }",
            1,
        ),
    );
    let source = r#"__attribute__((section(".first"))) const int first[40] = {1, 42};
        int answer(void) { return ((const volatile int *)first)[1]; }"#;
    shop.library("libx.so", source, "-Wl,-T,first.ld,-Bsymbolic");
    shop.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    shop.compile(
        "gcc",
        "program",
        &format!("{source} {}", elf::MAIN),
        "-pie -nostartfiles -Wl,-T,first.ld",
    );
    shop.sh("llvm-objcopy-19 --strip-sections program bare");
    for file in ["libx.so", "program", "bare"] {
        let before = shop.read(file);
        let run = shop.doctor(&format!("edit -add_rpath /opt/lib {file}"));
        assert!(
            run.status != 0 && run.stderr.contains("cannot move"),
            "{file}: {}",
            run.stderr
        );
        assert!(shop.read(file) == before);
    }
    // The headers of a library without sections can move instead.
    shop.sh("llvm-objcopy-19 --strip-sections libx.so");
    shop.doctor("edit -add_rpath /opt/lib libx.so").expect(0);
    shop.start("app").expect(0);
    shop.sh("llvm-strip-19 libx.so");
    shop.start("app").expect(0);
}

/// `DYLDOC_MUTANTS` sets how many damaged files are tried.
#[test]
fn damaged_files_get_an_answer() {
    let Some(shop) = Workshop::new() else { return };
    let source = "int puts(const char *); int answer(void) { return puts(\"\"); }";
    shop.write("versions.map", "X_1 { global: *; };");
    let flags = "-lc -s -Wl,-z,noseparate-code,-z,norelro,--version-script=versions.map,-rpath,$ORIGIN,--hash-style";
    let mut seeds = Vec::new();
    for style in ["gnu", "sysv"] {
        shop.library("libx.so", source, &format!("{flags}={style}"));
        seeds.push(shop.read("libx.so"));
        shop.patch("libx.so", elf::Bytes::drop_section_headers);
        seeds.push(shop.read("libx.so"));
    }
    let mut dice = Dice(1);
    let count = std::env::var("DYLDOC_MUTANTS").map_or(300, |text| text.parse().unwrap());
    for index in 0..count {
        let mut file = elf::Bytes(dice.pick(&seeds));
        for _ in 0..1 + dice.below(4) {
            let at = 4 + dice.below(file.0.len() - 12);
            match dice.below(3) {
                0 => file.set(
                    at - at % 8 + 8 * usize::from(at < 8),
                    dice.pick(&[0, 1, 0x100, 1 << 31, 1 << 61, usize::MAX]),
                ),
                _ => file.0[at] = dice.below(256) as u8,
            }
        }
        file.0.truncate(if dice.one_in(10) {
            dice.below(file.0.len())
        } else {
            usize::MAX
        });
        shop.write(format!("all/lib{index}.so"), file.0);
    }
    let edits = (0..count)
        .step_by(3)
        .map(|index| format!("edit -add_rpath /opt/lib all/lib{index}.so"));
    for line in ["check all".into(), "fix all --dry-run".into()]
        .into_iter()
        .chain(edits)
    {
        let run = shop.doctor(&line);
        assert!(
            (0..=2).contains(&run.status) && !run.stderr.contains("panicked"),
            "{line}: {}",
            run.stderr
        );
    }
}
