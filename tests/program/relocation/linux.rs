//! The real loader says which build of a library a program gets, before a write and after a move.

mod run_time;

use std::fs;

use super::WRITES;
use crate::support::elf::ElfSandbox;
use crate::support::{Run, assert_says, skip, snapshot};

/// Its status is what its library answers.
const ASKER: &str = "int answer(void); int main(void) { return answer(); }";

fn answering(number: u8) -> String {
    format!("int answer(void) {{ return {number}; }}")
}

fn rpath(sandbox: &ElfSandbox, dir: &str) -> String {
    format!("-Wl,-rpath,{}", sandbox.path(dir).display())
}

/// Moves `t`, takes `ext` away, and returns the status of the program.
fn after_move(sandbox: &ElfSandbox, program: &str) -> i32 {
    let _ = fs::rename(sandbox.path("t"), sandbox.path("moved"));
    let _ = fs::remove_dir_all(sandbox.path("ext"));
    sandbox.start(&format!("moved/{program}")).status
}

#[test]
fn an_older_file_with_the_same_soname_is_not_taken() {
    for (command, dir) in WRITES
        .into_iter()
        .flat_map(|command| ["t/lib", "ext"].map(|dir| (command, dir)))
    {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        for version in [1, 2] {
            sandbox.library(
                &format!("t/lib/libv.so.1.{version}"),
                &answering(version),
                "-Wl,-soname,libv.so.1",
            );
        }
        sandbox.link("t/lib/libv.so.1", "libv.so.1.2");
        sandbox.copy(sandbox.path("t/lib/libv.so.1.2"), "ext/libv.so.1");
        sandbox.compile(
            "gcc",
            "t/bin/p",
            ASKER,
            &format!("t/lib/libv.so.1 {}", rpath(&sandbox, dir)),
        );
        let libraries = snapshot(&sandbox.path("t/lib"));
        sandbox.run_json(&format!("{command} t")).expect(0);
        assert!(
            snapshot(&sandbox.path("t/lib")) == libraries,
            "{command} {dir}"
        );
        assert_eq!(after_move(&sandbox, "bin/p"), 2, "{command} {dir}");
    }
}

#[test]
fn another_build_in_the_tree_is_taken_only_without_copying_and_is_named() {
    for (command, answer) in [("fix --portable", 1), ("bundle", 2)] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("t/lib/libv.so", &answering(1), "");
        sandbox.library("ext/libv.so", &answering(2), "");
        sandbox.compile(
            "gcc",
            "t/bin/p",
            ASKER,
            &format!("ext/libv.so {}", rpath(&sandbox, "ext")),
        );
        sandbox.compile(
            "gcc",
            "t/bin/own",
            ASKER,
            "t/lib/libv.so -Wl,-rpath,$ORIGIN/../lib",
        );
        let notes =
            sandbox.run_json(&format!("{command} t")).expect(0).json()["plan"]["notes"].to_string();
        assert_eq!(
            notes.contains("ext/libv.so") && notes.contains("t/lib/libv.so"),
            answer == 1,
            "{notes}"
        );
        assert_eq!(
            [
                after_move(&sandbox, "bin/p"),
                after_move(&sandbox, "bin/own")
            ],
            [answer, 1]
        );
    }
}

#[test]
fn a_private_build_of_a_system_library_is_shipped() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let source = "const char *zlibVersion(void) { return \"*\"; }";
    sandbox.library("ext/libz.so.1", source, "");
    let main = "const char *zlibVersion(void); int main(void) { return *zlibVersion(); }";
    sandbox.compile(
        "gcc",
        "t/bin/p",
        main,
        &format!("ext/libz.so.1 {}", rpath(&sandbox, "ext")),
    );
    let before = snapshot(&sandbox.dir);
    sandbox.run_json("fix --portable t").expect(1);
    assert!(snapshot(&sandbox.dir) == before);
    sandbox.run_json("bundle t").expect(0);
    assert_eq!(after_move(&sandbox, "bin/p"), i32::from(b'*'));
}

#[test]
fn an_unused_library_beside_the_copies_stays_unused() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let abort = "void _exit(int); __attribute__((constructor)) void stale(void) { _exit(13); }";
    sandbox.library("t/lib/libgcc_s.so.1", abort, "");
    sandbox.library("ext/libv.so", &answering(2), "");
    sandbox.compile(
        "gcc",
        "t/bin/p",
        ASKER,
        &format!("ext/libv.so -lgcc_s {}", rpath(&sandbox, "ext")),
    );
    sandbox.run_json("bundle t").expect(0);
    assert_eq!(after_move(&sandbox, "bin/p"), 2);
}

