//! A scratch directory for one test, and the ways to run dyldoc and other programs in it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Run, dyldoc_path};

/// A scratch directory in which the program runs with an empty environment and a journal of its
/// own.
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

    /// What every run of dyldoc gets. With these, a test sees the same on a Mac as on Linux.
    pub fn variables(&self) -> [(&'static str, &OsStr); 2] {
        [
            ("DYLDOC_STATE_DIR", self.state.as_os_str()),
            ("DYLDOC_IGNORE_THIS_MAC", OsStr::new("1")),
        ]
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(dyldoc_path());
        command
            .current_dir(&self.dir)
            .env_clear()
            .envs(self.variables());
        command
    }

    pub fn run<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Run {
        Run::of(self.command().args(args))
    }

    /// Writes a file, which can be executed as soon as this returns.
    ///
    /// A child that another thread forks meanwhile holds the file open for writing until it calls
    /// `exec`, and to execute the file in that time fails with `ETXTBSY`. The child also shares the
    /// lock, so taking it again waits for the child.
    pub fn write(&self, relative: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = File::create(&path).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.lock().unwrap();
        drop(file);
        File::open(&path).unwrap().lock_shared().unwrap();
        path
    }

    pub fn write_script(&self, relative: &str, text: &str) {
        self.chmod(self.write(relative, text), 0o755);
    }

    /// Runs a tool in the sandbox. The words of `line` are split at spaces.
    #[track_caller]
    pub fn run_tool(&self, line: &str) -> Run {
        let mut words = line.split_whitespace();
        Run::of(
            Command::new(words.next().unwrap())
                .args(words)
                .current_dir(&self.dir),
        )
        .expect(0)
    }

    /// dyldoc, with JSON output where the command has it. The words of `line` are split at spaces.
    pub fn run_json(&self, line: &str) -> Run {
        let has_json = ["why", "check", "fix", "tree", "bundle"]
            .iter()
            .any(|command| line.starts_with(command));
        self.run(
            line.split_whitespace()
                .chain(has_json.then_some("--format=json")),
        )
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.path(file)).unwrap()
    }

    pub fn chmod(&self, file: impl AsRef<Path>, mode: u32) {
        std::fs::set_permissions(self.path(file), std::fs::Permissions::from_mode(mode)).unwrap();
    }

    /// What `show` says of a file's first slice.
    #[track_caller]
    pub fn first_slice(&self, file: &str) -> Value {
        self.run(["show", "--format", "json", file])
            .expect(0)
            .json()["files"][0]["slices"][0]
            .clone()
    }

    /// Copies a file or directory in, with its links and modes.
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

/// Runs `edit` with flags that have no spaces in them.
pub fn edit(sandbox: &Sandbox, words: &str) -> Run {
    sandbox.run(["edit"].into_iter().chain(words.split_whitespace()))
}

/// dyldoc, started by another program that is given `arguments` first.
pub fn wrapped(sandbox: &Sandbox, wrapper: impl AsRef<Path>, arguments: &[&str]) -> Command {
    let mut command = Command::new(wrapper.as_ref());
    command
        .args(arguments)
        .arg(dyldoc_path())
        .current_dir(&sandbox.dir)
        .env_clear();
    command
        .env("PATH", "/usr/bin:/bin")
        .envs(sandbox.variables());
    command
}

/// dyldoc, with `fault` (in strace's words) at the `nth` use, by one thread, of a call that matches
/// `calls`.
#[cfg(target_os = "linux")]
pub fn with_fault(sandbox: &Sandbox, calls: &str, fault: &str, nth: usize) -> Option<Command> {
    let (trace, inject) = (
        format!("trace=/{calls}"),
        format!("inject=/{calls}:{fault}:when={nth}"),
    );
    Some(wrapped(
        sandbox,
        super::tool("strace")?,
        &["-f", "-o", "/dev/null", "-e", &trace, "-e", &inject],
    ))
}
