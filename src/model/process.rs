//! The process to simulate.
//!
//! The *subject* is the file to load, and the *target* is the machine that it is loaded on: this
//! one, a `--root` directory, or a container image. A *clean machine* has only the operating system
//! and the files being checked.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Arch, Name, Version};

/// Everything besides files that affects a load. All paths are on the target.
#[derive(Clone, Debug)]
pub struct Process {
    /// In these three fields, `None` means the target's own version or architecture.
    pub macos: Option<Version>,
    pub glibc: Option<Version>,
    pub arch: Option<Arch>,
    pub env: Vec<(Name, Name)>,
    pub cwd: Name,
    /// The executable that opens the subject, when that is a library or plug-in.
    pub host: Option<Name>,
    /// Libraries that the process opens before the subject: paths, or bare names to search for.
    pub preload: Vec<Name>,
    pub check_symbols: bool,
    /// Also record the dependencies between system libraries, even where they cannot matter.
    pub records_system_edges: bool,
    /// If set, simulate a clean machine that has these files and directories.
    pub confined_to: Option<Arc<HashSet<Name>>>,
    /// Assume the oldest CPU of the architecture instead of this machine's.
    pub has_baseline_cpu: bool,
    /// The subject is one of many files being checked, so it may not be meant for this machine.
    pub is_audited: bool,
    /// Use the interpreter of an installed Python environment as the host of its modules.
    pub infers_interpreter: bool,
    /// The user whose file permissions apply. Only a container image names one.
    pub user: Option<User>,
    /// The root directory of a package whose files are treated as if they were installed at `/`.
    pub installed_package: Option<Name>,
    /// The real paths of files to treat as missing, to find out which libraries they shadow.
    pub without_files: Vec<Name>,
    /// If set, the files are those of one build target. Its libraries are then loaded only by its
    /// own programs, and by clients of these architectures.
    pub client_archs: Option<Vec<Arch>>,
    /// The libraries, besides libc, that a Linux target is assumed to have if it is not inspected.
    pub usual_libraries: &'static [&'static str],
}

impl Default for Process {
    fn default() -> Self {
        Self {
            macos: None,
            glibc: None,
            arch: None,
            env: Vec::new(),
            cwd: "/".into(),
            host: None,
            preload: Vec::new(),
            check_symbols: true,
            records_system_edges: false,
            confined_to: None,
            has_baseline_cpu: false,
            is_audited: false,
            infers_interpreter: false,
            user: None,
            installed_package: None,
            without_files: Vec::new(),
            client_archs: None,
            usual_libraries: &[],
        }
    }
}

impl Process {
    /// The value of an environment variable. If it is set twice, the last value wins.
    pub fn variable(&self, name: &str) -> Option<&Name> {
        let (_, value) = self.env.iter().rfind(|(key, _)| *key == name)?;
        Some(value)
    }

    /// The same process on a clean machine that has the paths in `kept`.
    pub fn on_clean_machine(&self, kept: Arc<HashSet<Name>>) -> Self {
        Self {
            env: Vec::new(),
            cwd: "/".into(),
            confined_to: Some(kept),
            has_baseline_cpu: true,
            ..self.clone()
        }
    }

    /// A copy with an environment variable set, or unset if `value` is `None`.
    pub fn with_variable(&self, name: &str, value: Option<Name>) -> Self {
        let mut process = self.clone();
        process.env.retain(|(key, _)| *key != name);
        process.env.extend(value.map(|value| (name.into(), value)));
        process
    }

    pub fn without_symbols(&self) -> Self {
        Self {
            check_symbols: false,
            ..self.clone()
        }
    }

    /// A copy that also records the dependencies between system libraries.
    pub fn unfolded(&self) -> Self {
        Self {
            records_system_edges: true,
            ..self.clone()
        }
    }

    /// Resolves `path` against the working directory.
    pub fn absolute(&self, path: &Name) -> Name {
        if path.is_absolute() {
            path.clone()
        } else {
            self.cwd.join(path)
        }
    }

    /// Whether this real path is outside [`Self::confined_to`]. If so, a clean machine has it only
    /// if it belongs to the system.
    pub fn is_absent_on_clean_machine(&self, path: &Name) -> bool {
        self.confined_to.as_ref().is_some_and(|kept| {
            !kept.contains(path) && !path.ancestors().any(|dir| kept.contains(&dir))
        })
    }
}

/// The user that a container image runs as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The name or number as the image's configuration spells it.
    pub name: Name,
    pub id: u64,
    pub groups: Vec<u64>,
}