#[test]
fn a_variable_does_not_displace_the_trees_own_library() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("t/lib/libv.so", &answering(1), "");
    sandbox.library("ext/libv.so", &answering(2), "");
    sandbox.compile(
        "gcc",
        "t/bin/p",
        ASKER,
        "t/lib/libv.so -Wl,-rpath,$ORIGIN/../lib",
    );
    let before = snapshot(&sandbox.dir);
    for command in WRITES {
        sandbox
            .run_json(&format!("{command} t --env LD_LIBRARY_PATH=ext"))
            .expect(0);
        assert!(snapshot(&sandbox.dir) == before);
    }
}

#[test]
fn the_build_for_every_processor_is_copied() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("ext/libv.so", &answering(1), "");
    sandbox.library("ext/glibc-hwcaps/x86-64-v2/libv.so", &answering(2), "");
    sandbox.compile(
        "gcc",
        "t/bin/p",
        ASKER,
        &format!("ext/libv.so {}", rpath(&sandbox, "ext")),
    );
    if sandbox.start("t/bin/p").status != 2 {
        return skip("a loader that searches glibc-hwcaps").unwrap_or(());
    }
    fs::rename(sandbox.path("ext/libv.so"), sandbox.path("aside")).unwrap();
    sandbox.run_json("bundle t").expect(1);
    fs::rename(sandbox.path("aside"), sandbox.path("ext/libv.so")).unwrap();
    assert_says(
        &sandbox.run_json("bundle t").expect(0).stdout,
        &["glibc-hwcaps/x86-64-v2/libv.so"],
    );
    assert_eq!(after_move(&sandbox, "bin/p"), 1);
}

#[test]
fn a_new_segment_has_the_alignment_of_the_others() {
    for align in ["0x4000", "0x200000"] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library(
            "libv.so",
            &answering(5),
            &format!("-Wl,-z,max-page-size={align}"),
        );
        sandbox.compile("gcc", "p", ASKER, "libv.so -Wl,-rpath,$ORIGIN");
        let alignments = || -> Vec<String> {
            let listing = sandbox.run_tool("readelf -lW libv.so").stdout;
            let loads = listing
                .lines()
                .filter(|line| line.trim_start().starts_with("LOAD"));
            loads
                .map(|line| line.rsplit(' ').next().unwrap().to_owned())
                .collect()
        };
        let count = alignments().len();
        sandbox
            .run([
                "edit",
                "-add_rpath",
                "$ORIGIN/a/name/that/does/not/fit",
                "libv.so",
            ])
            .expect(0);
        assert_eq!(alignments(), vec![align; count + 1]);
        Run::of(&mut sandbox.real("p")).expect(5);
    }
}

#[test]
fn no_command_is_printed_that_would_break_another_program() {
    for is_needed in [false, true] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("t/first/libv.so", "int other(void) { return 3; }", "");
        sandbox.library("t/second/libv.so", &answering(4), "");
        sandbox.compile(
            "gcc",
            "t/bin/p",
            ASKER,
            "t/second/libv.so -Wl,-z,now,-rpath,$ORIGIN/../first:$ORIGIN/../second",
        );
        if is_needed {
            let main = "int other(void); int main(void) { return other(); }";
            sandbox.compile(
                "gcc",
                "t/bin/q",
                main,
                "t/first/libv.so -Wl,-rpath,$ORIGIN/../first",
            );
        }
        for line in ["why t/bin/p", "check t"] {
            let printed = sandbox.run(line.split(' ')).expect(1).stdout;
            assert_eq!(printed.contains("mv -n"), !is_needed, "{printed}");
        }
    }
}

