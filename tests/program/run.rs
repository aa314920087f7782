//! `dyldoc run`: real ELF programs under the real loader, and the Mach-O decisions through
//! `--dry-run`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::elf::ElfSandbox;
use crate::support::macho::{Macho, Signing};
use crate::support::{Run, Sandbox, assert_says, dyldoc_path, snapshot, tool};

/// Prints its library's answer, and then does what its first argument says.
const TOOL: &str = r#"#define _GNU_SOURCE
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/resource.h>
    #include <unistd.h>
    int answer(void);
    static int pour(FILE *file) {
        for (int byte; file && (byte = getc(file)) != EOF;) putchar(byte);
        return !file;
    }
    int main(int count, char **words) {
        char self[4096] = "", path[8192];
        printf("%d\n", answer());
        if (count < 2) return 0;
        if (!strcmp(words[1], "kill")) return raise(SIGTERM);
        if (!strcmp(words[1], "env")) {
            for (char **variable = environ; *variable; variable++) puts(*variable);
            return 0;
        }
        if (!strcmp(words[1], "read")) {
            readlink("/proc/self/exe", self, sizeof self - 1);
            *strrchr(self, '/') = 0;
            sprintf(path, "%s/%s", self, words[2]);
            return pour(fopen(path, "r"));
        }
        sigset_t mask;
        struct sigaction action;
        struct rlimit files;
        sigprocmask(SIG_BLOCK, 0, &mask);
        for (int number = 1; number < 32; number++) {
            sigaction(number, 0, &action);
            printf("%s%s", action.sa_handler == SIG_IGN ? "I" : "-", sigismember(&mask, number) ? "B" : "-");
        }
        getrlimit(RLIMIT_NOFILE, &files);
        printf("\n%ld files, parent %d, next descriptor %d\n", (long)files.rlim_cur, getppid(), dup(0));
        for (int index = 0; index < count; index++) printf("[%s]", words[index]);
        pour(stdin);
        fputs("the tool's own complaint\n", stderr);
        return 77;
    }"#;

fn answer(value: u32) -> String {
    format!("int answer(void) {{ return {value}; }}")
}

/// `app/bin/tool`, which loads.
fn healthy() -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    sandbox.library("sdk/libanswer.so", &answer(42), "");
    sandbox.compile(
        "gcc",
        "app/bin/tool",
        TOOL,
        "sdk/libanswer.so -Wl,-rpath,$ORIGIN/../../sdk",
    );
    Some(sandbox)
}

/// The tool has no rpath.
fn lost() -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    sandbox.library("sdk/libanswer.so", &answer(42), "");
    sandbox.compile("gcc", "app/bin/tool", TOOL, "sdk/libanswer.so");
    sandbox.start("app/bin/tool").expect(127);
    Some(sandbox)
}

/// Beside the lost library lies a namesake of one that the tool finds by its `DT_RUNPATH`, which a
/// variable outranks.
fn shadowed() -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    sandbox.library("app/lib/libbase.so", "int base(void) { return 40; }", "");
    sandbox.library("sdk/libbase.so", "int base(void) { return 90; }", "");
    sandbox.library(
        "sdk/libanswer.so",
        "int base(void); int answer(void) { return base() + 2; }",
        "",
    );
    let flags = "sdk/libanswer.so app/lib/libbase.so -Wl,--enable-new-dtags,-rpath,$ORIGIN/../lib";
    sandbox.compile("gcc", "app/bin/tool", TOOL, flags);
    assert_eq!(
        Run::of(sandbox.real("app/bin/tool").env("LD_LIBRARY_PATH", "sdk")).stdout,
        "92\n"
    );
    Some(sandbox)
}

/// The tool names one library by a path that is gone, which no variable changes, and finds another
/// by `$ORIGIN`.
fn stale() -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    sandbox.library("app/lib/libbase.so", "int base(void) { return 40; }", "");
    let source = "int base(void); int answer(void) { return base() + 2; }";
    sandbox.compile(
        "gcc",
        "sdk/libanswer.so",
        source,
        "-shared -fPIC -Wl,-soname,/gone/libanswer.so",
    );
    sandbox.compile(
        "gcc",
        "app/bin/tool",
        TOOL,
        "sdk/libanswer.so app/lib/libbase.so -Wl,-rpath,$ORIGIN/../lib",
    );
    Run::of(sandbox.real("app/bin/tool").env("LD_LIBRARY_PATH", "sdk")).expect(127);
    Some(sandbox)
}

