//! The module in `bazel/` and its example, under real Bazel: offline, sandboxed, and with one
//! server for everything.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Run, Sandbox, assert_says, dyldoc_path, installed, project, tool};

const GENERATED: &str = "// generated for CUDA 7050, 0 devices\n";

/// A copy of the example, with the packages of `tests/bazel/` added.
struct Workspace {
    sandbox: Sandbox,
    prefix: PathBuf,
}

impl Workspace {
    fn new() -> Option<Self> {
        let (prefix, python) = (installed("bazel")?, tool("python3")?);
        tool("gcc").and(tool("llvm-objdump-19"))?;
        let workspace = Self {
            sandbox: Sandbox::new(),
            prefix,
        };
        let sandbox = &workspace.sandbox;
        sandbox.copy(project("bazel"), "module");
        let copy = |from: &str, to: &str| {
            sandbox.copy(project(from), Path::new("module/example").join(to))
        };
        for package in ["forms", "mac", "odd names"] {
            copy(
                &format!("tests/bazel/{}", package.replace(' ', "-")),
                package,
            );
        }
        let module = fs::read_to_string(workspace.path("MODULE.bazel")).unwrap();
        sandbox.write(
            "module/example/MODULE.bazel",
            module + "bazel_dep(name = 'rules_cc', version = '0.2.14')\n",
        );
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

        let mut registry = Command::new(python);
        registry
            .arg(project("scripts/offline-bazel-registry.py"))
            .arg(workspace.prefix.join("bin/bazel-real"));
        Run::of(registry.arg(sandbox.path("registry"))).expect(0);
        Some(workspace)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.sandbox.path("module/example").join(relative)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.prefix.join("bin/bazel-real"));
        command
            .current_dir(self.path(""))
            .env("JAVA_HOME", self.prefix.join("lib/jvm"));
        command.env("DYLDOC", dyldoc_path()).args([
            "--nosystem_rc",
            "--nohome_rc",
            "--max_idle_secs=120",
        ]);
        // conda-forge's Bazel can unpack its helper programs only inside its own prefix.
        command
            .arg("--output_user_root")
            .arg(self.prefix.join("share/bazel"));
        command
            .arg("--output_base")
            .arg(self.sandbox.path("output"));
        command
            .arg("--bazelrc")
            .arg(self.sandbox.path("registry/bazelrc"));
        command.arg("--host_jvm_args=-XX:TieredStopAtLevel=1");
        command
    }

    fn bazel(&self, verb: &str, words: &[&str]) -> Run {
        let options = [
            "--spawn_strategy=sandboxed",
            "--noshow_progress",
            "--test_output=errors",
            "--keep_going",
        ];
        Run::of(self.command().arg(verb).args(options).args(words))
    }

    fn output(&self, relative: &str) -> String {
        fs::read_to_string(self.path("bazel-bin").join(relative)).unwrap()
    }

    /// The values of one kind of load command in an output, as LLVM reads them.
    fn load_commands(&self, file: &str, kind: &str) -> Vec<String> {
        let mut objdump = Command::new("llvm-objdump-19");
        let listing = Run::of(
            objdump
                .args(["--macho", "--arch=all", "--private-headers"])
                .arg(self.path("bazel-bin").join(file)),
        )
        .expect(0)
        .stdout;
        let commands = listing
            .split("Load command")
            .filter(|command| command.contains(&format!("cmd {kind}\n")));
        commands
            .map(|command| {
                command
                    .lines()
                    .nth(3)
                    .unwrap()
                    .split_whitespace()
                    .nth(1)
                    .unwrap()
                    .to_owned()
            })
            .collect()
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // This also stops the server, and removes directories that are read-only.
        let _ = self.command().args(["clean", "--expunge"]).output();
        let _ = self.command().arg("shutdown").output();
    }
}

#[test]
fn the_rules_work_under_real_bazel() {
    let Some(workspace) = Workspace::new() else {
        return;
    };
    the_plain_genrule_fails_and_the_wrapped_one_builds(&workspace);
    tools_are_wrapped_wherever_they_are_commands_and_nowhere_else(&workspace);
    fixed_copies_are_portable(&workspace);
    the_test_rule_judges_what_is_shipped(&workspace);
    two_clean_builds_give_the_same_bytes(&workspace);
    what_cannot_be_repaired_fails_with_the_diagnosis(&workspace);
    a_registered_toolchain_supplies_the_program(&workspace);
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
        "forms/cc_library.h",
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
    let tested = workspace
        .bazel("test", &[&passing[..], &failing].concat())
        .expect(3);
    let all = tested.stdout + &tested.stderr;
    for (tests, result) in [(&passing[..], "PASSED"), (&failing, "FAILED")] {
        for test in tests {
            assert!(
                all.lines()
                    .any(|line| line.starts_with(test) && line.contains(result)),
                "{test}:\n{all}"
            );
        }
    }
    let log = |test: &str| {
        fs::read_to_string(workspace.path(&format!("bazel-testlogs/mac/{test}/test.log"))).unwrap()
    };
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
            &["error[library-not-loaded]: gen_ops cannot load libcudart.so.7.5"],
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
        .copy(project("tests/bazel/toolchain"), "module/example/toolchain");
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