/// Answers what the library that it is told to open does, or 99.
#[test]
fn a_link_to_a_program_that_finds_its_own_files_gives_way_to_no_copy() {
    let reader = r#"#include <stdio.h>
        #include <string.h>
        #include <unistd.h>
        int main(void) {
            char path[4096] = "";
            readlink("/proc/self/exe", path, 4000);
            strcpy(strrchr(path, '/'), "/../share/data");
            return fopen(path, "r") ? 0 : 1;
        }"#;
    for (source, link, text, status) in [
        (reader, "t/bin/p", "../../ext/bin/p", 1),
        (reader, "t/bin", "../ext/bin", 1),
        (reader, "t/whole", "../ext", 0),
        (
            "int main(void) { return 0; }",
            "t/bin/p",
            "../../ext/bin/p",
            0,
        ),
    ] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.compile("gcc", "ext/bin/p", source, "");
        sandbox.copy(sandbox.path("ext/bin/p"), "t/other");
        sandbox.write("ext/share/data", "");
        sandbox.link(link, text);
        let run = sandbox.run(["bundle", "t"]).expect(status);
        assert_eq!(sandbox.path(link).is_symlink(), status == 1, "{link}");
        if status == 1 {
            assert_says(&run.stdout, &["would not find its files in"]);
        }
        let program = if link == "t/whole" {
            "t/whole/bin/p"
        } else {
            "t/bin/p"
        };
        sandbox.start(program).expect(0);
    }
}

#[test]
fn a_program_that_does_not_start_gets_the_libraries_that_it_was_meant_for() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let source = "int answer(void); int zlibVersion(void); int main(void) { return answer() + zlibVersion(); }";
    sandbox.library(
        "ext/libz.so.1",
        "int zlibVersion(void) { return 4; }",
        "-Wl,-soname,libz.so.1",
    );
    let flags = "-Wl,--no-as-needed ext/libz.so.1 -Wl,-rpath,$ORIGIN";
    sandbox.library("ext/libv.so", &answering(3), flags);
    sandbox.compile("gcc", "t/bin/p", source, "ext/libz.so.1 -Lext -lv");
    // This one may start on the system's libz.
    let other = "int zlibVersion(void); int main(void) { return zlibVersion(); }";
    sandbox.compile(
        "gcc",
        "t/bin/a",
        other,
        "ext/libz.so.1 -Wl,-rpath,$ORIGIN/../lib",
    );
    sandbox.copy(sandbox.path("t/bin/p"), "staged/bin/p");
    sandbox.copy(sandbox.path("ext"), "staged/usr/lib");
    sandbox.copy(sandbox.path("t/bin/p"), "fixed/p");
    let run = sandbox.run_json("fix --search ext fixed/p").expect(0);
    assert_says(&run.json()["plan"]["notes"].to_string(), &["ext/libz.so.1"]);
    sandbox.start("fixed/p").expect(7);
    sandbox.run_json("bundle --search ext t").expect(0);
    assert_eq!(after_move(&sandbox, "bin/p"), 7);
    assert_eq!(after_move(&sandbox, "bin/a"), 4);
    sandbox.run_json("bundle staged").expect(0);
    sandbox.start("staged/bin/p").expect(7);
}

#[test]
fn a_setuid_program_is_refused_with_the_reason() {
    use std::os::unix::fs::PermissionsExt;

    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("ext/libv.so", &answering(3), "");
    sandbox.compile(
        "gcc",
        "t/bin/p",
        ASKER,
        &format!("-Lext -lv {}", rpath(&sandbox, "ext")),
    );
    fs::set_permissions(sandbox.path("t/bin/p"), fs::Permissions::from_mode(0o4755)).unwrap();
    let before = snapshot(&sandbox.path("t"));
    assert_says(
        &sandbox.run(["bundle", "t"]).expect(1).stdout,
        &["is setuid"],
    );
    assert!(snapshot(&sandbox.path("t")) == before);
}

#[test]
fn a_staged_setuid_program_keeps_the_rpath_of_its_installed_place() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("t/opt/kiln/lib/libv.so", &answering(3), "");
    let flags = "-Lt/opt/kiln/lib -lv -Wl,-rpath,/opt/kiln/lib";
    sandbox.compile("gcc", "t/opt/kiln/bin/p", ASKER, flags);
    sandbox.run_tool("chmod 4755 t/opt/kiln/bin/p");
    let before = sandbox.read("t/opt/kiln/bin/p");
    let run = sandbox.run(["fix", "--portable", "t"]).expect(1);
    assert_says(&run.stdout, &["is setuid"]);
    assert!(sandbox.read("t/opt/kiln/bin/p") == before);
}

#[test]
fn the_trees_own_library_is_shipped_although_its_link_is_lost_and_the_system_has_one() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    // Debian's zlib has this function too.
    let own = r#"char *zlibVersion(void) { return "own"; }"#;
    sandbox.library("t/lib/libz.so.1", own, "");
    let source = "char *zlibVersion(void); int main(void) { return *zlibVersion() != 'o'; }";
    sandbox.compile(
        "gcc",
        "t/bin/p",
        source,
        "t/lib/libz.so.1 -Wl,-rpath,$ORIGIN/../lib",
    );
    sandbox.run_tool("mv t/lib/libz.so.1 t/lib/libz.so.1.9");
    sandbox.start("t/bin/p").expect(1);
    sandbox.run_json("bundle t").expect(0);
    sandbox.start("t/bin/p").expect(0);
}

