//! What the user asks for.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::model::Name;
use crate::repair::Consent;
use crate::write::Journal;

/// The machine and the process to simulate, and what may be done to their files.
///
/// Each field is the command-line option of the same name. A function ignores those that its command does not take.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The directory that is the target machine's `/`.
    pub root: Option<PathBuf>,
    /// Whose dyld to simulate, such as `15.4`.
    pub macos: Option<String>,
    /// An Apple SDK, whose `.tbd` stubs stand in for the system's libraries.
    pub sdk: Option<PathBuf>,
    /// Whose ld.so to simulate, such as `2.28`.
    pub glibc: Option<String>,
    /// The process's architecture, such as `arm64`.
    pub arch: Option<String>,
    /// Variables to add to the environment.
    pub env: Vec<(OsString, OsString)>,
    /// Start from no variables, rather than from this process's. A `root` implies it.
    pub clean_env: bool,
    /// The working directory, on the target.
    pub cwd: Option<PathBuf>,
    /// The program that opens a library or plug-in.
    pub host: Option<PathBuf>,
    /// What the program has opened before.
    pub preload: Vec<PathBuf>,
    /// More directories to search for a missing library.
    pub search: Vec<PathBuf>,
    /// Check the hash of every signed page, not only of the headers.
    pub deep: bool,
    /// For `why`, `why_log` and `check`: do not look symbols up.
    pub no_symbols: bool,
    /// Record the links among the system's own libraries too. Only the program shows a graph.
    pub(crate) unfolds_system: bool,

    /// For `check` and `fix`: the target is a clean machine, which has only the tree and the system.
    pub portable: bool,
    /// For `check`, `fix` and `bundle`: libraries that users supply. Each is a part of a name or path, or a pattern with `*`
    /// and `?`.
    pub exclude: Vec<String>,
    /// For `check`: leave out the findings with one of these codes or main causes.
    pub allow: Vec<String>,
    /// For `check`: make errors of the findings with one of these codes or main causes.
    pub deny: Vec<String>,
    /// For `check`: leave out the files and directories that match one of these patterns. For `fix` and `bundle`, this
    /// and `allow` waive only what is unchecked.
    pub ignore: Vec<String>,
    /// For `check`: leave out the findings that this file lists.
    pub baseline: Option<PathBuf>,
    /// For `check`: list the findings in this file, and take it as the `baseline`.
    pub write_baseline: Option<PathBuf>,
    /// For `check`, `fix` and `bundle`: a `dyldoc.toml` to read. Unlike the program, the library looks for none.
    pub config: Option<PathBuf>,

    /// For `fix` and `bundle`: write a copy here, and leave the input alone.
    pub output: Option<PathBuf>,
    /// For `bundle`: write the wheel into this directory, under its truest tag.
    pub wheel_dir: Option<PathBuf>,
    /// For `bundle`: a platform tag that the result has to meet, such as `manylinux_2_28_x86_64`.
    pub plat: Option<String>,
    /// For `bundle`: give the wheel the tag of `plat`, even if it would run on older systems.
    pub only_plat: bool,
    /// For `bundle`: the architectures that every binary has to have, such as `x86_64,arm64`.
    pub require_archs: Option<String>,
    /// For `bundle`: libraries and directories to ship although nothing links them, each as `SRC` or `SRC:DEST`.
    pub add: Vec<OsString>,
    /// For `bundle`: run `$STRIP`, or else `strip`, on the copied libraries.
    pub strip: bool,
    /// For `bundle`: give a Linux tag to files that need more than the baseline of x86-64.
    pub allow_x86_level: bool,
    /// For `fix` and `bundle`: sign unsigned or changed arm64 code as it is now, which also approves any damage to it.
    pub resign: bool,
    /// For `fix` and `bundle`: clear an ELF library's request for an executable stack.
    pub clear_execstack: bool,
    /// For `fix` and `bundle`: edit files that are signed with a certificate, leaving them signed ad hoc, or that have a
    /// FIPS checksum file.
    pub replace_certificate: bool,
    /// For `fix` and `bundle`: edit files that belong to a package manager.
    pub edit_managed: bool,
    /// For `fix` and `bundle`: where an edit does not fit, drop rpaths that point into a build machine.
    pub drop_build_rpaths: bool,
    /// For `fix` and `bundle`: where an edit does not fit, drop `LC_SOURCE_VERSION` and an empty `LC_DATA_IN_CODE`.
    pub drop_optional_commands: bool,

    /// Keep no record for `undo`.
    pub no_journal: bool,
    /// Where the record for `undo` is kept. The default is `DYLDOC_STATE_DIR`, or else the user's state directory.
    pub state_dir: Option<PathBuf>,
}

impl Options {
    /// `copied` is the real path of what `output` is a copy of.
    pub(super) fn consent(&self, copied: Option<&Name>) -> Consent {
        Consent {
            resign: self.resign,
            seal_any_resources: false,
            clear_execstack: self.clear_execstack,
            replace_certificate: self.replace_certificate,
            edit_managed: self.edit_managed,
            drop_build_rpaths: self.drop_build_rpaths,
            drop_optional_commands: self.drop_optional_commands,
            only_within: copied.cloned(),
        }
    }

    /// `None` if there is no directory to keep one in.
    pub(super) fn journal(&self) -> Option<Journal> {
        self.state_dir
            .clone()
            .map(Journal::in_dir)
            .or_else(Journal::in_state_dir)
    }
}
