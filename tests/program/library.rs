//! Compares the library with the program: they give the same answers, write the same files and
//! share one journal.

use std::fmt::Display;
use std::path::Path;

use dyldoc::{ErrorKind, Options, Report, Verdict};
use serde::Serialize;
use serde_json::{Value, json};

use crate::support::{Run, Sandbox};

const PROGRAM: &str = "tree/bazel-bin/cc/gen_ops";

fn broken_tree() -> (Sandbox, Options) {
    let sandbox = Sandbox::new();
    sandbox.copy(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures-macho/bazel-tree"),
        "tree",
    );
    let mut options = Options::default();
    options.clean_env = true;
    options.arch = Some("arm64".into());
    options.cwd = Some(sandbox.path(""));
    options.state_dir = Some(sandbox.state.clone());
    (sandbox, options)
}

/// Runs the program with the same options as [`broken_tree`], and returns its JSON.
fn program(sandbox: &Sandbox, words: &[&str], path: &Path) -> Value {
    let cwd = sandbox.path("");
    let options = [
        path.to_str().unwrap(),
        "--clean-env",
        "--cwd",
        cwd.to_str().unwrap(),
        "--arch=arm64",
        "--format=json",
    ];
    // The library sees this machine as it is, so the program must too.
    let mut command = sandbox.command();
    command.env_remove("DYLDOC_IGNORE_THIS_MAC");
    Run::of(command.args(words.iter().chain(&options))).json()
}

