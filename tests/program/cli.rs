//! The command line: arguments, exit statuses, pipes, colour and hostile names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::macho::{Arch, Kind, Macho, Universal};
use crate::support::{Run, Sandbox, assert_says, dyldoc_path, project, tool};

const READERS: [&str; 4] = ["why", "tree", "show", "fix"];

/// `app/bin/main` has no rpath to its library in `app/lib`.
fn broken_app() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app/bin/main",
        Macho::executable().needs("@rpath/libx.dylib").bytes(),
    );
    sandbox.write(
        "app/lib/libx.dylib",
        Macho::dylib("@rpath/libx.dylib").bytes(),
    );
    sandbox
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, file: &str, reason: &str) {
    for command in READERS {
        let run = sandbox.run([command, file]).expect(2);
        assert_says(&run.stderr, &[file, reason]);
    }
}

fn make_fifo(path: &Path) {
    Run::of(Command::new("mkfifo").arg(path)).expect(0);
}

#[test]
fn a_mistaken_command_line_exits_2_and_names_the_mistake() {
    let sandbox = broken_app();
    let mistakes: [(&[&str], &str); 10] = [
        (&["--no-such-flag"], "--no-such-flag"),
        (&["--format", "sarif"], "sarif"),
        (&["--macos", "tiger"], "tiger"),
        (&["--macos", "9"], "9"),
        (&["--arch", "z80"], "z80"),
        (&["--env", "NO_EQUALS_SIGN"], "NO_EQUALS_SIGN"),
        (&["--root", "no-such-root"], "no-such-root"),
        (&["--host", "no-such-host"], "no-such-host"),
        (&["--preload", "/no/such/library.dylib"], "library.dylib"),
        (&["--search", "no-such-directory"], "no-such-directory"),
    ];
    for (flags, culprit) in mistakes {
        let run = sandbox.run([&["why", "app/bin/main"], flags].concat());
        assert_eq!((run.status, run.stdout.as_str()), (2, ""), "{flags:?}");
        assert_says(&run.stderr, &[culprit]);
    }
    for arguments in [&[][..], &["why"], &["no-such-command"]] {
        assert_says(&sandbox.run(arguments).expect(2).stderr, &["Usage"]);
    }
}

#[test]
fn an_argument_that_is_no_binary_exits_2_and_says_what_it_is() {
    let sandbox = Sandbox::new();
    let library = Macho::dylib("libx.dylib");
    let files: [(&[u8], &str); 8] = [
        (b"", "empty"),
        (b"#!/bin/sh\necho hello\n", "script"),
        (
            b"\xca\xfe\xba\xbe\0\0\0\x41\0\x1d\x0a\0\x02\0\x03\x07\0\x04",
            "Java class",
        ),
        (
            b"!<arch>\nx.o/            0           0     0     644     0         `\n",
            "static",
        ),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
            "Git LFS",
        ),
        (&library.bytes()[..20], "truncated"),
        (&library.bytes()[..200], "truncated"),
        (
            &Universal::of([library.clone()]).bytes()[..100],
            "truncated",
        ),
    ];
    for (bytes, reason) in files {
        sandbox.write("subject", bytes);
        assert_refused(&sandbox, "subject", reason);
    }
    assert_refused(&sandbox, "absent", "o such file");

    sandbox.write("unit.o", Macho::new(Kind::Object).bytes());
    assert_says(
        &sandbox.run(["why", "unit.o"]).expect(2).stderr,
        &["unit.o", "object file"],
    );
    assert_says(&sandbox.run(["why", "."]).expect(2).stderr, &["directory"]);
}

#[test]
fn one_bad_argument_does_not_hide_the_others() {
    let run = broken_app()
        .run(["show", "absent", "app/bin/main"])
        .expect(2);
    assert_says(&run.stdout, &["@rpath/libx.dylib"]);
}

#[test]
fn a_fifo_is_never_opened() {
    let sandbox = broken_app();
    make_fifo(&sandbox.path("pipe"));
    assert_refused(&sandbox, "pipe", "FIFO");

    sandbox.write(
        "app/bin/client",
        Macho::executable()
            .needs("@loader_path/libpipe.dylib")
            .bytes(),
    );
    for path in [
        "app/bin/libpipe.dylib",
        "app/bin/libx.dylib",
        "app/Info.plist",
        "app/pyvenv.cfg",
    ] {
        make_fifo(&sandbox.path(path));
    }
    assert_says(
        &sandbox.run(["why", "app/bin/client"]).expect(1).stdout,
        &["not a file"],
    );
    sandbox
        .run(["why", "app/bin/main", "--search", "."])
        .expect(1);
    sandbox.run(["why", "app/lib/libx.dylib"]).expect(0);

    std::fs::create_dir_all(sandbox.path("Pipe.app/Contents")).unwrap();
    make_fifo(&sandbox.path("Pipe.app/Contents/Info.plist"));
    sandbox.run(["why", "Pipe.app"]).expect(2);
}

