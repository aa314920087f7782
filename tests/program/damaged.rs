//! Damaged files, and files that are small but spell out a great deal. `docs/reference.md` has the
//! limits.

use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::macho::{Arch, Binding, Macho, Signing};
use crate::support::macho_reader::{assert_validly_signed, big, little, slices};
use crate::support::{Sandbox, edit};

const LC_SYMTAB: u32 = 0x2;
const LC_DYLD_CHAINED_FIXUPS: u32 = 0x8000_0034;

fn put(file: &mut [u8], at: usize, bytes: &[u8]) {
    file[at..at + bytes.len()].copy_from_slice(bytes);
}

/// A word of the first load command of its kind.
fn field(file: &[u8], kind: u32, at: usize) -> usize {
    little(
        slices(file)[0]
            .commands()
            .into_iter()
            .find(|command| little(command, 0) == kind)
            .unwrap(),
        at,
    ) as usize
}

/// The command, given `file` as its last word, ends with `status`, says `words` and leaves the file
/// as it is.
#[track_caller]
fn assert_refused(file: &[u8], command: &str, status: i32, words: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("file", file);
    let run = sandbox
        .run(command.split(' ').chain(["file"]))
        .expect(status);
    assert!(
        run.stdout.contains(words) || run.stderr.contains(words),
        "{}{}",
        run.stdout,
        run.stderr
    );
    assert!(sandbox.read("file") == file);
}

#[test]
fn many_imports_cannot_share_one_long_name() {
    for binding in [Binding::Chained, Binding::SymbolTable] {
        let library = Macho::dylib("liba.dylib")
            .binding(binding)
            .imports(&"_".repeat(50_000), "flat");
        let mut file = (1..500)
            .fold(library, |library, n| {
                library.imports(&format!("_{n}"), "flat")
            })
            .bytes();
        let sandbox = Sandbox::new();
        sandbox.write("sound", &file);
        sandbox.run(["show", "--symbols", "sound"]).expect(0);

        let long = file
            .windows(100)
            .position(|window| window == [b'_'; 100])
            .unwrap();
        let (table, size, name) = if binding == Binding::Chained {
            let fixups = field(&file, LC_DYLD_CHAINED_FIXUPS, 8);
            let [imports, names] = [8, 12].map(|at| fixups + little(&file, fixups + at) as usize);
            (imports, 4, (long - names) << 9)
        } else {
            (
                field(&file, LC_SYMTAB, 8),
                16,
                long - field(&file, LC_SYMTAB, 16),
            )
        };
        (0..500).for_each(|index| {
            put(
                &mut file,
                table + index * size,
                &(name as u32).to_le_bytes(),
            )
        });
        assert_refused(
            &file,
            "show --symbols",
            2,
            "64 times the size of their tables",
        );
    }
}

#[test]
fn one_slice_is_not_read_many_times() {
    let slice = Macho::dylib("liba.dylib").bytes();
    let entries =
        (0..44).flat_map(|subtype| [0x0100_000c, subtype, 0x4000, slice.len() as u32, 14]);
    let mut file: Vec<u8> = [0xcafe_babe, 44]
        .into_iter()
        .chain(entries)
        .flat_map(u32::to_be_bytes)
        .collect();
    file.resize(0x4000, 0);
    file.extend(slice);
    assert_refused(&file, "show", 2, "overlapping slices");
}

#[test]
fn a_signature_whose_parts_overlap_is_damaged_and_can_be_replaced() {
    let sound = Macho::executable().signed(Signing::by_team("TEAM")).bytes();
    let (start, directory) = (
        slices(&sound)[0].signature().unwrap().start,
        slices(&sound)[0].places()[&0].start,
    );
    let hashes = big(&sound, directory + 16);
    let changes = [
        (
            "two slots share a blob",
            start + 24,
            big(&sound, start + 16),
        ),
        ("a slot is there twice", start + 28, big(&sound, start + 20)),
        (
            "the hashes lie on the directory's fields",
            directory + 16,
            8,
        ),
        ("the identifier lies on the hashes", directory + 20, hashes),
        ("the team lies on the hashes", directory + 48, hashes),
    ];
    for (what, at, value) in changes {
        let (sandbox, mut file) = (Sandbox::new(), sound.clone());
        put(&mut file, at, &value.to_be_bytes());
        let path = sandbox.write("file", file);
        assert!(
            sandbox
                .run(["why", "file"])
                .expect(1)
                .stdout
                .contains("overlap"),
            "{what}"
        );
        edit(&sandbox, "--resign file").expect(0);
        assert_validly_signed(&path);
    }
}

