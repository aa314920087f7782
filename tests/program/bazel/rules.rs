//! `dyldoc_genrule`, `dyldoc_fixed_copy`, `dyldoc_test` and the toolchains, which need no C++ rules.

use std::fs;
use std::process::Command;

use super::Workspace;
use crate::support::{Run, assert_says, dyldoc_path, project, tool};

const GENERATED: &str = "// generated for CUDA 7050, 0 devices\n";

#[test]
fn the_rules_work_under_bazel_7() {
    the_rules_work_under("bazel-7");
}

#[test]
fn the_rules_work_under_bazel_9() {
    the_rules_work_under("bazel");
}

fn add_mac_files(workspace: &Workspace) {
    let sandbox = &workspace.sandbox;
    let copy = |from: &str, to: &str| sandbox.copy(project(from), workspace.path(to));
    copy(
        "fixtures-macho/bazel-tree/bazel-bin/cc/gen_ops",
        "mac/gen_ops",
    );
    let solib =
        "fixtures-macho/bazel-tree/bazel-bin/_solib_darwin/_U_S_Sthird_Uparty_Scuda_Ccudart";
    copy(
        &format!("{solib}/libcudart.7.5.dylib"),
        "mac/cuda/libcudart.7.5.dylib",
    );
    copy("fixtures-macho/universal/client", "mac/client");
    copy(
        "fixtures-macho/universal/libshapes.dylib",
        "mac/libshapes.dylib",
    );
    let library = copy(
        "fixtures-macho/universal/libshapes.dylib",
        "mac/vendor/libshapes.dylib",
    );
    let mut edit = sandbox.command();
    edit.args([
        "edit",
        "-id",
        "/Users/vendor/libshapes.dylib",
        "-add_rpath",
        "/Users/vendor/lib",
    ]);
    Run::of(
        edit.args(["-add_rpath", "@loader_path/../absent"])
            .arg(library),
    )
    .expect(0);
}

fn the_rules_work_under(release: &str) {
    let Some(workspace) = Workspace::new(release) else {
        return;
    };
    add_mac_files(&workspace);
    the_plain_genrule_fails_and_the_wrapped_one_builds(&workspace);
    tools_are_wrapped_wherever_they_are_commands_and_nowhere_else(&workspace);
    fixed_copies_are_portable(&workspace);
    the_test_rule_judges_what_is_shipped(&workspace);
    a_fixed_copy_keeps_data_and_takes_libraries_from_runfiles(&workspace);
    the_program_can_be_run(&workspace);
    the_aspect_checks_a_program_of_another_repository(&workspace);
    two_clean_builds_give_the_same_bytes(&workspace);
    // The test only reads files, so it runs here whatever they are built for.
    workspace.assert_tests(&["--platforms=//mac:platform"], &["//mac:fixed_test"], &[]);
    what_cannot_be_repaired_fails_with_the_diagnosis(&workspace);
    a_registered_toolchain_supplies_the_program(&workspace);
    a_pinned_download_supplies_the_program(&workspace);
}

fn the_plain_genrule_fails_and_the_wrapped_one_builds(workspace: &Workspace) {
    let plain = workspace.bazel("build", &["//cc:ops_plain"]).expect(1);
    assert_says(
        &plain.stderr,
        &["error while loading shared libraries: libcudart.so.7.5"],
    );
    let wrapped = workspace.bazel("build", &["//cc:ops"]).expect(0);
    assert_says(
        &wrapped.stderr,
        &["dyldoc: gen_ops cannot load libcudart.so.7.5; starting it with LD_LIBRARY_PATH set."],
    );
    assert_says(&wrapped.stderr, &["-sandbox"]);
    assert_eq!(workspace.output("cc/ops.h"), GENERATED);
}

fn tools_are_wrapped_wherever_they_are_commands_and_nowhere_else(workspace: &Workspace) {
    // The package's rules compare their own results, and a tool that is not wrapped cannot start.
    workspace
        .bazel("build", &["//forms:all", "//odd names:all"])
        .expect(0);
    assert_eq!(
        workspace.output("forms/data.txt"),
        workspace.output("forms/data_plain.txt")
    );
    assert_says(&workspace.output("forms/data.txt"), &["bin/cc/gen_ops"]);
    for output in [
        "forms/selected.h",
        "forms/searched.h",
        "odd names/the ops.h",
        "odd names/fixed.h",
    ] {
        assert_eq!(workspace.output(output), GENERATED, "{output}");
    }
}

