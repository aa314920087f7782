//! The rules with real C++ targets, which Bazel 7 has built in. Linux programs are run, and Mac
//! programs are read by Apple's `otool`.

use std::fs;
use std::process::Command;

use super::Workspace;
use crate::support::{Run, apple_tool, assert_says, tool};

const ASPECT: &str = "--config=dyldoc";
const MAC: [&str; 2] = [
    "--platforms=//mac-toolchain:mac",
    "--extra_toolchains=//mac-toolchain:toolchain",
];
/// What the vendor's libraries add up to.
const ANSWER: &str = "42\n";

#[test]
fn the_rules_work_with_real_cc_targets() {
    let (Some(workspace), Some(_), Some(_)) =
        (Workspace::new("bazel-7"), tool("clang-19"), tool("g++"))
    else {
        return;
    };
    Run::of(Command::new("bash").arg(workspace.path("vendor/build.sh"))).expect(0);
    clients_fail_with_cc_import_and_run_with_ours(&workspace);
    shipped_runfiles_work_elsewhere(&workspace);
    the_test_rule_checks_imports(&workspace);
    the_aspect_reports_what_does_not_load(&workspace);
    mac_clients_record_names_that_resolve(&workspace);
    the_example_works_with_a_workspace_file(&workspace);
}

fn clients_fail_with_cc_import_and_run_with_ours(workspace: &Workspace) {
    let plain = workspace
        .bazel("run", &["//clients:plain_viewer"])
        .expect(127);
    assert_says(&plain.stderr, &["error while loading shared libraries"]);
    workspace.assert_tests(&[], &["//clients:map_test"], &["//clients:plain_map_test"]);
    for program in [
        "viewer",
        "indirect",
        "fixed_moved",
        "fixed_plain_viewer",
        "wrapper",
    ] {
        let run = workspace.bazel("run", &[&format!("//clients:{program}")]);
        assert_eq!(run.expect(0).stdout, ANSWER, "{program}");
    }
    let with_data = workspace.bazel("run", &["//clients:fixed_viewer", "clients/shapes.c"]);
    assert_eq!(with_data.expect(0).stdout, ANSWER);
    let from_copy = workspace.bazel("run", &["//clients:from_copy"]);
    assert_eq!(from_copy.expect(0).stdout, "41\n");
    workspace
        .bazel("build", &["//clients:answer", "//clients:wrapped"])
        .expect(0);
    for output in ["clients/answer.txt", "clients/wrapped.txt"] {
        assert_eq!(workspace.output(output), ANSWER);
    }

    let failed = workspace
        .bazel("build", &["//clients:plain_answer"])
        .expect(1);
    let log = workspace.sandbox.write("log", failed.stderr);
    let mut why = workspace.sandbox.command();
    why.current_dir(workspace.path(""))
        .args(["why", "--log"])
        .arg(log);
    assert_says(
        &Run::of(&mut why).expect(1).stdout,
        &["fix     change //clients:plain_answer from genrule to dyldoc_genrule"],
    );
    let incomplete = workspace
        .bazel("build", &["//vendor:geo_without_base"])
        .expect(1);
    assert_says(
        &incomplete.stderr,
        &["libbase.so.1 to the libraries attribute of //vendor:geo_without_base"],
    );
}

/// As remote execution or a package would have them: real files, somewhere else.
fn copy_runfiles(workspace: &Workspace, program: &str, to: &str) {
    let runfiles = workspace.path(&format!("bazel-bin/clients/{program}.runfiles"));
    let mut copy = Command::new("cp");
    Run::of(
        copy.arg("-RL")
            .arg(runfiles)
            .arg(workspace.sandbox.path(to)),
    )
    .expect(0);
}

fn shipped_runfiles_work_elsewhere(workspace: &Workspace) {
    // With this flag the program itself does not load libgeo, which only libmap needs.
    let as_needed = ["--linkopt=-Wl,--as-needed", "//clients:map_test"];
    workspace.bazel("build", &as_needed).expect(0);
    copy_runfiles(workspace, "map_test", "map_test");
    let others = ["indirect", "own_geo", "glob", "static_geo"];
    for program in others {
        workspace
            .bazel("build", &[&format!("//clients:{program}")])
            .expect(0);
        copy_runfiles(workspace, program, program);
    }
    for program in others.into_iter().chain(["map_test"]) {
        let file = workspace
            .sandbox
            .path(format!("{program}/_main/clients/{program}"));
        let run = Run::of(Command::new(file).env_clear().env("LD_DEBUG", "libs"));
        let run = run.expect(0);
        assert_eq!(run.stdout, ANSWER);
        let started = run
            .stderr
            .lines()
            .filter(|line| line.contains("calling init"));
        assert_eq!(
            started.filter(|line| line.contains("/libgeo")).count(),
            1,
            "{program}"
        );
    }
}

fn the_test_rule_checks_imports(workspace: &Workspace) {
    workspace.assert_tests(
        &[],
        &[
            "//vendor:imports_test",
            "//vendor:excluded_test",
            "//clients:shipped_test",
        ],
        &["//vendor:plain_base_test", "//clients:plain_shipped_test"],
    );
    assert_says(
        &workspace.test_log("vendor/plain_base_test"),
        &[
            "will look for it as libbase.so.1,",
            "make //vendor:plain_base a dyldoc_cc_import",
        ],
    );
}

