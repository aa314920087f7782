//! Edited ELF files must still run, and look sound to binutils. Damaged ones must get a clean answer.
#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

mod common;
#[path = "support/elf.rs"]
mod elf;

use std::path::Path;

use common::{Run, skip, tool};
use elf::{ANSWER, Dice, Workshop, sysroot, trace};

fn long_path(tag: usize) -> String {
    format!("/opt/{tag}{}", "/a-long-way-down".repeat(100))
}

fn complaints(shop: &Workshop, file: &str) -> String {
    shop.sh(&format!("readelf -aW {file}")).stderr
}

fn run_path(shop: &Workshop, file: &str) -> String {
    [shop.dynamic(file, "RUNPATH"), shop.dynamic(file, "RPATH")].concat().concat()
}

fn load_count(shop: &Workshop, file: &str) -> usize {
    shop.sh(&format!("readelf -lW {file}")).stdout.matches(" LOAD ").count()
}

#[test]
fn real_programs_and_libraries_work_with_a_long_run_path() {
    let Some(shop) = Workshop::new() else { return };
    shop.opener("");
    let programs = ["ls", "bash", "grep", "sed", "tar", "find", "gcc", "readelf"];
    let Some(programs) = programs.map(tool).into_iter().collect::<Option<Vec<_>>>() else { return };
    let libraries = ["libm.so.6", "libgcc_s.so.1", "libstdc++.so.6", "libresolv.so.2"];
    let libraries = libraries.map(|name| shop.sh(&format!("gcc -print-file-name={name}")).stdout.trim().into());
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
        shop.doctor(&format!("edit -add_rpath {} {file}", long_path(0))).expect(0);
        assert!(run_path(&shop, file).ends_with(&long_path(0)), "{file}");
        assert_eq!((works(), complaints(&shop, file)), before, "{file}");
    }
}

#[test]
fn every_linkers_output_survives_repeated_edits_and_strip() {
    let (Some(shop), Some(lld), Some(oldest)) = (Workshop::new(), tool("ld.lld-19"), sysroot("2.17")) else { return };
    shop.link("linkers/ld.lld", lld);
    let linkers = ["", "-Wl,-z,noseparate-code,--hash-style=sysv,--build-id=none", "-fuse-ld=lld -Blinkers"];
    for (linker, kind) in linkers.iter().flat_map(|linker| [(linker, "-pie"), (linker, "-no-pie")]) {
        for has_sections in [true, false] {
            shop.library("lib/libx.so", &format!("{ANSWER} char room[1 << 20];"), linker);
            shop.program("app", &format!("{linker} {kind} lib/libx.so"));
            let files = ["app", "lib/libx.so"];
            if !has_sections {
                files.iter().for_each(|file| shop.patch(file, elf::Bytes::drop_section_headers));
            }
            let loads = files.map(|file| load_count(&shop, file));
            for file in files {
                for path in [long_path(0), long_path(1), "$ORIGIN/lib".into()] {
                    shop.doctor(&format!("edit -add_rpath {path} {file}")).expect(0);
                }
                assert_eq!(run_path(&shop, file), format!("{}:{}:$ORIGIN/lib", long_path(0), long_path(1)));
                assert_eq!(complaints(&shop, file), "", "{linker} {kind} {file}");
            }
            assert_eq!(files.map(|file| load_count(&shop, file)), loads.map(|count| count + 1));
            shop.start("app").expect(0);
            shop.start_on(&oldest, "app").expect(0);
            if has_sections {
                assert_eq!(shop.sh("strip app lib/libx.so").stderr, "", "{linker} {kind}");
                shop.start("app").expect(0);
            }
        }
    }
}

#[test]
fn section_headers_right_after_the_program_headers_make_way() {
    let Some(shop) = Workshop::new() else { return };
    // A large build ID reserves the room that Go's linker gives to the section headers.
    shop.library("libx.so", ANSWER, &format!("-Wl,--build-id=0x{}", "00".repeat(2048)));
    shop.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    shop.patch("libx.so", |file| {
        let (table, len, end) = (file.get(40, 8), 64 * file.get(60, 2), 64 + 56 * file.get(56, 2));
        let sections = (table..table + len).step_by(64).filter(|&at| file.get(at + 4, 4) == 7).map(|at| at..at + 64);
        let segments = (64..end).step_by(56).filter(|&at| file.get(at, 4) == 4).map(|at| at..at + 56);
        sections.chain(segments).collect::<Vec<_>>().into_iter().for_each(|note| file.0[note].fill(0));
        file.0.copy_within(table..table + len, end);
        file.0.truncate(table);
        file.set(40, end);
    });
    let before = (complaints(&shop, "libx.so"), load_count(&shop, "libx.so") + 1);
    shop.doctor(&format!("edit -add_rpath {} libx.so", long_path(0))).expect(0);
    assert_eq!((complaints(&shop, "libx.so"), load_count(&shop, "libx.so")), before);
    assert!(shop.sh("readelf -lW libx.so").stdout.contains("GNU_RELRO"));
    shop.start("app").expect(0);
}