fn fixed_copies_are_portable(workspace: &Workspace) {
    workspace
        .bazel(
            "build",
            &["//mac:fixed", "//mac:fixed_library", "//cc:fixed_generator"],
        )
        .expect(0);
    assert_eq!(
        workspace.load_commands("mac/fixed/gen_ops", "LC_RPATH"),
        ["@loader_path"]
    );
    let library = "mac/fixed_library/libshapes.dylib";
    assert_eq!(
        workspace.load_commands(library, "LC_ID_DYLIB"),
        ["@rpath/libshapes.dylib"; 2]
    );
    assert_eq!(workspace.load_commands(library, "LC_RPATH"), [""; 0]);
    let mut verify = Command::new("python3");
    verify
        .arg(project("scripts/verify-signature.py"))
        .current_dir(workspace.path("bazel-bin"));
    Run::of(verify.args([
        "mac/fixed/gen_ops",
        "mac/fixed/libcudart.7.5.dylib",
        library,
    ]))
    .expect(0);

    // As remote execution or a package would have it: real files, somewhere else.
    let built = workspace.path("bazel-bin/cc/fixed_generator");
    Run::of(
        Command::new("cp")
            .arg("-RL")
            .arg(&built)
            .arg(workspace.sandbox.path("moved")),
    )
    .expect(0);
    fs::remove_file(workspace.sandbox.path("moved/libcudart.so.7.5")).unwrap();
    let runfiles = "gen_ops.runfiles/_main/cc/fixed_generator/gen_ops";
    for program in [
        built.join("gen_ops"),
        built.join(runfiles),
        workspace.sandbox.path("moved").join(runfiles),
    ] {
        assert_eq!(
            Run::of(Command::new(program).env_clear()).expect(0).stdout,
            GENERATED
        );
    }
}

fn the_test_rule_judges_what_is_shipped(workspace: &Workspace) {
    let passing = [
        "//mac:fixed_test",
        "//mac:declared_test",
        "//mac:excluded_test",
        "//cc:fixed_generator_test",
        "//forms:odd_names_test",
    ];
    let failing = [
        "//mac:original_test",
        "//mac:undeclared_test",
        "//mac:denied_test",
        "//mac:no_binary_test",
        "//cc:generator_test",
    ];
    workspace.assert_tests(&[], &passing, &failing);
    let log = |test: &str| workspace.test_log(&format!("mac/{test}"));
    assert_says(&log("original_test"), &["cause[origin-in-rpath]"]);
    assert_says(
        &log("undeclared_test"),
        &["client cannot load @rpath/libshapes.dylib"],
    );
    assert_says(&log("denied_test"), &["error[not-portable]"]);
    assert_says(&log("no_binary_test"), &["no binaries were checked"]);
}

fn two_clean_builds_give_the_same_bytes(workspace: &Workspace) {
    let outputs = [
        "cc/ops.h",
        "cc/fixed_generator/gen_ops",
        "mac/fixed/gen_ops",
        "mac/fixed/libcudart.7.5.dylib",
        "mac/fixed_library/libshapes.dylib",
        "mac/fixed_test.sh",
    ];
    let read = || outputs.map(|output| fs::read(workspace.path("bazel-bin").join(output)).unwrap());
    let first = read();
    Run::of(workspace.command().arg("clean")).expect(0);
    workspace
        .bazel(
            "build",
            &["//cc:ops", "//cc:fixed_generator", "//mac:fixed_test"],
        )
        .expect(0);
    assert!(read() == first);
    for (output, bytes) in outputs.iter().zip(first) {
        let text = String::from_utf8_lossy(&bytes);
        for path in [
            workspace.sandbox.dir.to_str().unwrap(),
            "/tmp/",
            "sandbox/",
            "execroot",
            "/Users/",
        ] {
            assert!(!text.contains(path), "{output} holds {path}");
        }
    }
}