/// `dyldoc run`, with a temporary directory of its own.
fn wrapper(sandbox: &Sandbox, line: &str) -> Command {
    fs::create_dir_all(&sandbox.state).unwrap();
    let mut command = sandbox.command();
    command
        .env("TMPDIR", &sandbox.state)
        .arg("run")
        .args(line.split_whitespace());
    command
}

fn run(sandbox: &Sandbox, line: &str) -> Run {
    Run::of(&mut wrapper(sandbox, line))
}

fn is_unused(sandbox: &Sandbox) -> bool {
    fs::read_dir(&sandbox.state).unwrap().next().is_none()
}

#[test]
fn a_healthy_tool_is_started_untouched() {
    let Some(sandbox) = healthy() else { return };
    let started = run(&sandbox, "--search sdk --search absent -- app/bin/tool env").expect(0);
    let state = sandbox.state.display();
    assert_eq!(
        started.stdout,
        format!("42\nDYLDOC_IGNORE_THIS_MAC=1\nDYLDOC_STATE_DIR={state}\nTMPDIR={state}\n")
    );
    assert_eq!(started.stderr, "");
    assert!(is_unused(&sandbox));
}

#[test]
fn a_variable_leads_to_the_library() {
    let Some(sandbox) = lost() else { return };
    let started = Run::of(
        wrapper(&sandbox, "--search sdk -- app/bin/tool env").env("LD_LIBRARY_PATH", "/mine"),
    )
    .expect(0);
    assert!(started.stdout.starts_with("42\n"));
    assert!(started.stdout.contains(&format!(
        "LD_LIBRARY_PATH=/mine:{}\n",
        sandbox.path("sdk").display()
    )));
    assert!(is_unused(&sandbox));
    assert_eq!(
        run(&sandbox, "--quiet --search sdk -- app/bin/tool")
            .expect(0)
            .stderr,
        ""
    );

    let (told, cure) = started
        .stderr
        .split_once(" For a permanent fix, run: dyldoc ")
        .unwrap();
    assert_eq!(
        told,
        "dyldoc: tool cannot load libanswer.so; starting it with LD_LIBRARY_PATH set."
    );
    assert_eq!(cure.lines().count(), 1);
    sandbox.run(cure.split_whitespace()).expect(0);
    assert_eq!(sandbox.start("app/bin/tool").expect(0).stdout, "42\n");
}

#[test]
fn the_libraries_of_a_found_library_are_found_too() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("sdk/b/libbase.so", "int base(void) { return 40; }", "");
    sandbox.library(
        "sdk/a/libanswer.so",
        "int base(void); int answer(void) { return base() + 2; }",
        "sdk/b/libbase.so",
    );
    sandbox.compile(
        "gcc",
        "app/bin/tool",
        TOOL,
        "sdk/a/libanswer.so -Wl,-rpath-link,sdk/b",
    );
    assert_eq!(
        run(&sandbox, "--search sdk -- app/bin/tool")
            .expect(0)
            .stdout,
        "42\n"
    );
}

#[test]
fn under_bazel_a_declared_library_outranks_one_that_happens_to_be_built() {
    for sandbox in [lost(), stale()].into_iter().flatten() {
        fs::create_dir(sandbox.path("bazel-out")).unwrap();
        fs::rename(sandbox.path("app"), sandbox.path("bazel-out/k8")).unwrap();
        sandbox.library("bazel-out/k8/bin/other/libanswer.so", &answer(13), "");
        sandbox.link(
            "sandbox/bazel-out/k8/bin/tool",
            sandbox.path("bazel-out/k8/bin/tool"),
        );
        let started = run(&sandbox, "--search sdk -- sandbox/bazel-out/k8/bin/tool").expect(0);
        assert_eq!(started.stdout, "42\n");
        assert!(
            started
                .stderr
                .contains("use a dyldoc_fixed_copy with src = \"//:tool\""),
            "{}",
            started.stderr
        );
    }
}