#[test]
fn loops_end() {
    let sandbox = broken_app();
    sandbox.link("circle", "circle");
    assert_refused(&sandbox, "circle", "link");

    sandbox.link("app/lib/up", "..");
    sandbox.link("app/lib/here", ".");
    let run = sandbox
        .run(["why", "app/bin/main", "--search", ".", "--format=json"])
        .expect(1);
    assert_eq!(
        run.findings("error")[0]["found"].as_array().unwrap().len(),
        1
    );

    let needing = |own: &str, other: &str| {
        Macho::dylib(own)
            .needs(format!("@loader_path/{other}"))
            .bytes()
    };
    sandbox.write("liba.dylib", needing("liba.dylib", "libb.dylib"));
    sandbox.write("libb.dylib", needing("libb.dylib", "liba.dylib"));
    for arguments in [&["why"][..], &["tree"], &["tree", "--format=dot"]] {
        sandbox.run([arguments, &["liba.dylib"]].concat()).expect(0);
    }
}

/// `{"CFBundleExecutable": "Tool"}`, as Python's plistlib writes it.
const BINARY_PLIST: &[u8] = b"bplist00\xd1\x01\x02_\x10\x12CFBundleExecutableTTool\x08\x0b\x20\
    \0\0\0\0\0\0\x01\x01\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x25";
const XML_PLIST: &[u8] = br#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0"><dict><key>CFBundleExecutable</key><string>Tool</string></dict></plist>"#;

#[test]
fn a_bundle_stands_for_the_binary_that_its_plist_names() {
    for plist in [XML_PLIST, BINARY_PLIST] {
        let sandbox = Sandbox::new();
        sandbox.write("My App.app/Contents/Info.plist", plist);
        sandbox.write(
            "My App.app/Contents/MacOS/My App",
            Macho::executable().bytes(),
        );
        sandbox.write(
            "My App.app/Contents/MacOS/Tool",
            Macho::executable().needs("/gone/libx.dylib").bytes(),
        );
        sandbox.write("Kit.framework/Versions/A/Resources/Info.plist", plist);
        sandbox.write(
            "Kit.framework/Versions/A/Tool",
            Macho::dylib("Tool").needs("/gone/libx.dylib").bytes(),
        );
        sandbox.link("Kit.framework/Versions/Current", "A");
        sandbox.link("Kit.framework/Resources", "Versions/Current/Resources");
        sandbox.link("Kit.framework/Tool", "Versions/Current/Tool");

        for (bundle, binary) in [
            ("My App.app/", "MacOS/Tool"),
            ("Kit.framework", "Versions/A/Tool"),
        ] {
            let errors = sandbox
                .run(["why", bundle, "--format=json"])
                .expect(1)
                .findings("error");
            assert!(
                errors[0]["image"].as_str().unwrap().ends_with(binary),
                "{errors:?}"
            );
            assert_says(
                &sandbox.run(["show", bundle]).expect(0).stdout,
                &["/gone/libx.dylib"],
            );
        }
    }
}

