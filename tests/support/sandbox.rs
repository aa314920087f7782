//! What the integration tests share: running the program, and finding outside tools.
#![allow(dead_code)]

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}{}", self.stdout, self.stderr))
    }

    /// The findings of one severity, from JSON output.
    #[track_caller]
    pub fn findings(&self, severity: &str) -> Vec<Value> {
        self.json()["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|f| f["severity"] == severity)
            .cloned()
            .collect()
    }
}

/// A scratch folder in which the program runs with an empty environment and a journal of its own.
pub struct Sandbox {
    pub dir: PathBuf,
    pub state: PathBuf,
    _guard: tempfile::TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let guard = tempfile::tempdir().unwrap();
        let top = guard.path().canonicalize().unwrap();
        std::fs::create_dir(top.join("work")).unwrap();
        Self {
            dir: top.join("work"),
            state: top.join("state"),
            _guard: guard,
        }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.join(relative)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dyldoc"));
        command
            .current_dir(&self.dir)
            .env_clear()
            .env("DYLDOC_STATE_DIR", &self.state);
        command
    }

    pub fn run<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Run {
        Run::of(self.command().args(args))
    }

    pub fn write(&self, relative: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }

    /// Copies a file or folder in, with its links and modes.
    pub fn copy(&self, from: impl AsRef<Path>, relative: impl AsRef<Path>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        Run::of(Command::new("cp").arg("-RPp").arg(from.as_ref()).arg(&path)).expect(0);
        path
    }

    pub fn link(&self, relative: impl AsRef<Path>, target: impl AsRef<Path>) {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, path).unwrap();
    }
}

pub fn project(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Where `scripts/install-tools.sh` puts what it fetches.
pub fn tools_dir() -> PathBuf {
    let default =
        || PathBuf::from(std::env::var_os("HOME").unwrap_or_default()).join(".cache/dyldoc-dev");
    std::env::var_os("DYLDOC_TOOLS").map_or_else(default, PathBuf::from)
}

/// Says that a test is skipped, past the harness's capture. In CI nothing may be skipped.
#[allow(clippy::explicit_write)]
pub fn skip<T>(lacking: &str) -> Option<T> {
    assert!(
        std::env::var_os("DYLDOC_NO_SKIP").is_none(),
        "{lacking} is missing; scripts/install-tools.sh installs it"
    );
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    writeln!(std::io::stderr(), "skipped: {test} needs {lacking}").unwrap();
    None
}

/// A program on `PATH`.
pub fn tool(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .map(|dir| dir.join(name))
        .find(|file| file.is_file())
        .or_else(|| skip(name))
}

/// Something under [`tools_dir`], such as `corpus/unpacked/torch`.
pub fn installed(relative: &str) -> Option<PathBuf> {
    tools_dir()
        .join(relative)
        .canonicalize()
        .ok()
        .or_else(|| skip(relative))
}

/// One of Apple's own tools, built for this machine.
pub fn apple_tool(name: &str) -> Option<PathBuf> {
    installed("cctools/bin").map(|bin| bin.join(format!("arm64-apple-darwin20.0.0-{name}")))
}

/// A wheel of the corpus, by the name of its unpacked folder.
pub fn wheel(name: &str) -> Option<PathBuf> {
    let wheels = std::fs::read_dir(installed("corpus/wheels")?)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let is_wanted = |path: &PathBuf| {
        path.file_name()
            .unwrap()
            .to_string_lossy()
            .to_lowercase()
            .starts_with(&format!("{name}-"))
    };
    wheels.into_iter().find(is_wanted).or_else(|| skip(name))
}