#[test]
fn a_sandboxed_tool_gets_only_the_repositories_of_its_sandbox() {
    let Some(sandbox) = lost() else { return };
    sandbox.copy(sandbox.path("app"), "execroot/_main/bazel-out");
    sandbox.copy(sandbox.path("sdk"), "execroot/_main/external/sdk+");
    sandbox.link(
        "sandbox/execroot/_main/bazel-out/bin/tool",
        sandbox.path("execroot/_main/bazel-out/bin/tool"),
    );
    let start = || {
        Run::of(
            wrapper(&sandbox, "-- bazel-out/bin/tool")
                .current_dir(sandbox.path("sandbox/execroot/_main")),
        )
    };
    start().expect(127);
    sandbox.link(
        "sandbox/execroot/_main/external/sdk+/libanswer.so",
        sandbox.path("sdk/libanswer.so"),
    );
    assert_eq!(start().expect(0).stdout, "42\n");
}

#[test]
fn a_dir_whose_name_a_variable_cannot_hold_is_reached_by_links() {
    let Some(sandbox) = lost() else { return };
    fs::rename(sandbox.path("sdk"), sandbox.path("s:dk")).unwrap();
    assert_eq!(
        run(&sandbox, "--search s:dk -- app/bin/tool")
            .expect(0)
            .stdout,
        "42\n"
    );
}

#[test]
fn what_already_resolved_is_not_shadowed() {
    let Some(sandbox) = shadowed() else { return };
    let before = snapshot(&sandbox.dir);
    let started = run(&sandbox, "--search sdk -- app/bin/tool").expect(0);
    assert_eq!(started.stdout, "42\n");
    assert!(
        started.stderr.contains("starting it with LD_LIBRARY_PATH"),
        "{}",
        started.stderr
    );
    assert!(snapshot(&sandbox.dir) == before);
}

#[test]
fn a_private_copy_finds_its_neighbours_and_runfiles() {
    let Some(sandbox) = stale() else { return };
    let read = |path: &str| {
        run(
            &sandbox,
            &format!("--search sdk -- app/bin/tool read {path}"),
        )
    };
    let files = [
        ("app/bin/", "table.txt"),
        ("app/bin/", "tool.runfiles/_main/data.txt"),
        ("app/bin/../", "share/x"),
    ];
    // Each file appears after the copy has been made and used.
    for (dir, file) in files.into_iter().chain([("app/bin/../../", "top.txt")]) {
        let relative = format!("{}{file}", &dir["app/bin/".len()..]);
        read(&relative).expect(1);
        sandbox.write(format!("{dir}{file}"), file);
        let before = snapshot(&sandbox.dir);
        let started = read(&relative).expect(0);
        assert_eq!(started.stdout, format!("42\n{file}"));
        assert!(
            started.stderr.contains("starting a fixed copy"),
            "{}",
            started.stderr
        );
        assert!(snapshot(&sandbox.dir) == before);
    }
    let kept = walkdir::WalkDir::new(&sandbox.state)
        .into_iter()
        .map(Result::unwrap);
    let kept: Vec<_> = kept
        .filter(|entry| entry.file_type().is_file() && entry.file_name() != "lock")
        .collect();
    assert_eq!(kept.len(), 1, "one copy, and no journal: {kept:?}");
}

#[test]
fn nothing_stale_is_used_after_a_rebuild() {
    for sandbox in [shadowed(), stale()].into_iter().flatten() {
        let start = || {
            run(&sandbox, "--search sdk -- app/bin/tool")
                .expect(0)
                .stdout
        };
        assert_eq!(start(), "42\n");
        fs::remove_file(sandbox.path("sdk/libanswer.so")).unwrap();
        sandbox.library("sdk/libanswer.so", &answer(43), "");
        assert_eq!(start(), "43\n");

        // Now it lies elsewhere, and needs a further library.
        fs::remove_file(sandbox.path("sdk/libanswer.so")).unwrap();
        sandbox.library("sdk/libmore.so", "int more(void) { return 44; }", "");
        let source = "int more(void); int answer(void) { return more(); }";
        sandbox.library(
            "sdk/new/libanswer.so",
            source,
            "sdk/libmore.so -Wl,-rpath,$ORIGIN/..",
        );
        assert_eq!(start(), "44\n");

        // The tool changes in place, and keeps its size and time.
        let time = sandbox
            .path("app/bin/tool")
            .metadata()
            .unwrap()
            .modified()
            .unwrap();
        sandbox.patch("app/bin/tool", |bytes| {
            let format = bytes
                .0
                .windows(5)
                .position(|text| text == b"%d\n\0k")
                .unwrap();
            bytes.0[format + 1] = b'x';
        });
        fs::File::open(sandbox.path("app/bin/tool"))
            .unwrap()
            .set_modified(time)
            .unwrap();
        assert_eq!(start(), "2c\n");
    }
}

