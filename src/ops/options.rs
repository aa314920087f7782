//! The options of every command, shared by the program and the library.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::model::BazelRule;
use crate::write::Journal;

/// The machine and the process to simulate, and which changes to files are allowed.
///
/// Unless its documentation says otherwise, each field is the command-line option of the same
/// name. A function ignores the options that its command does not take.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The directory or saved container image to use as the target machine's `/`.
    pub root: Option<PathBuf>,
    /// The macOS version to simulate, such as `15.4`.
    pub macos: Option<String>,
    /// An Apple SDK whose `.tbd` stubs describe the system libraries.
    pub sdk: Option<PathBuf>,
    /// The glibc version to simulate, such as `2.28`.
    pub glibc: Option<String>,
    /// The architecture of the process, such as `arm64`.
    pub arch: Option<String>,
    /// Environment variables to set in the simulated process.
    pub env: Vec<(OsString, OsString)>,
    /// Start from an empty environment instead of this process's. Implied by `root`.
    pub clean_env: bool,
    /// The working directory of the simulated process, on the target.
    pub cwd: Option<PathBuf>,
    /// The program that opens the library or plug-in with `dlopen`.
    pub host: Option<PathBuf>,
    /// Libraries that the program has already opened.
    pub preload: Vec<PathBuf>,
    /// More directories to search, recursively, for a missing library.
    pub search: Vec<PathBuf>,
    /// Verify the hash of every signed page, not only of the headers.
    pub deep: bool,
    /// For the `why` functions, `tree` and `check`: do not check symbols. For `show`: do not read
    /// imports and exports.
    pub no_symbols: bool,
    /// For `why_import`: the interpreter, as a path or a name to find in `PATH`. The default is the
    /// active venv's or conda environment's, or else the first in `PATH`.
    pub python: Option<PathBuf>,
    /// For `tree`: also list the dependencies of system libraries, as `dyldoc tree -v` does.
    pub system_dependencies: bool,

    /// For `check` and `fix`: simulate a clean machine, which has only the OS and the given files.
    pub portable: bool,
    /// For `check`, `fix` and `bundle`: libraries that users supply themselves. Each is part of a
    /// name or path, or a pattern with `*` and `?`.
    pub exclude: Vec<String>,
    /// For `check`: drop the findings that have one of these codes or main causes.
    pub allow: Vec<String>,
    /// For `check`: treat the findings that have one of these codes or main causes as errors.
    pub deny: Vec<String>,
    /// For `check`: skip the files and directories that match one of these patterns. In `fix` and
    /// `bundle`, this and `allow` waive only findings about things that could not be checked.
    pub ignore: Vec<String>,
    /// For `check`: drop the findings that this file lists.
    pub baseline: Option<PathBuf>,
    /// For `check`: write the findings to this file, and use it as the `baseline`.
    pub write_baseline: Option<PathBuf>,
    /// A `dyldoc.toml` to read. Unlike the program, the library never searches for one; see
    /// [`find_config`](crate::find_config).
    ///
    /// `check`, `fix` and `bundle` apply its settings. The other functions use it only to decide
    /// whether to suggest `dyldoc fix`.
    pub config: Option<PathBuf>,

    /// For `fix`, `bundle` and `edit`: write a copy here and leave the input unchanged.
    pub output: Option<PathBuf>,
    /// For `bundle`: write the wheel into this directory, with the most compatible platform tag.
    pub wheel_dir: Option<PathBuf>,
    /// For `bundle`: a platform tag that the result must satisfy, such as `manylinux_2_28_x86_64`.
    pub plat: Option<String>,
    /// For `bundle`: tag the wheel with `plat`, even if it would run on older systems.
    pub only_plat: bool,
    /// For `bundle`: the architectures that every binary must have, such as `x86_64,arm64`.
    pub require_archs: Option<String>,
    /// For `bundle`: libraries and directories to ship although nothing links against them, each as
    /// `SRC` or `SRC:DEST`.
    pub add: Vec<OsString>,
    /// For `bundle`: run `$STRIP`, or else `strip`, on the copied libraries.
    pub strip: bool,
    /// For `bundle`: allow a Linux tag for files that need x86-64-v2 or later.
    pub allow_x86_level: bool,
    /// For `fix`, `bundle` and `edit`: sign unsigned or modified arm64 code as it is. The new
    /// signature also covers any damage to the file.
    pub resign: bool,
    /// For `fix` and `bundle`: clear an ELF library's executable stack flag.
    pub clear_execstack: bool,
    /// For `fix` and `bundle`: edit files that are signed with a certificate, leaving them signed
    /// ad hoc, and files that have a FIPS checksum file.
    pub replace_certificate: bool,
    /// For `fix` and `bundle`: edit files that belong to a package manager, and source files that a
    /// Bazel output links to.
    pub edit_managed: bool,
    /// For `fix` and `bundle`: if the header padding is too small for an edit, remove rpaths that
    /// point into the build machine.
    pub drop_build_rpaths: bool,
    /// For `fix` and `bundle`: if the header padding is too small for an edit, remove
    /// `LC_SOURCE_VERSION` and an empty `LC_DATA_IN_CODE`.
    pub drop_optional_commands: bool,

    /// Do not record changes in the journal that `undo` uses.
    pub no_journal: bool,
    /// The directory of the journal. The default is `$DYLDOC_STATE_DIR`, or else the user's state
    /// directory. The program has no such option.
    pub state_dir: Option<PathBuf>,

    /// The Bazel target whose action or test this is.
    pub(crate) bazel_rule: Option<BazelRule>,
    /// The architecture of its clients, if it is a library for macOS.
    pub(crate) bazel_cpu: Option<String>,
    /// The manifest of that action's inputs: see `bazel_inputs`.
    pub(crate) bazel_inputs: Option<PathBuf>,
}

impl Options {
    pub(super) fn with_host(&self, host: Option<PathBuf>) -> Self {
        Self {
            host,
            ..self.clone()
        }
    }

    /// `None` if the user has no state directory.
    pub(super) fn journal(&self) -> Option<Journal> {
        let given = self.state_dir.clone().map(Journal::in_dir);
        given.or_else(Journal::in_state_dir)
    }
}
