//! The module in `bazel/` and its example, under real Bazel: offline, sandboxed, and with one
//! server for each test. `advice` and `copies` need no Bazel.

mod advice;
mod cc;
mod copies;
mod rules;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Run, Sandbox, dyldoc_path, installed, project, tool};

/// A copy of the example, with the packages of `tests/bazel/` added.
struct Workspace {
    sandbox: Sandbox,
    prefix: PathBuf,
}

impl Workspace {
    /// `release` is the directory of one Bazel among the installed tools.
    fn new(release: &str) -> Option<Self> {
        let (prefix, python) = (installed(release)?, tool("python3")?);
        tool("gcc").and(tool("llvm-objdump-19"))?;
        let workspace = Self {
            sandbox: Sandbox::new(),
            prefix,
        };
        let sandbox = &workspace.sandbox;
        sandbox.copy(project("bazel"), "module");
        for package in fs::read_dir(project("tests/bazel")).unwrap() {
            let package = package.unwrap();
            let name = package
                .file_name()
                .to_str()
                .unwrap()
                .replace("odd-", "odd ");
            sandbox.copy(package.path(), workspace.path(&name));
        }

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

    /// Tests every target, and checks which of them pass.
    fn assert_tests(&self, options: &[&str], passing: &[&str], failing: &[&str]) {
        let status = if failing.is_empty() { 0 } else { 3 };
        let tested = self
            .bazel("test", &[options, passing, failing].concat())
            .expect(status);
        let all = tested.stdout + &tested.stderr;
        for (tests, result) in [(passing, "PASSED"), (failing, "FAILED")] {
            for test in tests {
                let mut lines = all.lines();
                assert!(
                    lines.any(|line| line.starts_with(test) && line.contains(result)),
                    "{test}:\n{all}"
                );
            }
        }
    }

    /// The log of a test such as `mac/fixed_test`.
    fn test_log(&self, test: &str) -> String {
        fs::read_to_string(self.path(&format!("bazel-testlogs/{test}/test.log"))).unwrap()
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