#[test]
fn many_runs_can_start_at_once() {
    for sandbox in [shadowed(), stale()].into_iter().flatten() {
        let spawn = |_| {
            wrapper(&sandbox, "-q --search sdk -- app/bin/tool")
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        };
        for child in (0..12).map(spawn).collect::<Vec<_>>() {
            let output = child.wait_with_output().unwrap();
            assert_eq!(
                (output.status.code(), &output.stdout[..]),
                (Some(0), &b"42\n"[..])
            );
        }
    }
}

#[test]
fn a_private_dir_that_others_can_write_is_not_used() {
    let Some(sandbox) = stale() else { return };
    run(&sandbox, "--search sdk -- app/bin/tool").expect(0);
    let dir = fs::read_dir(&sandbox.state)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    sandbox.chmod(dir, 0o777);
    let refused = run(&sandbox, "--search sdk -- app/bin/tool").expect(127);
    assert!(
        refused.stdout.is_empty() && refused.stderr.contains("not owned by the current user"),
        "{}",
        refused.stderr
    );
}

#[test]
fn a_setuid_tool_is_not_copied() {
    let Some(sandbox) = stale() else { return };
    sandbox.chmod("app/bin/tool", 0o4755);
    assert_eq!(
        run(&sandbox, "--search sdk -- app/bin/tool")
            .expect(127)
            .stdout,
        ""
    );
}

#[test]
fn an_incurable_tool_is_diagnosed_and_not_started() {
    let Some(sandbox) = lost() else { return };
    fs::remove_file(sandbox.path("sdk/libanswer.so")).unwrap();
    let refused = run(&sandbox, "--quiet --search sdk -- app/bin/tool").expect(127);
    assert_eq!(refused.stdout, "");
    assert!(
        refused
            .stderr
            .starts_with("error[library-not-loaded]: tool cannot load libanswer.so"),
        "{}",
        refused.stderr
    );
    assert!(!refused.stderr.contains("error while loading"));
    assert!(is_unused(&sandbox));

    sandbox.library("sdk/libanswer.so", "int other(void) { return 0; }", "");
    assert!(
        run(&sandbox, "--search sdk -- app/bin/tool")
            .expect(127)
            .stderr
            .contains("missing 1 of 1 symbol")
    );
}

/// Starts the tool with a lowered limit, an extra descriptor, and some signals ignored or blocked.
fn start_in_unusual_state(
    sandbox: &ElfSandbox,
    prefix: &[&str],
    words: &[&OsStr],
) -> std::process::Output {
    let setting = r#"ulimit -Sn 100; exec 3</dev/null
            exec env --ignore-signal=HUP,INT,QUIT,CHLD,SEGV --block-signal=USR1,ALRM "$@""#;
    let mut command = Command::new("sh");
    command
        .args(["-c", setting, "sh"])
        .args(prefix)
        .arg("app/bin/tool")
        .args(words);
    let input = fs::File::open(sandbox.write("input", b"in\0put\xfe")).unwrap();
    fs::create_dir_all(&sandbox.state).unwrap();
    command
        .current_dir(&sandbox.dir)
        .env("TMPDIR", &sandbox.state)
        .stdin(input)
        .output()
        .unwrap()
}

