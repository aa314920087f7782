//! Finding the project's files and outside tools, and skipping a test when a tool is missing.

use std::io::Write;
use std::path::{Path, PathBuf};

/// The built `dyldoc`. Cargo names it only to test programs, and the unit tests and the fuzz seeds
/// compile this too.
pub fn dyldoc_path() -> &'static str {
    let Some(path) = option_env!("CARGO_BIN_EXE_dyldoc") else {
        panic!("only a test program can run dyldoc");
    };
    path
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

fn is_wheel_of(path: &Path, name: &str) -> bool {
    path.file_name()
        .unwrap()
        .to_string_lossy()
        .to_lowercase()
        .starts_with(&format!("{name}-"))
}

/// A wheel of the corpus, by the name of its unpacked directory.
pub fn corpus_wheel(name: &str) -> Option<PathBuf> {
    let wheels = std::fs::read_dir(installed("corpus/wheels")?)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    wheels
        .into_iter()
        .find(|path| is_wheel_of(path, name))
        .or_else(|| skip(name))
}