#[test]
fn a_new_signature_needs_one_linkedit_after_the_commands() {
    let sound = Macho::dylib("liba.dylib")
        .arch(Arch::Arm64)
        .unsigned()
        .bytes();
    let segment = |name: &[u8]| {
        sound
            .windows(name.len())
            .position(|window| window == name)
            .unwrap()
    };
    let mut twice = sound.clone();
    put(&mut twice, segment(b"__DATA"), b"__LINKEDIT\0\0\0\0\0\0");
    assert_refused(
        &twice,
        "edit --resign",
        1,
        "__LINKEDIT is not its last segment",
    );

    // The header, then __TEXT and __LINKEDIT with nothing in them.
    let mut empty: Vec<u8> = [0xfeed_facf_u32, 0x0100_000c, 0, 8, 2, 144, 0, 0]
        .map(u32::to_le_bytes)
        .concat();
    empty.resize(4096, 0);
    put(&mut empty, 32, b"\x19\0\0\0\x48\0\0\0__TEXT");
    put(&mut empty, 104, b"\x19\0\0\0\x48\0\0\0__LINKEDIT");
    put(&mut empty, 104 + 48, &4096_u64.to_le_bytes());
    assert_refused(
        &empty,
        "edit --resign",
        1,
        "__LINKEDIT overlaps its load commands",
    );
}

fn zip(fill: impl FnOnce(&mut ZipWriter<Cursor<Vec<u8>>>, SimpleFileOptions)) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    fill(
        &mut zip,
        SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
    );
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_few_long_names_in_a_zip_cannot_imply_gigabytes_of_dirs() {
    let file = zip(|zip, options| {
        for index in 0..24 {
            zip.start_file(
                format!("{index}{}/{}file", "x".repeat(60_000), "d/".repeat(250)),
                options,
            )
            .unwrap();
            zip.write_all(b"text").unwrap();
        }
    });
    assert_refused(&file, "check", 2, "its paths total over 256 MiB");
}

#[test]
fn links_in_a_zip_are_not_followed_without_end() {
    let file = zip(|zip, options| {
        zip.add_symlink(
            "loop",
            format!("{}/{}../loop", "x".repeat(3000), "./".repeat(500)),
            options,
        )
        .unwrap();
        (0..10).for_each(|index| {
            zip.add_symlink(format!("link{index}"), "loop", options)
                .unwrap()
        });
    });
    assert_refused(
        &file,
        "check",
        2,
        "the paths visited while following its links total over 256 MiB",
    );
}

/// An x86-64 library of one segment: headers, the dynamic section at 176, and `tables` at
/// [`TABLES`].
fn elf(dynamic: &[(u64, u64)], tables: &[u8]) -> Vec<u8> {
    let len = TABLES + tables.len() as u64;
    let header = [
        0x0001_0102_464c_457f,
        0,
        0x1_003e_0003,
        0,
        64,
        0,
        0x0038_0040 << 32,
        2,
    ];
    let segments = [
        [6 << 32 | 1, 0, 0, 0, len, len, 4096],
        [6 << 32 | 2, 176, 176, 176, 160, 160, 8],
    ];
    let words = header
        .into_iter()
        .chain(segments.concat())
        .chain(dynamic.iter().flat_map(|&entry| <[u64; 2]>::from(entry)));
    let mut file: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
    file.resize(TABLES as usize, 0);
    file.extend(tables);
    file
}

const TABLES: u64 = 512;
const PT_GNU_STACK: u64 = 0x6474_e551;
const DT_NEEDED: u64 = 1;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_SONAME: u64 = 14;
const DT_RUNPATH: u64 = 29;

#[test]
fn many_elf_exports_cannot_share_one_long_name() {
    let hash = [&[1_u32, 500][..], &[0; 502]]
        .concat()
        .into_iter()
        .flat_map(u32::to_le_bytes)
        .collect::<Vec<_>>();
    // A global function in section 1, with the table's first string for a name.
    let symbols = [0x0001_0012_u64 << 32, 1, 0]
        .map(u64::to_le_bytes)
        .concat()
        .repeat(500);
    let (symbols_at, strings_at) = (
        TABLES + hash.len() as u64,
        TABLES + (hash.len() + symbols.len()) as u64,
    );
    let dynamic = [
        (DT_HASH, TABLES),
        (DT_SYMTAB, symbols_at),
        (DT_STRTAB, strings_at),
    ];
    let file = elf(&dynamic, &[hash, symbols, vec![b'x'; 50_000]].concat());
    assert_refused(
        &file,
        "show --symbols",
        2,
        "64 times the size of their tables",
    );
}