/// A healthy tool that is started directly is the judge.
#[test]
fn the_process_is_passed_on_exactly() {
    let Some(reference) = healthy() else { return };
    let words = [
        &b"all"[..],
        b"",
        b"two words",
        b"--",
        b"--quiet",
        b"-n",
        b"--help",
        b"\xff\n*",
    ]
    .map(OsStr::from_bytes);
    let expected = start_in_unusual_state(&reference, &[], &words);
    assert_eq!(expected.status.code(), Some(77));
    assert!(
        expected.stdout.starts_with(b"42\nI-I-I-") && expected.stdout.ends_with(b"]in\0put\xfe")
    );
    let prefix = [dyldoc_path(), "run", "--quiet", "--search", "sdk", "--"];
    for sandbox in [healthy(), lost(), shadowed(), stale()]
        .into_iter()
        .flatten()
    {
        assert_eq!(start_in_unusual_state(&sandbox, &prefix, &words), expected);
        assert_eq!(
            start_in_unusual_state(&sandbox, &prefix[..5], &words),
            expected
        );
        assert_eq!(
            start_in_unusual_state(&sandbox, &prefix, &["kill".as_ref()])
                .status
                .signal(),
            Some(15)
        );
    }
}

#[test]
fn what_cannot_be_judged_is_started() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let source = "int main(void) { return 5; }";
    sandbox.compile("gcc", "static", source, "-static");
    sandbox.compile("gcc", "static-pie", source, "-static-pie");
    sandbox.write_script("script", "#!/bin/sh\nexit 5\n");
    sandbox.write_script("bare-script", "exit 5\n");
    let mut programs = vec!["static", "static-pie", "script", "bare-script"];
    if tool("musl-gcc").is_some() {
        sandbox.compile("musl-gcc", "musl", source, "");
        programs.push("musl");
    }
    for program in programs {
        assert_eq!(
            run(&sandbox, &format!("--search . -- ./{program}"))
                .expect(5)
                .stderr,
            "",
            "{program}"
        );
    }
}

#[test]
fn a_function_that_is_missing_but_never_called_stops_nothing() {
    let Some(sandbox) = lost() else { return };
    sandbox.library(
        "sdk/libanswer.so",
        "int absent(void); int unused(void) { return absent(); } int answer(void) { return 42; }",
        "-Wl,-z,lazy",
    );
    assert_eq!(
        run(&sandbox, "--search sdk -- app/bin/tool")
            .expect(0)
            .stdout,
        "42\n"
    );
}

#[test]
fn the_command_is_found_as_a_shell_finds_it() {
    let sandbox = Sandbox::new();
    sandbox.write("first/tool", "not executable");
    sandbox.write("second/tool/a-directory", "");
    sandbox.write_script("third/tool", "#!/bin/sh\necho $0\n");
    sandbox.write_script("tool", "#!/bin/sh\necho here\n");
    let with_path =
        |path: &str, name: &str| Run::of(wrapper(&sandbox, "--").arg(name).env("PATH", path));
    assert_eq!(
        with_path("first:second:third:", "tool").expect(0).stdout,
        "third/tool\n"
    );
    assert_eq!(with_path("first::third", "tool").expect(0).stdout, "here\n");
    with_path("first", "tool").expect(126);
    with_path("", "./second").expect(126);
    assert!(
        with_path("second", "tool")
            .expect(127)
            .stderr
            .contains("tool: command not found")
    );
    with_path("third", "./absent").expect(127);
    with_path("third", "").expect(127);
}

#[test]
fn a_tool_that_may_not_be_executed_is_not_repaired() {
    let Some(sandbox) = stale() else { return };
    sandbox.chmod("app/bin/tool", 0o644);
    run(&sandbox, "--search sdk -- app/bin/tool").expect(126);
    assert!(is_unused(&sandbox));
}

const CUDART: &str = "@rpath/libcudart.dylib";

fn generator() -> Macho {
    Macho::executable()
        .needs(CUDART)
        .imports("_version", CUDART)
        .rpath("$ORIGIN/../lib")
}

/// A Mac, as a directory, with a tool and the library that it does not find.
fn mac(tool: Macho, signing: Signing) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("build/bin/gen", tool.bytes());
    sandbox.write(
        "sdk/cuda/libcudart.dylib",
        Macho::dylib(CUDART)
            .exports("_version")
            .signed(signing)
            .bytes(),
    );
    sandbox
}

#[track_caller]
fn dry_run(sandbox: &Sandbox, line: &str) -> Value {
    let before = snapshot(&sandbox.dir);
    let start = run(
        sandbox,
        &format!("--dry-run --format json --root . --search sdk {line}"),
    )
    .expect(0)
    .json();
    assert!(snapshot(&sandbox.dir) == before && is_unused(sandbox));
    start
}

