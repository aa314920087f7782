//! The process to simulate.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Arch, Name, Version};

/// Everything besides the files that decides a load. All paths are on the target.
#[derive(Clone, Debug)]
pub struct Process {
    /// `None` means whatever the target has.
    pub macos: Option<Version>,
    pub glibc: Option<Version>,
    pub arch: Option<Arch>,
    pub env: Vec<(Name, Name)>,
    pub cwd: Name,
    /// The executable that opens the subject, when that is a library or plug-in.
    pub host: Option<Name>,
    /// What the process opens before the subject: paths, or bare names to search for.
    pub preload: Vec<Name>,
    pub check_symbols: bool,
    /// Record the links among the system's own libraries too, even where they cannot matter.
    pub unfolds_system: bool,
    /// When set, the target is a clean machine: only these files and directories and the system's exist.
    pub confined_to: Option<Arc<HashSet<Name>>>,
    /// The processor is the plainest of its architecture, and not this machine's.
    pub has_baseline_cpu: bool,
    /// The subject is one of many in an audit, and so need not be meant for this machine.
    pub is_audited: bool,
    /// The modules of an installed Python environment are opened by its interpreter.
    pub infers_interpreter: bool,
    /// Whose permissions count. Only a container image names one.
    pub user: Option<super::User>,
    /// The top of a package whose files count as installed at `/`.
    pub installed_package: Option<Name>,
    /// The real path of a file that is taken to be absent, to see what it hides.
    pub without_file: Option<Name>,
    /// Besides the C library, what a Linux target is taken to have when its libraries cannot be inspected.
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
            unfolds_system: false,
            confined_to: None,
            has_baseline_cpu: false,
            is_audited: false,
            infers_interpreter: false,
            user: None,
            installed_package: None,
            without_file: None,
            usual_libraries: &[],
        }
    }
}

impl Process {
    /// The last value given for a variable.
    pub fn variable(&self, name: &str) -> Option<&Name> {
        self.env
            .iter()
            .rev()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value)
    }

    /// The same process on a machine that has only the system and `kept`.
    pub fn on_clean_machine(&self, kept: Arc<HashSet<Name>>) -> Self {
        Self {
            env: Vec::new(),
            cwd: "/".into(),
            confined_to: Some(kept),
            has_baseline_cpu: true,
            ..self.clone()
        }
    }

    /// With no `value`, the variable is unset.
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

    pub fn unfolded(&self) -> Self {
        Self {
            unfolds_system: true,
            ..self.clone()
        }
    }

    pub fn absolute(&self, path: &Name) -> Name {
        if path.is_absolute() {
            path.clone()
        } else {
            self.cwd.join(path)
        }
    }

    /// Whether a clean machine would lack this real path, unless it belongs to the system.
    pub fn is_beyond_confines(&self, path: &Name) -> bool {
        self.confined_to.as_ref().is_some_and(|kept| {
            !kept.contains(path) && !path.ancestors().any(|dir| kept.contains(&dir))
        })
    }
}

/// The user that a container image runs as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// As the image spells it.
    pub name: Name,
    pub id: u64,
    pub groups: Vec<u64>,
}
