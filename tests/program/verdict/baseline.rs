//! Turning the gate on in a project that has findings: `--ignore` and a baseline.

use crate::support::macho::Macho;
use crate::support::packages::installable_wheel;
use crate::support::{Run, Sandbox, assert_says, items};

fn lacking(library: &str) -> Vec<u8> {
    Macho::executable().needs(library).bytes()
}

#[test]
fn ignore_goes_by_whole_components() {
    let sandbox = Sandbox::new();
    sandbox.write("tests/dist/app", Macho::executable().bytes());
    sandbox.write("tests/dist/old data/é/tool", lacking("/no/liba.dylib"));
    for (pattern, status) in [
        ("tool", 0),
        ("old data", 0),
        ("./tests/dist/old data/", 0),
        ("e\u{301}/t*", 0),
        ("dist/**/tool", 0),
        ("dist/*/tool", 1),
        ("data", 1),
        ("tests", 1),
    ] {
        let run = sandbox.run(["check", "tests/dist", "--ignore", pattern]);
        assert_eq!(run.status, status, "{pattern}: {}", run.stdout);
    }
}

#[test]
fn ignore_does_not_depend_on_where_the_project_lies() {
    let sandbox = Sandbox::new();
    sandbox.write("build/project/dist/tool", lacking("/no/liba.dylib"));
    let mut check = sandbox.command();
    check
        .args(["check", "dist", "--ignore", "build/**/tool"])
        .current_dir(sandbox.path("build/project"));
    Run::of(&mut check).expect(1);
}

#[test]
fn an_ignored_library_still_has_to_load_for_its_clients() {
    let sandbox = Sandbox::new();
    let library = Macho::dylib("@loader_path/liba.dylib").needs("/no/libb.dylib");
    sandbox.write("dist/liba.dylib", library.bytes());
    sandbox.write("dist/app", Macho::executable().bytes());
    sandbox.run_json("check dist --ignore liba.dylib").expect(0);
    sandbox.write("dist/app", lacking("@loader_path/liba.dylib"));
    sandbox.run_json("check dist --ignore liba.dylib").expect(1);
}

#[test]
fn a_baseline_holds_in_another_checkout_and_fails_only_what_is_new() {
    let sandbox = Sandbox::new();
    for (checkout, version) in [("one", "1.0"), ("two", "1.1")] {
        let stale = sandbox.path(format!("{checkout}/build/libz.dylib"));
        sandbox.write(
            format!("{checkout}/dist/z app"),
            lacking(&stale.display().to_string()),
        );
        let (name, bytes) = installable_wheel(
            "x",
            "macosx_11_0_arm64",
            &[("x/tool", lacking("@rpath/liba.dylib"))],
        );
        sandbox.write(
            format!(
                "{checkout}/dist/{}",
                name.replace("-1.0-", &format!("-{version}-"))
            ),
            bytes,
        );
    }
    sandbox
        .run_json("check one/dist --write-baseline known")
        .expect(0);
    let text = String::from_utf8(sandbox.read("known")).unwrap();
    assert_eq!(
        text.lines().skip(1).collect::<Vec<_>>(),
        [
            "error\tlibrary-not-loaded\tx-*-py3-none-macosx_11_0_arm64.whl/x/tool\t@rpath/liba.dylib",
            "error\tlibrary-not-loaded\tz app\tlibz.dylib",
        ]
    );
    sandbox.write("known", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let check = || sandbox.run_json("check two/dist --baseline known");
    assert_says(&check().expect(0).stdout, &["accepts 2 known problems"]);
    sandbox.write("two/dist/z app", lacking("/no/libnew.dylib"));
    let run = check().expect(1);
    assert_eq!(
        run.only("error", "library-not-loaded")["dependency"],
        "/no/libnew.dylib"
    );
    assert_says(&run.stdout, &["1 line for problems that were not found"]);
}

#[test]
fn only_a_baseline_is_read_or_replaced_as_one() {
    let sandbox = Sandbox::new();
    sandbox.write("dist/app", lacking("/no/liba.dylib"));
    sandbox.write("notes", "keep me\n");
    for option in ["--baseline", "--write-baseline"] {
        assert_says(
            &sandbox
                .run(["check", "dist", option, "notes"])
                .expect(2)
                .stderr,
            &["notes", "line 1"],
        );
    }
    assert_eq!(sandbox.read("notes"), b"keep me\n");
    sandbox
        .run_json("check dist absent --write-baseline known")
        .expect(1);
    assert!(!sandbox.path("known").exists());
}

#[test]
fn ci_formats_show_notes_when_the_terminal_does() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "dist/app",
        Macho::executable().needs_weakly("/no/liba.dylib").bytes(),
    );
    for (more, count) in [(&[][..], 0), (&["-v"], 1)] {
        let run = |format| sandbox.run([&["check", "dist", "--format", format], more].concat());
        assert_eq!(run("human").stdout.matches("note[").count(), count);
        assert_eq!(run("github").stdout.matches("::notice").count(), count);
        assert_eq!(
            items(&run("sarif").json()["runs"][0]["results"]).count(),
            count
        );
    }
}