#[track_caller]
fn assert_is_copy(start: &Value) {
    let program = start["program"].as_str().unwrap();
    assert!(
        program.starts_with("/tmp/dyldoc-run-") && program.ends_with("/build/bin/gen"),
        "{start}"
    );
    assert_eq!(start["env"], json!({}));
}

#[test]
fn an_ordinary_mac_tool_gets_a_fallback_variable() {
    let sandbox = mac(generator().sdk("15.0"), Signing::ad_hoc());
    let start = dry_run(&sandbox, "-- build/bin/gen -o x");
    assert_eq!(
        start["env"],
        json!({ "DYLD_FALLBACK_LIBRARY_PATH": "/sdk/cuda" })
    );
    assert_eq!(
        (&start["program"], &start["arguments"]),
        (&json!("build/bin/gen"), &json!(["-o", "x"]))
    );
    let line = Run::of(wrapper(&sandbox, "-n --root . --search sdk -- build/bin/gen").arg("a b"))
        .expect(0)
        .stdout;
    assert_eq!(
        line,
        "DYLD_FALLBACK_LIBRARY_PATH=/sdk/cuda build/bin/gen 'a b'\n"
    );

    // Setting the variable drops the defaults that a tool with an older SDK has.
    let start = dry_run(
        &mac(generator().sdk("13.0"), Signing::ad_hoc()),
        "-- build/bin/gen",
    );
    assert_eq!(
        start["env"],
        json!({ "DYLD_FALLBACK_LIBRARY_PATH": "/usr/local/lib:/usr/lib:/sdk/cuda" })
    );
}

#[test]
fn a_healthy_mac_tool_is_left_alone_and_an_incurable_one_refused() {
    let sandbox = mac(generator().rpath("/sdk/cuda"), Signing::ad_hoc());
    let start = dry_run(&sandbox, "-- build/bin/gen");
    assert_eq!(
        (&start["program"], &start["env"], &start["note"]),
        (&json!("build/bin/gen"), &json!({}), &Value::Null)
    );
    fs::remove_file(sandbox.path("sdk/cuda/libcudart.dylib")).unwrap();
    assert_eq!(
        run(&sandbox, "-n --root . -- build/bin/gen")
            .expect(127)
            .stdout,
        ""
    );
}

#[test]
fn a_hardened_mac_tool_is_copied_unless_it_allows_variables() {
    let hardened = || {
        Signing::by_team("TEAM123456")
            .hardened()
            .entitled("com.apple.security.cs.disable-library-validation")
    };
    assert_is_copy(&dry_run(
        &mac(generator().signed(hardened()), Signing::ad_hoc()),
        "-- build/bin/gen",
    ));

    let tool = generator()
        .sdk("15.0")
        .signed(hardened().entitled("com.apple.security.cs.allow-dyld-environment-variables"));
    let start = dry_run(&mac(tool, Signing::ad_hoc()), "-- build/bin/gen");
    assert_eq!(
        start["env"],
        json!({ "DYLD_FALLBACK_LIBRARY_PATH": "/sdk/cuda" })
    );
}

#[test]
fn a_copy_may_load_the_libraries_of_the_team_that_it_lost() {
    let sandbox = mac(
        generator().signed(Signing::by_team("TEAM123456").hardened()),
        Signing::by_team("TEAM123456"),
    );
    assert_is_copy(&dry_run(&sandbox, "-- build/bin/gen"));
}

#[test]
fn a_copy_does_not_get_around_library_validation() {
    let sandbox = mac(
        generator().signed(Signing::by_team("TEAM123456").hardened()),
        Signing::by_team("OTHER12345"),
    );
    assert_eq!(
        run(&sandbox, "-n --root . --search sdk -- build/bin/gen")
            .expect(127)
            .stdout,
        ""
    );
}