fn what_cannot_be_repaired_fails_with_the_diagnosis(workspace: &Workspace) {
    let rules = workspace.path("cc/BUILD.bazel");
    let whole = fs::read_to_string(&rules).unwrap();
    fs::write(
        &rules,
        whole.replace(r#"libraries = ["//third_party/cuda:cudart"],"#, ""),
    )
    .unwrap();
    for target in ["//cc:ops", "//cc:fixed_generator"] {
        let failed = workspace.bazel("build", &[target]).expect(1);
        assert_says(
            &failed.stderr,
            &[
                "error[library-not-loaded]: gen_ops cannot load libcudart.so.7.5",
                &format!("has libcudart.so.7.5 to the libraries attribute of {target}"),
            ],
        );
        assert!(
            !failed.stderr.contains("error while loading"),
            "{}",
            failed.stderr
        );
    }
    fs::write(&rules, whole).unwrap();
    assert_says(
        &workspace
            .bazel("build", &["//mac:fixed_text"])
            .expect(1)
            .stderr,
        &["BUILD.bazel is "],
    );
}

fn a_registered_toolchain_supplies_the_program(workspace: &Workspace) {
    let absent = "--repo_env=DYLDOC=/absent/dyldoc";
    assert_says(
        &workspace
            .bazel("build", &[absent, "//cc:ops"])
            .expect(1)
            .stderr,
        &["register a dyldoc_toolchain"],
    );
    workspace
        .sandbox
        .copy(dyldoc_path(), "module/example/toolchain/dyldoc");
    workspace
        .bazel(
            "test",
            &[absent, "--extra_toolchains=//toolchain", "//cc:all"],
        )
        .expect(0);
    assert_eq!(workspace.output("cc/ops.h"), GENERATED);
}

fn a_fixed_copy_keeps_data_and_takes_libraries_from_runfiles(workspace: &Workspace) {
    let run = workspace
        .bazel("run", &["//forms:fixed_with_data"])
        .expect(0);
    assert_eq!(run.stdout, GENERATED);
    let data = "forms/fixed_with_data/gen_ops.runfiles/_main/cc/gen_ops.c";
    assert_says(&workspace.output(data), &["int main"]);
}

fn the_program_can_be_run(workspace: &Workspace) {
    // The path is relative to the directory that Bazel was started in.
    let why = workspace
        .bazel("run", &["@dyldoc//:dyldoc", "--", "why", "mac/gen_ops"])
        .expect(1);
    assert_says(
        &why.stdout,
        &["gen_ops cannot load @rpath/libcudart.7.5.dylib"],
    );
    workspace
        .bazel("run", &["//forms:with_library"])
        .expect(127);
    for wrapper in ["@dyldoc//:dyldoc", "@dyldoc//:dyldoc run --"] {
        let wrapper = format!("--run_under={wrapper}");
        let run = workspace
            .bazel("run", &[&wrapper, "//forms:with_library"])
            .expect(0);
        assert_eq!(run.stdout, GENERATED);
    }
}

fn a_pinned_download_supplies_the_program(workspace: &Workspace) {
    let Some(tar) = tool("tar") else {
        return;
    };
    let sandbox = &workspace.sandbox;
    let script = format!(
        "#!/bin/sh\necho pinned >&2\nexec '{}' \"$@\"\n",
        dyldoc_path()
    );
    sandbox.write_script("release/dyldoc", &script);
    Run::of(Command::new(tar).current_dir(&sandbox.dir).args([
        "-czf",
        "release.tar.gz",
        "release",
    ]))
    .expect(0);
    let module = fs::read_to_string(workspace.path("MODULE.bazel")).unwrap();
    let build_with = |file: &str, hashed: &str| {
        let hash = Run::of(Command::new("sha256sum").arg(sandbox.path(hashed))).stdout;
        let (hash, cpu, url) = (&hash[..64], std::env::consts::ARCH, sandbox.path(file));
        // The Mac's program does not exist, and must not be fetched.
        let pins = format!(
            "{module}pins = use_extension('@dyldoc//:extensions.bzl', 'dyldoc')\n\
             pins.binary(os = 'macos', cpu = 'arm64', url = 'file:///absent', sha256 = '{:064}')\n\
             pins.binary(os = 'linux', cpu = '{cpu}', url = 'file://{}', sha256 = '{hash}')\n",
            0,
            url.display()
        );
        fs::write(workspace.path("MODULE.bazel"), pins).unwrap();
        let offline = ["--norepository_disable_download", "--repository_cache="];
        workspace.bazel(
            "run",
            &[&offline[..], &["@dyldoc//:dyldoc", "--", "--version"]].concat(),
        )
    };
    for file in ["release/dyldoc", "release.tar.gz"] {
        assert_says(&build_with(file, file).expect(0).stderr, &["pinned\n"]);
    }
    let wrong = build_with("release/dyldoc", "release.tar.gz").expect(1);
    assert_says(&wrong.stderr, &["Checksum was"]);
}

/// Such a program may have no runfile in the main repository, which is its working directory.
fn the_aspect_checks_a_program_of_another_repository(workspace: &Workspace) {
    let rule =
        "genrule(name = 'copy', outs = ['true'], cmd = 'cp /bin/true $@', executable = True)";
    workspace.sandbox.write("module/other/BUILD", rule);
    workspace
        .bazel("build", &["--config=dyldoc", "@dyldoc//other:copy"])
        .expect(0);
    let mut broken = workspace.bazel("build", &["--config=dyldoc", "//forms:with_library"]);
    broken = broken.expect(1);
    assert_says(&broken.stderr, &["gen_ops cannot load libcudart.so.7.5"]);
}