#[test]
fn a_run_path_keeps_its_kind() {
    let Some(shop) = Workshop::new() else { return };
    for (tags, kept, other) in [("disable", "RPATH", "RUNPATH"), ("enable", "RUNPATH", "RPATH")] {
        shop.library("libx.so", ANSWER, &format!("-Wl,--{tags}-new-dtags,-rpath,/a:/b:/c"));
        shop.doctor("edit -rpath /a /longer -delete_rpath /b -add_rpath /d libx.so").expect(0);
        assert_eq!(shop.dynamic("libx.so", kept), ["/longer:/c:/d"]);
        assert!(shop.dynamic("libx.so", other).is_empty());
        shop.doctor("edit -delete_rpath /longer -delete_rpath /c -delete_rpath /d libx.so").expect(0);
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
    shop.doctor("edit -add_rpath /elsewhere lib/libx.so").expect(0);
    shop.start("app").expect(0);
}

#[test]
fn a_renamed_dependency_takes_its_version_need_along() {
    let Some(shop) = Workshop::new() else { return };
    shop.versioned_library("libx.so", ANSWER, "X_1 { global: *; };");
    shop.program("app", "libx.so -Wl,-rpath,$ORIGIN");
    shop.sh("mv libx.so libx-renamed.so");
    shop.doctor("edit -id libx-renamed.so libx-renamed.so").expect(0);
    shop.doctor("edit -change libx.so libc.so.6 -change libc.so.6 libx.so app -o swapped").expect(0);
    assert_eq!(shop.dynamic("swapped", "NEEDED"), ["libc.so.6", "libx.so"]);
    shop.doctor("edit -change libx.so libx-renamed.so app").expect(0);
    assert_eq!(shop.dynamic("libx-renamed.so", "SONAME"), ["libx-renamed.so"]);
    assert_eq!(trace(&mut shop.real("app")).unwrap()[0], shop.path("libx-renamed.so"));
    shop.start("app").expect(0);
}

#[test]
fn narrow_and_big_endian_files_are_read_and_edited() {
    let (Some(shop), Some(_)) = (Workshop::new(), tool("aarch64-linux-gnu-gcc")) else { return };
    for compiler in ["gcc -m32", "aarch64-linux-gnu-gcc -mbig-endian"] {
        shop.write("versions.map", "X_1 { global: *; };");
        let build =
            |output, source, flags| shop.compile(compiler, output, source, &format!("-shared -fPIC -nostdlib {flags}"));
        let dependency = "-Wl,-soname,libx.so,--version-script=versions.map";
        build("lib/libx.so", ANSWER, dependency);
        build("liby.so", "int answer(void); int f(void) { return answer(); }", "lib/libx.so");
        shop.doctor("why liby.so").expect(1);
        shop.doctor("fix liby.so").expect(0);
        assert_eq!((run_path(&shop, "liby.so"), complaints(&shop, "liby.so")), ("$ORIGIN/lib".into(), String::new()));
        build("lib/libx.so", "int other;", dependency);
        assert_eq!(elf::only(&shop.doctor("why liby.so"), "error", "symbol-not-found")["symbol"], "answer");
    }
}

#[test]
fn a_file_that_an_edit_could_break_is_left_alone() {
    let Some(shop) = Workshop::new() else { return };
    shop.compile("gcc", "static", "int main(void) {}", "-static-pie");
    shop.compile("gcc", "packed", "int main(void) {}", "");
    shop.patch("packed", |file| file.0.extend(b"an archive that the program finds from the end"));
    shop.write("loader", std::fs::read(Path::new("/lib64/ld-linux-x86-64.so.2")).unwrap());
    for (file, reason) in [("static", "statically linked"), ("packed", "appended"), ("loader", "the loader itself")] {
        let before = shop.read(file);
        let run = shop.doctor(&format!("edit -add_rpath /opt/lib {file}"));
        assert!(run.status != 0 && run.stderr.contains(reason), "{}", run.stderr);
        assert!(shop.read(file) == before);
    }
}

/// `DYLDOC_MUTANTS` sets how many damaged files are tried.
#[test]
fn damaged_files_get_an_answer() {
    let Some(shop) = Workshop::new() else { return };
    let source = "int puts(const char *); int answer(void) { return puts(\"\"); }";
    shop.write("versions.map", "X_1 { global: *; };");
    let flags = "-lc -s -Wl,-z,noseparate-code,-z,norelro,--version-script=versions.map,-rpath,$ORIGIN,--hash-style";
    let seeds = ["gnu", "sysv"]
        .map(|style| (shop.library("libx.so", source, &format!("{flags}={style}")), shop.read("libx.so")).1);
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
        file.0.truncate(if dice.one_in(10) { dice.below(file.0.len()) } else { usize::MAX });
        shop.write(format!("all/lib{index}.so"), file.0);
    }
    let edits = (0..count).step_by(3).map(|index| format!("edit -add_rpath /opt/lib all/lib{index}.so"));
    for line in ["check all".into(), "fix all --dry-run".into()].into_iter().chain(edits) {
        let run = shop.doctor(&line);
        assert!((0..=2).contains(&run.status) && !run.stderr.contains("panicked"), "{line}: {}", run.stderr);
    }
}