#[test]
fn a_copy_needs_no_room_for_the_relative_rpaths_that_already_work() {
    let tool = Macho::executable()
        .needs("@rpath/libnear.dylib")
        .rpath("@loader_path")
        .needs("/a/directory/that/is/gone/libcudart.dylib");
    let hardened = Signing::ad_hoc()
        .hardened()
        .entitled("com.apple.security.cs.disable-library-validation");
    let sandbox = mac(Macho::executable(), Signing::ad_hoc());
    let dir = "a/directory/with/a/name/far/longer/than/any/in/the/header/build/bin";
    sandbox.write(
        format!("{dir}/gen"),
        tool.padding(0).signed(hardened).bytes(),
    );
    sandbox.write(
        format!("{dir}/libnear.dylib"),
        Macho::dylib("@rpath/libnear.dylib").bytes(),
    );
    assert_is_copy(&dry_run(&sandbox, &format!("-- {dir}/gen")));
}

#[test]
fn a_restricted_mac_tool_is_copied() {
    assert_is_copy(&dry_run(
        &mac(generator().restricted(), Signing::ad_hoc()),
        "-- build/bin/gen",
    ));
}

#[test]
fn a_script_is_started_as_it_is_with_a_word_on_protected_interpreters() {
    let sandbox = mac(generator(), Signing::ad_hoc());
    for (interpreter, is_protected) in [
        ("/bin/bash", true),
        ("/usr/bin/env python3", true),
        ("/opt/homebrew/bin/bash", false),
    ] {
        sandbox.write_script(
            "build/gen.sh",
            &format!("#! {interpreter}\nbuild/bin/gen\n"),
        );
        let start = dry_run(
            &sandbox,
            "--macos 15 --env DYLD_LIBRARY_PATH=/sdk/cuda -- build/gen.sh",
        );
        assert_eq!(
            (&start["program"], &start["env"]),
            (&json!("build/gen.sh"), &json!({}))
        );
        let note = start["note"].as_str().unwrap_or_default();
        assert_eq!(
            note.contains("macOS clears DYLD_LIBRARY_PATH"),
            is_protected,
            "{interpreter}: {note}"
        );
    }
}

#[test]
fn in_a_dyldoc_genrule_a_declared_library_outranks_the_systems() {
    let Some(sandbox) = lost() else {
        return;
    };
    // Every system that can run these tests has a library of this name.
    sandbox.library("own/libgcc_s.so.1", &answer(42), "");
    sandbox.compile("gcc", "tool", TOOL, "own/libgcc_s.so.1");
    assert_ne!(sandbox.start("tool").stdout, "42\n");
    let started = run(
        &sandbox,
        "--bazel-rule genrule=//:ops --search own -- ./tool",
    );
    assert_eq!(started.expect(0).stdout, "42\n");
}

#[test]
fn in_a_dyldoc_genrule_a_declared_library_is_known_by_its_soname() {
    let Some(sandbox) = lost() else {
        return;
    };
    sandbox.library("own/libgcc_s.so.1", &answer(42), "");
    sandbox.compile("gcc", "tool", TOOL, "own/libgcc_s.so.1");
    fs::rename(
        sandbox.path("own/libgcc_s.so.1"),
        sandbox.path("own/libgcc_s.so"),
    )
    .unwrap();
    sandbox.library("near/libgcc_s.so.1", &answer(13), "");
    // LD_LIBRARY_PATH would take this neighbor's own library away, so the tool needs a private copy.
    let flags = "near/libgcc_s.so.1 -Wl,--enable-new-dtags,-rpath,$ORIGIN/near";
    sandbox.compile("gcc", "neighbor", TOOL, flags);
    let started = run(
        &sandbox,
        "--bazel-rule genrule=//:ops --search own -- ./tool",
    );
    assert_eq!(started.expect(0).stdout, "42\n");
}

#[test]
fn a_dyldoc_genrule_names_what_its_declared_library_lacks() {
    let Some(sandbox) = lost() else {
        return;
    };
    sandbox.library("libforgotten.so.7", "int unused;", "");
    sandbox.library("own/libdeclared.so", &answer(42), "libforgotten.so.7");
    sandbox.compile("gcc", "tool", TOOL, "own/libdeclared.so -Wl,-rpath-link,.");
    fs::remove_file(sandbox.path("libforgotten.so.7")).unwrap();
    let line = "--bazel-rule genrule=//:ops --search own -- ./tool";
    assert_says(
        &run(&sandbox, line).stderr,
        &[
            "libdeclared.so cannot load libforgotten.so.7",
            "has libforgotten.so.7 to the libraries attribute of //:ops",
        ],
    );
}