#[test]
fn bytecode_in_an_elf_container_is_no_binary() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "t/bin/p", "int main(void) { return 0; }", "");
    sandbox.library("ext/libv.so", &answering(3), "");
    sandbox.library("t/module.go", ASKER, "-Lext -lv");
    let mut bytes = fs::read(sandbox.path("t/module.go")).unwrap();
    // e_machine becomes EM_NONE.
    bytes[18..20].fill(0);
    fs::write(sandbox.path("t/module.go"), bytes).unwrap();
    for command in ["check --portable", "bundle"] {
        sandbox.run_json(&format!("{command} t")).expect(0);
    }
}

#[test]
fn the_libraries_below_another_build_are_named_too() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    for (dir, number) in [("t/lib", 1), ("ext", 2)] {
        let below = format!("{dir}/libbelow.so.{number}");
        sandbox.library(&below, &answering(number), "");
        let flags = format!("-Wl,--no-as-needed,-rpath,$ORIGIN {below}");
        sandbox.library(&format!("{dir}/libv.so"), &answering(number), &flags);
    }
    let flags = format!("ext/libv.so {}", rpath(&sandbox, "ext"));
    sandbox.compile("gcc", "t/bin/p", ASKER, &flags);
    sandbox.compile("gcc", "t/bin/second", ASKER, &flags);
    let run = sandbox.run_json("fix --portable t").expect(0);
    assert_says(
        &run.json()["plan"]["notes"].to_string(),
        &[
            "ext/libv.so",
            "ext/libbelow.so.2",
            "t/lib/libbelow.so.1",
            "second",
        ],
    );
}

#[test]
fn a_program_that_lacks_only_a_symbol_gets_the_library_that_it_was_meant_for() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("ext/libz.so.1", &answering(4), "-Wl,-soname,libz.so.1");
    sandbox.compile("gcc", "t/bin/p", ASKER, "ext/libz.so.1 -Wl,-z,now");
    sandbox.start("t/bin/p").expect(127);
    sandbox.run_json("bundle --search ext t").expect(0);
    assert_eq!(after_move(&sandbox, "bin/p"), 4);
}

#[test]
fn the_way_to_a_library_that_is_not_installed_yet_is_kept() {
    for (requirement, status) in [("clay", 0), ("numpy", 1)] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("later/libclay.so", &answering(3), "");
        let flags = "-Llater -lclay -Wl,-rpath,$ORIGIN/../../clay";
        sandbox.compile("gcc", "t/kiln/p", ASKER, flags);
        let metadata = format!("Name: kiln\nRequires-Dist: {requirement}\n");
        sandbox.write("t/kiln-1.dist-info/METADATA", metadata);
        let library = fs::read(sandbox.path("later/libclay.so")).unwrap();
        fs::remove_dir_all(sandbox.path("later")).unwrap();
        let run = sandbox.run(["fix", "--portable", "t"]).expect(status);
        assert_says(&run.stdout, &["libclay.so"]);
        sandbox.write("clay/libclay.so", library);
        sandbox.start("t/kiln/p").expect(3);
    }
}

#[test]
fn a_library_with_a_checksum_file_is_edited_only_with_consent() {
    for command in ["fix", "fix --portable", "bundle"] {
        for checksum in ["libv.chk", ".libv.so.hmac"] {
            let Some(sandbox) = ElfSandbox::new() else {
                return;
            };
            sandbox.library("t/lib/below/libbelow.so", &answering(3), "");
            sandbox.library(
                "t/lib/libv.so",
                "",
                "-Wl,--no-as-needed t/lib/below/libbelow.so",
            );
            sandbox.write(format!("t/lib/{checksum}"), "");
            let before = fs::read(sandbox.path("t/lib/libv.so")).unwrap();
            assert_says(
                &sandbox.run_json(&format!("{command} t")).stdout,
                &[checksum],
            );
            assert!(
                fs::read(sandbox.path("t/lib/libv.so")).unwrap() == before,
                "{command}"
            );
            let run = sandbox.run_json(&format!("{command} t --replace-certificate"));
            assert_says(&run.expect(0).stdout, &[checksum]);
        }
    }
}