#[test]
fn a_bundle_without_its_binary_exits_2() {
    let sandbox = Sandbox::new();
    sandbox.write("Hollow.app/Contents/Info.plist", XML_PLIST);
    sandbox.write("Garbled.app/Contents/Info.plist", &BINARY_PLIST[..40]);
    for bundle in ["Hollow.app", "Garbled.app"] {
        assert_says(&sandbox.run(["why", bundle]).expect(2).stderr, &[bundle]);
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_keeps_the_verdict() {
    let sandbox = broken_app();
    for (arguments, status) in [
        (&["why", "app/bin/main"][..], 1),
        (&["why", "app/bin/main", "--format=json"], 1),
        (&["tree", "app/bin/main"], 1),
        (&["show", "app/bin/main"], 0),
        (&["explain", "no-rpath"], 0),
        (&["--help"], 0),
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let run = Run::of(sandbox.command().args(arguments).stdout(writer));
        assert_eq!(
            (run.status, run.stderr.as_str()),
            (status, ""),
            "{arguments:?}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_exits_2() {
    let full = std::fs::File::create("/dev/full").unwrap();
    Run::of(
        broken_app()
            .command()
            .args(["show", "app/bin/main"])
            .stdout(full),
    )
    .expect(2);
}

#[cfg(target_os = "linux")]
fn has_colour_on_a_terminal(sandbox: &Sandbox, script: &Path, variables: &[(&str, &str)]) -> bool {
    let mut command = Command::new(script);
    command
        .args(["-qec", r#""$DYLDOC" why app/bin/main"#, "/dev/null"])
        .current_dir(&sandbox.dir)
        .env_clear();
    command
        .env("DYLDOC", dyldoc_path())
        .env("TERM", "xterm")
        .envs(variables.iter().copied());
    Run::of(command.stdin(Stdio::null()))
        .expect(1)
        .stdout
        .contains('\x1b')
}

#[test]
#[cfg(target_os = "linux")]
fn colour_is_for_terminals_and_yields_to_no_color() {
    let sandbox = broken_app();
    let piped = Run::of(
        sandbox
            .command()
            .env("TERM", "xterm")
            .args(["why", "app/bin/main"]),
    )
    .expect(1);
    assert!(!piped.stdout.contains('\x1b'));

    let Some(script) = tool("script") else { return };
    assert!(has_colour_on_a_terminal(&sandbox, &script, &[]));
    assert!(!has_colour_on_a_terminal(
        &sandbox,
        &script,
        &[("NO_COLOR", "1")]
    ));
}

fn status_with_library_path(sandbox: &Sandbox, flags: &[&str]) -> i32 {
    let mut command = sandbox.command();
    Run::of(
        command
            .env("DYLD_LIBRARY_PATH", sandbox.path("app/lib"))
            .args(["why", "app/bin/main"])
            .args(flags),
    )
    .status
}

#[test]
fn the_environment_is_inherited_unless_it_is_cleared() {
    let sandbox = broken_app();
    assert_eq!(
        [
            status_with_library_path(&sandbox, &[]),
            status_with_library_path(&sandbox, &["--clean-env"]),
            status_with_library_path(&sandbox, &["--root", "/"])
        ],
        [0, 1, 1]
    );
}

#[test]
fn a_root_holds_its_links_and_dot_dots() {
    let sandbox = Sandbox::new();
    let outside = sandbox.write("libx.dylib", Macho::dylib("libx.dylib").bytes());
    sandbox.link("root/libabsolute.dylib", outside);
    sandbox.link("root/librelative.dylib", "../libx.dylib");
    let names = [
        "/libabsolute.dylib",
        "/librelative.dylib",
        "@loader_path/../libx.dylib",
    ];
    sandbox.write(
        "root/main",
        names.iter().fold(Macho::executable(), Macho::needs).bytes(),
    );
    let run = sandbox
        .run(["why", "root/main", "--root=root", "--format=json"])
        .expect(1);
    assert_eq!(run.findings("error").len(), 3);
}

#[test]
fn an_architecture_that_the_file_lacks_is_no_success() {
    let sandbox = Sandbox::new();
    sandbox.write("main", Macho::executable().arch(Arch::X86_64).bytes());
    sandbox.run(["why", "main"]).expect(0);
    let run = sandbox.run(["why", "main", "--arch=arm64"]);
    assert_ne!(run.status, 0);
    assert_says(&(run.stdout + &run.stderr), &["x86_64", "arm64"]);
}

#[test]
fn why_with_a_library_names_who_needs_it_and_the_rule() {
    let client = project("fixtures-macho/symbols/chained/client");
    let run = Sandbox::new()
        .run([
            OsStr::new("why"),
            client.as_ref(),
            "libshapes.dylib".as_ref(),
        ])
        .expect(0);
    assert_says(
        &run.stdout,
        &["client", "@loader_path/full", "full/libshapes.dylib"],
    );
}

#[test]
fn explain_knows_every_code() {
    let sandbox = Sandbox::new();
    let index = sandbox.run(["explain"]).expect(0).stdout;
    let mut texts = std::collections::BTreeSet::new();
    for code in crate::support::codes() {
        assert_says(&index, &[code]);
        let text = sandbox.run(["explain", code]).expect(0).stdout;
        assert!(
            text.split_whitespace().count() > 20 && texts.insert(text.replace(code, "")),
            "{code}: {text}"
        );
    }
    assert_says(
        &sandbox.run(["explain", "no-rpth"]).expect(2).stderr,
        &["no-rpath"],
    );
}

const HOSTILE_NAMES: &[&[u8]] = &[
    b"two words",
    b"it's \"quoted\" \\",
    b"$(touch injected)`touch injected`;touch injected;$HOME*!",
    b"line\nFORGED\rFORGED",
    b"\x1b[2J\x1b]0;title\x07\xc2\x9b1m",
    b"\xe2\x80\xaereversed",
    b"-dash",
    // A Mac's file system takes only UTF-8.
    #[cfg(target_os = "linux")]
    b"\xff\xfe\x80",
];

/// A program called `name`, which misses a library that lies in a directory; all three and an rpath
/// bear that name.
fn hostile_tree(name: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    let leaf = [name, b".dylib"].concat();
    let dependency = [b"@rpath/", &leaf[..]].concat();
    let program = Macho::executable()
        .needs(&dependency)
        .rpath([b"$ORIGIN/lib/", name].concat());
    sandbox.write(OsStr::from_bytes(name), program.bytes());
    sandbox.write(
        OsStr::from_bytes(&[b"lib/", name, b"/", &leaf].concat()),
        Macho::dylib(dependency).bytes(),
    );
    sandbox
}

fn run_on(sandbox: &Sandbox, arguments: &[&str], name: &[u8]) -> Run {
    let output = sandbox
        .command()
        .args(arguments)
        .arg("--")
        .arg(OsStr::from_bytes(name))
        .output()
        .unwrap();
    let text = |bytes| {
        String::from_utf8(bytes).unwrap_or_else(|_| panic!("{arguments:?} prints invalid UTF-8"))
    };
    Run {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[test]
fn a_hostile_name_stays_text_in_every_format() {
    let commands: [(&[&str], &[&str]); 6] = [
        (&["why"], &["human", "json"]),
        (&["why", "-v"], &["human"]),
        (&["tree"], &["human", "json", "dot"]),
        (&["show"], &["human", "json"]),
        (&["check"], &["human", "json", "sarif", "github"]),
        (&["fix", "--dry-run"], &["human", "json"]),
    ];
    for name in HOSTILE_NAMES {
        let sandbox = hostile_tree(name);
        for (command, format) in commands
            .iter()
            .flat_map(|(command, formats)| formats.iter().map(move |each| (command, each)))
        {
            let run = run_on(
                &sandbox,
                &[command, &["--format", format][..]].concat(),
                name,
            );
            assert!(
                run.status < 2 && !run.stdout.is_empty(),
                "{command:?} {format}: {}",
                run.stderr
            );
            if matches!(*format, "json" | "sarif") {
                run.json();
            } else {
                assert_is_inert(&run.stdout);
            }
            if *format == "dot" {
                let unescaped = run.stdout.replace("\\\\", "").replace("\\\"", "");
                assert!(
                    unescaped
                        .lines()
                        .all(|line| line.matches('"').count() % 2 == 0),
                    "{}",
                    run.stdout
                );
            }
            assert_is_inert(&run.stderr);
        }
        assert_is_inert(&run_on(&Sandbox::new(), &["why"], name).expect(2).stderr);
    }
}

#[track_caller]
fn assert_is_inert(text: &str) {
    let is_active = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(
        !text.contains(is_active)
            && !text
                .lines()
                .any(|line| line.trim_start().starts_with("FORGED")),
        "{text:?}"
    );
}

/// The command as the human format prints it, where paths are shorter.
fn printed(sandbox: &Sandbox, name: &[u8], command: &str) -> String {
    let start = command.split_inclusive(' ').take(2).collect::<String>();
    let text = run_on(sandbox, &["why"], name).stdout;
    text.lines()
        .find_map(|line| Some(line[line.find(&start)?..].to_owned()))
        .unwrap_or_else(|| panic!("{start}\n{text}"))
}

#[test]
fn every_suggested_command_cures_the_fault_when_bash_runs_it() {
    let Some(bash) = tool("bash") else { return };
    let tools = Sandbox::new();
    tools.link("dyldoc", dyldoc_path());
    tools.link("install_name_tool", dyldoc_path());
    // `dyldoc edit` has signed already.
    tools.link("codesign", tool("true").unwrap());
    let path = format!("{}:/usr/bin:/bin", tools.dir.display());

    for (name, from_json) in HOSTILE_NAMES
        .iter()
        .flat_map(|name| [(name, true), (name, false)])
    {
        // The commands hold the tree's own path, so each is asked for in the tree that it is run
        // in.
        let mut tested = 0;
        loop {
            let sandbox = hostile_tree(name);
            let errors = run_on(&sandbox, &["why", "--format=json"], name)
                .expect(1)
                .findings("error");
            let scripts = errors[0]["fixes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|fix| fix["commands"].as_array().unwrap());
            let Some(commands) = scripts.filter(|commands| !commands.is_empty()).nth(tested) else {
                break;
            };
            let commands: Vec<_> = commands
                .iter()
                .map(|command| command.as_str().unwrap())
                .collect();
            let commands = if from_json {
                commands.join("\n")
            } else {
                printed(&sandbox, name, commands[0])
            };

            let mut shell = Command::new(&bash);
            shell
                .current_dir(&sandbox.dir)
                .env_clear()
                .env("PATH", &path)
                .envs(sandbox.variables());
            let run = Run::of(shell.arg("-ec").arg(&commands));
            assert_eq!(run.status, 0, "{commands:?}: {}", run.stderr);
            assert!(!sandbox.path("injected").exists(), "{commands:?}");
            run_on(&sandbox, &["why"], name).expect(0);
            tested += 1;
        }
        assert!(
            tested >= 2,
            "both `dyldoc fix` and `install_name_tool` are offered"
        );
    }
}