fn the_aspect_reports_what_does_not_load(workspace: &Workspace) {
    let working = [
        ASPECT,
        "//app:all",
        "//cc:all",
        "//clients:all",
        "//vendor:all",
    ];
    let first = workspace.bazel("build", &working).expect(0);
    assert_says(&first.stderr, &["-sandbox"]);
    for report in [
        "viewer/viewer",
        "map_test/map_test",
        "shapes_shared/libshapes_shared.so",
    ] {
        assert_eq!(
            workspace.output(&format!("clients/_dyldoc/{report}.txt")),
            ""
        );
    }
    let second = workspace.bazel("build", &working).expect(0);
    assert_says(&second.stderr, &["INFO: 1 process: 1 internal."]);

    // This one runs, but only because another target was built. No sandbox hides that from it.
    workspace.bazel("run", &["//clients:undeclared"]).expect(0);
    let broken = [
        ASPECT,
        "--spawn_strategy=local",
        "//clients:undeclared",
        "//app:viewer_plain",
    ];
    assert_says(
        &workspace.bazel("build", &broken).expect(1).stderr,
        &[
            "undeclared cannot load libshapes_shared.so",
            "fix     make //third_party/tiles:tiles_plain a dyldoc_cc_import",
        ],
    );
    let twice = workspace.bazel("build", &[ASPECT, "//clients:renamed_geo"]);
    assert_says(
        &twice.expect(1).stderr,
        &["error[duplicate-library]: libmap.so loads a second copy of libgeo.so,"],
    );
    // Only the genrule reaches its tool.
    let tool = [ASPECT, "--output_groups=-default", "//clients:plain_answer"];
    assert_says(
        &workspace.bazel("build", &tool).expect(1).stderr,
        &["Checking that //clients:plain_viewer loads [for tool] failed"],
    );

    fs::write(workspace.path("BUILD"), "exports_files(['dyldoc.toml'])").unwrap();
    fs::write(workspace.path("dyldoc.toml"), "exclude = ['libtiles']").unwrap();
    let excluded = [
        ASPECT,
        "--@dyldoc//:config=//:dyldoc.toml",
        "//app:viewer_plain",
    ];
    workspace.bazel("build", &excluded).expect(0);
}

fn mac_clients_record_names_that_resolve(workspace: &Workspace) {
    let Some(otool) = apple_tool("otool") else {
        return;
    };
    let options = [&MAC[..], &[ASPECT]].concat();
    workspace.assert_tests(
        &options,
        &["//vendor:imports_test", "//clients:shipped_test"],
        &[],
    );
    let programs = ["//clients:indirect", "//clients:map_test"];
    workspace
        .bazel("build", &[&options, &programs[..]].concat())
        .expect(0);
    let names = |file: &str| {
        let listing = Run::of(
            Command::new(&otool)
                .arg("-L")
                .arg(workspace.path("bazel-bin").join(file)),
        );
        let listing = listing.expect(0).stdout;
        let names = listing
            .lines()
            .skip(1)
            .filter_map(|line| line.split_whitespace().next());
        names
            .filter(|name| !name.starts_with("/usr/lib/"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    for (file, expected) in [
        (
            "clients/map_test",
            "@rpath/libmap.dylib @rpath/libgeo.dylib",
        ),
        (
            "vendor/map/libmap.dylib",
            "@rpath/libmap.dylib @rpath/libgeo.dylib",
        ),
        (
            "vendor/geo/libgeo.dylib",
            "@rpath/libgeo.dylib @rpath/libbase.1.0.3.dylib",
        ),
    ] {
        assert_eq!(names(file), expected, "{file}");
    }
    assert_eq!(
        workspace.load_commands("vendor/geo/libgeo.dylib", "LC_RPATH"),
        ["@loader_path"]
    );
    copy_runfiles(workspace, "indirect", "mac");
    workspace
        .sandbox
        .run(["check", "--portable", "mac"])
        .expect(0);

    let plain = [&options, &["//clients:plain_map_test"][..]].concat();
    assert_says(
        &workspace.bazel("build", &plain).expect(1).stderr,
        &[
            "libmap.dylib has the install name libmap.dylib",
            "make //vendor:plain_geo a dyldoc_cc_import",
        ],
    );
    assert_says(
        &names("clients/plain_map_test"),
        &["libmap.dylib /usr/local/vendor/lib/libgeo.2.dylib"],
    );
}

fn the_example_works_with_a_workspace_file(workspace: &Workspace) {
    let options = ["--config=workspace", ASPECT];
    let tests = [
        "//cc:fixed_generator_test",
        "//third_party/tiles:tiles_test",
    ];
    workspace.assert_tests(&options, &tests, &[]);
    let run = workspace.bazel("run", &["--config=workspace", "//app:viewer"]);
    assert_eq!(run.expect(0).stdout, "12 tiles\n");
    workspace
        .bazel("build", &[&options[..], &["//cc:ops"]].concat())
        .expect(0);
    workspace
        .bazel("build", &[&options[..], &["//app:viewer_plain"]].concat())
        .expect(1);
}
