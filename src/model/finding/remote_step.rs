//! Advice for an error that is known only from a log: what to do on the machine that wrote the log.

use crate::model::{Arch, Name};

/// A lone [`Name`] is the file to act on. It is `None` if the log does not name the file.
#[derive(Clone, Debug, PartialEq)]
pub enum RemoteStep {
    /// Run `dyldoc why` on the file.
    Diagnose {
        file: RemoteFile,
        arch: Option<Arch>,
        deep: bool,
    },
    DiagnoseImport {
        module: Name,
        python: Option<Name>,
    },
    DiagnoseDlopen(Name),
    DiagnoseUnknownFile,
    /// Run `dyldoc show` on the file.
    ShowHeader(RemoteFile),
    /// Run `dyldoc check` on the program's directory.
    CheckDir,
    FixWithSearch(Option<RemoteFile>),
    /// Run `dyldoc fix` to realign a segment.
    Realign(Option<RemoteFile>),
    /// Run `ldconfig`.
    RefreshCache,
    DropRepeatedRpaths(Option<Name>),
    DeleteRpath {
        file: Option<Name>,
        rpath: Name,
    },
    Sign(Option<Name>),
    SignWithIdentity(Option<Name>),
    Unquarantine(Option<Name>),
    /// Run `file` to see what the file is.
    Identify(Option<Name>),
    /// Holds the library's architecture and the one that is needed, if known.
    InstallForArch(Option<(Name, Arch)>),
    InstallNewer,
    InstallNewerOrReorder,
    InstallMatching,
    InstallAgain,
    ReinstallClient,
    UseOnePackageManager,
    /// Use shorter paths, so that the load commands fit in the header padding.
    ShortenPaths,
    CheckPermissions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteFile {
    pub name: Name,
    /// It was started by its bare name, so the shell found it in `PATH`.
    pub is_from_path: bool,
    /// A crash report has hidden part of its path.
    pub is_redacted: bool,
}