#[test]
fn a_run_path_has_a_limit_on_its_entries() {
    let file = elf(
        &[(DT_STRTAB, TABLES), (DT_RUNPATH, 0)],
        (":".repeat(1 << 17) + "\0").as_bytes(),
    );
    assert_refused(
        &file,
        "show",
        2,
        "its RUNPATH or RPATH has over 131072 entries",
    );
}

#[test]
fn a_long_name_is_not_tried_in_every_dir() {
    let (name, dirs) = (
        "x".repeat(1 << 20),
        (0..5000).map(|number| format!("/{number}")),
    );
    let macho = dirs.clone().fold(
        Macho::bundle().needs(format!("@rpath/{name}")),
        Macho::rpath,
    );
    assert_refused(&macho.bytes(), "why", 2, "search for its libraries exceeds");
    let strings = format!("{name}\0{}\0", dirs.collect::<Vec<_>>().join(":"));
    let file = elf(
        &[
            (DT_STRTAB, TABLES),
            (DT_NEEDED, 0),
            (DT_RUNPATH, name.len() as u64 + 1),
        ],
        strings.as_bytes(),
    );
    assert_refused(&file, "why", 2, "search for its libraries exceeds");
}

#[test]
fn an_elf_edit_that_would_not_read_back_is_refused() {
    // The string table starts at the dynamic section, and the name is the bytes of the second
    // entry's tag.
    let file = elf(&[(DT_STRTAB, 176), (DT_SONAME, 16)], b"/lib\0");
    assert_refused(
        &file,
        "edit -add_rpath /lib",
        1,
        "its dynamic linking tables overlap",
    );
}

#[test]
fn an_elf_edit_that_would_spoil_the_header_is_refused() {
    let mut file = elf(&[(DT_STRTAB, TABLES)], b"\0");
    // The program headers start at byte 8, so the first of three is a part of the ELF header. It
    // asks for a stack that can be executed.
    put(&mut file, 32, &[8]);
    put(&mut file, 56, &[3]);
    put(&mut file, 8, &(7 << 32 | PT_GNU_STACK).to_le_bytes());
    assert_refused(
        &file,
        "fix --clear-execstack --glibc 2.41",
        1,
        "its dynamic linking tables overlap",
    );
}

#[cfg(target_os = "linux")]
mod linux {
    use std::process::Command;

    use super::*;
    use crate::support::{Run, dyldoc_path, installed, project, tool, wrapped};

    #[test]
    fn a_machine_with_many_cores_fits_in_a_limited_address_space() {
        let sandbox = Sandbox::new();
        sandbox.write("liba.dylib", Macho::dylib("liba.dylib").bytes());
        let mut command = wrapped(
            &sandbox,
            "/bin/sh",
            &["-c", "ulimit -v 2097152 && exec \"$@\"", "sh"],
        );
        Run::of(
            command
                .args(["check", "."])
                .env("RAYON_NUM_THREADS", "2000"),
        )
        .expect(0);
    }

    #[test]
    fn a_limit_that_the_allocator_nearly_fills_leaves_room_to_work() {
        let sandbox = Sandbox::new();
        sandbox.write("liba.dylib", Macho::dylib("liba.dylib").bytes());
        let fails_at = |mebibytes: &u32| {
            let line = format!("ulimit -v {} && exec \"$@\"", mebibytes << 10);
            Run::of(wrapped(&sandbox, "/bin/sh", &["-c", &line, "sh"]).args(["check", "."])).status
                != 0
        };
        let failures: Vec<u32> = (1024..1200).filter(fails_at).collect();
        // mimalloc itself fails, before `main`, where its GiB fits with under 256 KiB to spare. The
        // program's size decides whether a whole MiB falls there. A thread's stack would take two.
        assert!(failures.len() <= 1, "{failures:?}");
    }

    #[test]
    fn damaged_copies_of_real_files_end_with_a_status() {
        let Some(python) = tool("python3") else {
            return;
        };
        let mut command = Command::new(python);
        command.arg(project("scripts/damage-corpus.py")).args([
            "--count",
            "60",
            "--seconds",
            "300",
        ]);
        command.arg(dyldoc_path()).arg(project("fixtures-macho"));
        command.args(
            ["corpus/unpacked/pillow", "corpus/wheels", "glibc-2.34"]
                .into_iter()
                .filter_map(installed),
        );
        assert!(
            Run::of(&mut command)
                .expect(0)
                .stdout
                .contains("60 copies, 0 faults")
        );
    }
}
