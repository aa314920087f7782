//! Snapshots of the output for people. `INSTA_UPDATE=always cargo test --test program output::`
//! renews them.

#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod linux;

use crate::support::macho::Macho;
use crate::support::{Run, Sandbox, assert_says, installed, project};

fn at_width(sandbox: &Sandbox, columns: &str, command: &str) -> Run {
    Run::of(
        sandbox
            .command()
            .args(command.split(' '))
            .env("COLUMNS", columns),
    )
}

fn transcript(sandbox: &Sandbox, commands: &[&str]) -> String {
    let run = |command: &&str| {
        let run = at_width(sandbox, "80", command);
        format!(
            "$ dyldoc {command}\n{}{}[{}]\n\n",
            run.stdout, run.stderr, run.status
        )
    };
    commands
        .iter()
        .map(run)
        .collect::<String>()
        .replace(sandbox.dir.to_str().unwrap(), "")
}

#[test]
fn the_bazel_fixture_from_failure_to_cure() {
    let sandbox = Sandbox::new();
    sandbox.copy(project("fixtures-macho/bazel-tree/bazel-bin"), "bazel-bin");
    let commands = [
        "why",
        "why -v",
        "tree",
        "fix --dry-run",
        "fix",
        "tree",
        "tree --format dot",
        "show",
    ];
    let commands = commands.map(|command| format!("{command} bazel-bin/cc/gen_ops"));
    let mut commands: Vec<&str> = commands.iter().map(String::as_str).collect();
    commands.push("why bazel-bin/cc/gen_ops cudart");
    insta::assert_snapshot!(transcript(&sandbox, &commands));
}

#[test]
fn several_causes_in_one_tree() {
    let sandbox = Sandbox::new();
    let tool = Macho::executable()
        .rpath("@loader_path/../lib")
        .rpath("/Users/me/build");
    let tool = [
        "@rpath/libicu.55.dylib",
        "@rpath/liba.dylib",
        "@rpath/libb.dylib",
        "@rpath/libold.dylib",
    ]
    .iter()
    .fold(tool, Macho::needs);
    sandbox.write(
        "app/bin/tool",
        tool.needs_weakly("/opt/libw.dylib")
            .imports("__ZN4fern4openEi", "@rpath/libold.dylib")
            .bytes(),
    );
    sandbox.write(
        "app/lib/libicu.56.dylib",
        Macho::dylib("@rpath/libicu.56.dylib").bytes(),
    );
    sandbox.write(
        "app/lib/libold.dylib",
        Macho::dylib("@rpath/libold.dylib").bytes(),
    );
    sandbox.write(
        "app/lib/x/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "app/lib/x/libb.dylib",
        Macho::dylib("@rpath/libb.dylib").bytes(),
    );
    insta::assert_snapshot!(transcript(
        &sandbox,
        &[
            "why --root . app/bin/tool",
            "check --root . app",
            "fix --root . app"
        ]
    ));
}

#[test]
fn the_tree_of_opencv_shows_each_file_once() {
    let Some(package) = installed("corpus/unpacked/opencv_python_headless/cv2") else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.copy(package, "cv2");
    let tree = transcript(&sandbox, &["tree --root . cv2/cv2.abi3.so"]);
    let graph = sandbox.run_json("tree --root . cv2/cv2.abi3.so").json();
    let files = graph["images"].as_array().unwrap().iter();
    for path in files.filter_map(|file| file["path"].as_str()?.strip_prefix("/cv2/.dylibs/")) {
        assert_eq!(tree.matches(path).count(), 1, "{path}\n{tree}");
    }
    insta::assert_snapshot!(tree);
}

/// A tool with one error and one note.
fn broken_tool() -> Sandbox {
    let sandbox = Sandbox::new();
    let tool = Macho::executable()
        .rpath("$ORIGIN/../a directory with a long name, and with spaces in it/and another")
        .needs("@rpath/liba.dylib")
        .needs_weakly("/opt/libweak.dylib");
    sandbox.write("bin/tool", tool.bytes());
    sandbox.write(
        "a directory with a long name, and with spaces in it/and another/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox
}

#[test]
fn a_narrow_terminal_breaks_prose_but_no_path_or_command() {
    let sandbox = broken_tool();
    let whole = sandbox.run(["why", "bin/tool"]).expect(1).stdout;
    let narrow = at_width(&sandbox, "40", "why bin/tool").stdout;
    assert!(
        narrow.split_whitespace().eq(whole.split_whitespace()),
        "{narrow}"
    );
    let command = whole
        .lines()
        .find(|line| line.contains("install_name_tool"));
    assert_says(&narrow, &[command.unwrap().trim()]);
    for line in narrow.lines() {
        if line.contains("a directory with") {
            assert_says(line, &["and with spaces in it/and another"]);
        } else if !line.contains(['/', '^']) {
            assert!(line.chars().count() <= 40, "{line}");
        }
    }
}

#[test]
fn quiet_tells_only_of_errors() {
    let sandbox = broken_tool();
    assert_says(
        &sandbox.run(["why", "bin/tool"]).stdout,
        &["error[", "note["],
    );
    for command in ["why", "check"] {
        let quiet = sandbox.run([command, "-q", "bin/tool"]).expect(1).stdout;
        assert!(
            quiet.contains("error[") && !quiet.contains("note["),
            "{quiet}"
        );
    }
    for command in ["fix", "why", "check"] {
        let quiet = sandbox.run([command, "-q", "bin/tool"]).expect(0);
        assert_eq!(quiet.stdout + &quiet.stderr, "");
    }
}

#[test]
fn color_is_given_on_request_and_changes_no_word() {
    let sandbox = broken_tool();
    let why = |when| {
        sandbox
            .run(["why", "--color", when, "bin/tool"])
            .expect(1)
            .stdout
    };
    assert!(why("always").contains("\x1b[") && !why("auto").contains('\x1b'));
    assert_eq!(console::strip_ansi_codes(&why("always")), why("never"));
    sandbox.run_json("why --color always bin/tool").json();
}

#[test]
fn a_flag_of_another_command_names_that_command() {
    let sandbox = Sandbox::new();
    let refusal = |command, flag| sandbox.run([command, flag, "cv2"]).expect(2).stderr;
    for command in ["fix", "check", "tree"] {
        let said = refusal(command, "--import");
        assert_says(&said, &["'--import' is a flag of 'dyldoc why'\n"]);
        assert!(!said.contains("--portable"), "{said}");
    }
    // A slip of the hand still gets the nearest flag.
    assert_says(&refusal("check", "--portabel"), &["'--portable'"]);
}

#[test]
fn explain_teaches_the_terms() {
    let sandbox = Sandbox::new();
    for (term, meaning) in [
        ("slice", "architecture"),
        ("host", "program"),
        ("image", "library"),
    ] {
        assert_says(&sandbox.run(["explain", term]).expect(0).stdout, &[meaning]);
    }
}