#[track_caller]
fn assert_same(report: &Report, document: &Value) {
    assert_eq!(
        format!("{:?}", report.verdict()).to_lowercase(),
        document["verdict"]
    );
    assert_eq!(
        json!(report.assumptions().collect::<Vec<_>>()),
        document["assumptions"]
    );
    assert_eq!(
        report.images().len(),
        document["images"].as_array().unwrap().len()
    );
    let expected = document["findings"].as_array().unwrap();
    assert_eq!(report.findings().len(), expected.len());
    for (finding, expected) in report.findings().zip(expected) {
        assert_eq!(finding.message(), expected["message"]);
        let causes = finding
            .causes()
            .map(|cause| json!({ "code": cause.code(), "message": cause.message() }));
        assert_eq!(causes.collect::<Value>(), expected["causes"]);
        let commands = finding
            .fixes()
            .map(|fix| json!(fix.commands().collect::<Vec<_>>()));
        let expected = expected["fixes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|fix| fix["commands"].clone());
        assert_eq!(commands.collect::<Value>(), expected.collect::<Value>());
    }
}

#[test]
fn a_diagnosis_matches_the_programs() {
    let (sandbox, mut options) = broken_tree();
    let (file, tree) = (sandbox.path(PROGRAM), sandbox.path("tree"));
    let report = dyldoc::why(&file, &options).unwrap();
    assert_same(&report, &program(&sandbox, &["why"], &file));
    let mut fixes = report.findings().next().unwrap().fixes();
    let first_fix = fixes.find(|fix| !fix.at_source()).unwrap();
    assert!(
        first_fix
            .commands()
            .next()
            .unwrap()
            .starts_with("dyldoc fix ")
    );

    let text = format!(
        "dyld: Library not loaded: @rpath/libcudart.7.5.dylib\n  Referenced from: {}\n  Reason: image not found\n",
        file.display()
    );
    let log = sandbox.write("log.txt", &text);
    let report = dyldoc::why_log(text.as_bytes(), &options).unwrap();
    assert_same(&report, &program(&sandbox, &["why", "--log"], &log));
    assert_eq!(
        report
            .findings()
            .next()
            .unwrap()
            .causes()
            .next()
            .unwrap()
            .code(),
        "origin-in-rpath"
    );

    assert_same(
        &dyldoc::check([&tree], &options).unwrap(),
        &program(&sandbox, &["check"], &tree),
    );
    options.allow = vec!["origin-in-rpath".into()];
    let report = dyldoc::check([&tree], &options).unwrap();
    assert_same(
        &report,
        &program(&sandbox, &["check", "--allow=origin-in-rpath"], &tree),
    );
    assert_eq!(report.verdict(), Verdict::Loads);
}

#[test]
fn a_plan_writes_what_the_program_writes_and_either_can_undo_it() {
    let (sandbox, options) = broken_tree();
    let (file, original) = (sandbox.path(PROGRAM), sandbox.read(PROGRAM));
    let plan = dyldoc::fix([&file], &options).unwrap();
    assert_same(plan.report(), &program(&sandbox, &["fix", "-n"], &file));
    assert_eq!(plan.paths().collect::<Vec<_>>(), [&file]);
    assert_eq!(sandbox.read(PROGRAM), original);

    assert!(plan.commit().unwrap().can_be_undone());
    let repaired = sandbox.read(PROGRAM);
    assert_ne!(repaired, original);
    sandbox.run(["undo"]).expect(0);
    assert_eq!(sandbox.read(PROGRAM), original);

    program(&sandbox, &["fix"], &file);
    assert_eq!(sandbox.read(PROGRAM), repaired);
    assert_eq!(
        dyldoc::undo(&options).unwrap().paths().collect::<Vec<_>>(),
        [&file]
    );
    assert_eq!(sandbox.read(PROGRAM), original);
    assert_eq!(
        dyldoc::undo(&options).unwrap_err().kind(),
        ErrorKind::NothingToUndo
    );
}

#[test]
fn a_bundle_matches_the_programs() {
    let (sandbox, mut options) = broken_tree();
    let dir = sandbox.path("tree/bazel-bin/cc");
    options.output = Some(sandbox.path("by-library"));
    let plan = dyldoc::bundle(&dir, &options).unwrap();
    assert_eq!(plan.report().verdict(), Verdict::Loads);
    plan.commit().unwrap();
    program(&sandbox, &["bundle", "-o", "by-program"], &dir);
    assert_eq!(
        sandbox.read("by-library/gen_ops"),
        sandbox.read("by-program/gen_ops")
    );
    assert_ne!(sandbox.read("by-library/gen_ops"), sandbox.read(PROGRAM));
    sandbox.run(["check", "--portable", "by-library"]).expect(0);
}

#[test]
fn a_file_that_changes_after_it_was_planned_is_left_alone() {
    let (sandbox, options) = broken_tree();
    let plan = dyldoc::fix([sandbox.path(PROGRAM)], &options).unwrap();
    std::fs::remove_file(sandbox.path(PROGRAM)).unwrap();
    sandbox.write(PROGRAM, "a newer build");
    assert_eq!(plan.commit().unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(sandbox.read(PROGRAM), b"a newer build");
}

#[test]
fn an_error_has_a_kind() {
    let (sandbox, mut options) = broken_tree();
    let why = |path| dyldoc::why(path, &options).unwrap_err().kind();
    assert_eq!(why(sandbox.path("absent")), ErrorKind::Unreadable);
    assert_eq!(
        why(sandbox.write("notes.txt", "no binary")),
        ErrorKind::InvalidInput
    );
    assert_eq!(
        dyldoc::why_log(&b"all is well"[..], &options)
            .unwrap_err()
            .kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(
        dyldoc::fix([""; 0], &options).unwrap_err().kind(),
        ErrorKind::InvalidOption
    );
    options.deny = vec!["no-such-code".into()];
    assert_eq!(
        dyldoc::check([sandbox.path("tree")], &options)
            .unwrap_err()
            .kind(),
        ErrorKind::InvalidOption
    );
}

#[test]
fn plans_and_errors_cross_threads_and_unwinding() {
    fn sendable<T: Send + Sync + 'static>() {}
    fn unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    sendable::<(dyldoc::Plan, dyldoc::Receipt)>();
    unwind_safe::<(dyldoc::Error, Options, Report)>();
}

/// Runs the program in `/`, where it prints absolute paths as the library does.
fn run_in_root_dir(sandbox: &Sandbox, format: &str, words: &[&str]) -> Run {
    let mut command = sandbox.command();
    command
        .current_dir("/")
        .env_remove("DYLDOC_IGNORE_THIS_MAC");
    Run::of(
        command
            .args([words[0], "--format", format])
            .args(&words[1..]),
    )
}

/// Asserts that `value` serializes to the program's JSON and displays as its text.
#[track_caller]
fn assert_same_output(sandbox: &Sandbox, value: &(impl Serialize + Display), words: &[&str]) {
    let text = run_in_root_dir(sandbox, "human", words);
    let json = run_in_root_dir(sandbox, "json", words);
    assert_eq!(json!(value), json.json(), "{words:?}");
    assert_eq!(value.to_string(), text.stdout, "{words:?}");
}

#[test]
fn every_result_prints_and_serializes_as_in_the_program() {
    let (sandbox, _) = broken_tree();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures-macho");
    sandbox.copy(fixtures.join("symbols/chained"), "tree/good");
    let paths = [PROGRAM, "tree", "tree/good/client"].map(|path| sandbox.path(path));
    let [bad, tree, good] = paths.each_ref().map(|path| path.to_str().unwrap());
    let mut options = Options::default();
    options.root = Some(tree.into());
    let options = &options;
    let root = &*format!("--root={tree}");

    for (report, words) in [
        (dyldoc::why(bad, options), &["why", root, bad][..]),
        (dyldoc::tree(bad, options), &["tree", root, bad]),
        (dyldoc::check([tree], options), &["check", root, tree]),
        (
            dyldoc::why_library(bad, "cudart", options),
            &["why", root, bad, "cudart"],
        ),
        (
            dyldoc::why_library(tree, "cudart", options),
            &["why", root, tree, "cudart"],
        ),
        (
            dyldoc::why_symbol(good, "shape_corners", options),
            &["why", root, good, "--symbol=shape_corners"],
        ),
        (
            dyldoc::why_dlopen(good, "libx.dylib", options),
            &["why", root, "--dlopen=libx.dylib", "--host", good],
        ),
    ] {
        assert_same_output(&sandbox, &report.unwrap(), words);
    }
    let plan = dyldoc::fix([bad], options).unwrap();
    assert_same_output(&sandbox, &plan, &["fix", "-n", root, bad]);
    let dir = &*format!("{tree}/bazel-bin/cc");
    let plan = dyldoc::bundle(dir, options).unwrap();
    assert_same_output(&sandbox, &plan, &["bundle", "-n", root, dir]);
    let binary = dyldoc::show(good, options).unwrap();
    assert_same_output(&sandbox, &binary, &["show", "--symbols", good]);
    let dyldoc::Run::Starts(launch) = dyldoc::plan_run(bad, ["a b"], options).unwrap() else {
        panic!("an environment variable makes it load");
    };
    assert_same_output(&sandbox, &launch, &["run", "-n", root, bad, "a b"]);

    let report = dyldoc::check([tree], options).unwrap();
    let sarif = run_in_root_dir(&sandbox, "sarif", &["check", root, tree]);
    assert_eq!(report.to_sarif(), sarif.stdout);
    let github = run_in_root_dir(&sandbox, "github", &["check", root, tree]);
    assert_eq!(report.to_github_annotations(), github.stdout);
    assert_eq!(
        dyldoc::explain("rpath").unwrap(),
        sandbox.run(["explain", "rpath"]).stdout
    );
    assert!(dyldoc::explain("no such topic").is_err());
    assert_eq!(dyldoc::explain_index(), sandbox.run(["explain"]).stdout);
}
