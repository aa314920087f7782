//! What the user can do about a finding.

use crate::model::macho::Platform;
use crate::model::{Arch, Change, Format, LossReason, Name, Runtime, Version};

/// The paths in commands are paths of this machine, or as a log spells them.
#[derive(Clone, Debug, PartialEq)]
pub enum Advice {
    /// A `dyldoc fix` that has been rehearsed.
    RunFix(FixCommand),
    /// A `dyldoc fix` that has been shown to renew a seal.
    SealAgain(FixCommand),
    ByHand(ByHand),
    /// A change to the build, which cures the fault for good.
    Build(BuildChange),
    /// A step on the machine that a log came from.
    There(RemoteStep),

    Install(Source),
    InstallPackage(Install),
    /// The keg is installed, and only has to be linked.
    LinkKeg(Name),
    /// `ldconfig` makes the links of sonames again. With the target's root, unless that is this machine.
    RestoreSonameLinks(Option<Name>),
    /// For the process that failed. With no value, it is to be unset.
    SetVariable {
        variable: &'static str,
        value: Option<Name>,
    },
    /// The same, with a directory that is not known.
    NameDirIn(&'static str),
    TakeDirOutOf(&'static str, Option<Name>),
    OpenByPath(Name),
    /// Move a library out of the way of the one that it hides.
    SetAside(Option<Name>),
    /// The client, and the directory that it needs as an rpath.
    LeadToOwnCopy(Option<(Name, Name)>),
    BuildToMatch {
        library: Name,
        differs: super::TwinDiffers,
    },
    BuildForFramework(&'static str),
    BuildWithSameAbi,
    RebuildWithArch(Name, Arch),
    LoadFirst(Name),
    MatchBuiltAgainst,
    GetBuildForSystem,
    GetBuildForLibc {
        built_for: Runtime,
        given: Runtime,
    },
    /// Give the system a way to run files for this C library.
    ImitateLibc(Runtime),
    InstallForThisPython,
    ClearExecutableStack(Option<Name>),
    AllowExecutableStack(&'static str, Name),
    LoadAtStart(Option<Name>),
    MoveOffMount(Option<Name>),
    UpdateCondasRuntime,
    GetProgramForMachine,
    EnableNixLd,
    ProvideInterpreter,
    UpgradeMacos,
    Reinstall {
        formula: Name,
    },
    /// The cache has to learn of this directory. `root` is the target's, unless that is this machine.
    RefreshCache {
        dir: Name,
        root: Option<Name>,
    },
    FetchFromGitLfs {
        dir: Option<Name>,
    },
    Embed(Option<Embedding>),
    Sign {
        file: Option<Name>,
        approves_content: bool,
    },
    Unquarantine {
        file: Option<Name>,
    },

    ChooseAmong(Vec<Name>),
    RenameDir(Name),
    ShipAgainOrUseSystems {
        dir: Name,
    },
    MatchInstalledVersion,
    MendLink,
    GetLibraryAgain,
    GetBuildFor {
        arch: Arch,
        or_run_natively: bool,
    },
    GetBuildForPlatform(Platform),
    GetNewerLibrary,
    GetBuildWithSymbols,
    UseLinkedBuild(Name),
    /// The symbol is missing from a library of the system.
    AvoidNewerCalls,
    SignWithOneCertificate,
    GetBundleAgain,
    RestoreBundleLayout,
    LinkAgain,
    LinkSystemLibrary,
    RemoveEmptyEntry,
    InsertByPath,
    RestateEntries(LossReason),
    NameHost,
    NameHostOrPreload,
    /// Check the package with its dependencies installed.
    CheckInstalled,
    ShipQtPlatformPlugin(crate::model::Format),
    CheckUnpacked(super::Packer),
    CheckOnItsSystem,
    NameBinaries,
    DropOption(&'static str),
    RepairUnread,
    TryImport,
    NameOpenedLibrary,
    InstallWithNpm,
    RestoreLink,
    InstallRequirements,
    ReadRestOfLog,
    DiagnoseFile,
    UseNewerSystem(Runtime, Version),
    InstallWithVersion(Name),
    ReplaceWithVersion {
        loaded: Name,
        version: Name,
    },
    InstallRuntime(Runtime, Arch),
    UseOneCopy,
    RemoveShadowingFile,
    SpellAlike,
    ShipIfMissing,
    AddOrExclude,
    DropOptionalCommands,
    SupplyDriver,
    RebuildOrIgnore(Arch),
    Bundle,
    Retag,
    TagForOneArch,
    TagForOnePlatform,
    CopyIntoDir,
    RemoveRpaths,
    MakeRelative,
    ReplaceLink,
    ShipWholeProgram,
    UseOneBuild,
    UnpackArchive,
    /// With its path on this machine.
    UnpackWith(crate::model::ArchiveKind, Name),
    InDockerfile(DockerfileLine),
    TryFix,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FixCommand {
    pub file: Name,
    /// Each option's long name, and its value if it takes one.
    pub options: Vec<(&'static str, Option<Name>)>,
}

/// A change made with the platform's own tools.
#[derive(Clone, Debug, PartialEq)]
pub struct ByHand {
    /// What the finding suggests.
    pub changes: Vec<Change>,
    /// What a plan has proved. Empty until then.
    pub steps: Vec<ManualStep>,
    pub aim: Option<ManualAim>,
    /// The steps name paths inside an image.
    pub is_for_dockerfile: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DockerfileLine {
    Variable(&'static str, Name),
    RefreshCache,
    /// Let every user at this path.
    Permit(Name),
}

/// An aim that is worth stating even without a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ManualAim {
    RestoreDependency,
    UseSystemsLoader,
}

/// All that is done to one path.
#[derive(Clone, Debug, PartialEq)]
pub enum ManualStep {
    Link {
        path: Name,
        target: Name,
    },
    Edit {
        file: Name,
        is_read_only: bool,
        runs: Vec<ToolRun>,
        needs_signing: bool,
    },
}

/// One run of an editing tool: its flags, each with its values.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolRun {
    pub tool: &'static str,
    pub flags: Vec<(&'static str, Vec<Name>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Embedding {
    pub library: Name,
    pub copy: Name,
}

/// Where a library that is not installed comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    OwnPackage,
    MacPorts,
    XQuartz,
    FortranForR,
    CudaForMac,
    CudaDriver,
    /// With its major version.
    Cuda(Option<u32>),
    Python,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Install {
    pub installer: Installer,
    pub package: Provider,
    pub site: Site,
    /// The loader does not look where it will be installed.
    pub then_fix: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Installer {
    Apt { has_t64: bool },
    Dnf,
    Zypper,
    Apk,
    Pacman,
    Nix,
    Brew,
    Conda { prefix: Option<Name> },
    Pip { python: Option<Name> },
}

/// What an installer is asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    Named(Name),
    /// It is right if the program is for this release of CUDA.
    ForUsualCuda(Name, u32),
    /// The installer finds the package by this, if there is one.
    Providing(Name),
    /// Only a search for this soname tells.
    ToLookUp(Name),
}

/// The machine on which a package is to be installed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    Here {
        is_root: bool,
    },
    /// The one that `--root` is a copy of.
    Target,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BuildSystem {
    /// With the label of the library, if its directory gives it away.
    Bazel(Option<Name>),
    Cargo,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BuildChange {
    KeepLinks,
    LinkWithRpath(Name, BuildSystem),
    LinkWithSomeRpath(BuildSystem),
    StartRpathsAtOrigin(Runtime, BuildSystem),
    PassRpathsOnce,
    /// Give the library this name, which is searched for in rpaths.
    NameLibrary(Format, Name),
    PlainSoname,
    KeepDependency,
    BuildOnOldestSystem,
    LinkAgainstSame {
        or_ship_newer: bool,
    },
    OtherPatchelf,
    BuildForTargetsLibc,
    SetDeploymentTarget(Option<Version>),
    BuildEveryArch,
    BuildForBaseline,
    BuildHardFloat,
    UnpackRelocations,
    UseTargetsSuffix,
    AvoidPrivateInterface,
    KeepPromise(Format, Runtime, Version),
    SignLast,
    SignWithProfile,
    NoExecutableStack,
    DynamicTls,
    OneRpathForEachDir,
    Notarise,
    FewerDirs,
    // For errors from a log.
    ReplaceForeignToken,
    ShipWithRpath,
    RebuildForRelease,
    RebuildForThatSystem,
    BuildOnOlderLibc,
    PadHeader,
    ImportWeakly,
    LinkDefiner(Format),
    EmbedForPlatform,
    DisableLibraryValidation,
    UseRpathName,
    UseAbsolutePath,
    UseCurrentLinker,
}

/// A file of `None` is one that the log does not name.
#[derive(Clone, Debug, PartialEq)]
pub enum RemoteStep {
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
    ShowHeader(RemoteFile),
    CheckDir,
    FixWithSearch(Option<RemoteFile>),
    Realign(Option<RemoteFile>),
    RefreshCache,
    DropRepeatedRpaths(Option<Name>),
    DeleteRpath {
        file: Option<Name>,
        rpath: Name,
    },
    Sign(Option<Name>),
    SignWithIdentity(Option<Name>),
    Unquarantine(Option<Name>),
    Identify(Option<Name>),
    InstallForArch(Option<(Name, Arch)>),
    InstallNewer,
    InstallNewerOrReorder,
    InstallMatching,
    InstallAgain,
    ReinstallClient,
    UseOnePackageManager,
    ShortenPaths,
    CheckPermissions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteFile {
    pub name: Name,
    /// It was started by its bare name.
    pub is_from_path: bool,
    /// A crash report hides a part of its path.
    pub is_redacted: bool,
}

impl Advice {
    pub fn by_hand(changes: Vec<Change>) -> Self {
        Self::ByHand(ByHand {
            changes,
            steps: Vec::new(),
            aim: None,
            is_for_dockerfile: false,
        })
    }

    pub fn is_by_hand(&self) -> bool {
        matches!(self, Self::ByHand(_))
    }

    pub fn runs_fix(&self) -> bool {
        use RemoteStep::{DropRepeatedRpaths, FixWithSearch, Realign};
        matches!(
            self,
            Self::RunFix(_)
                | Self::SealAgain(_)
                | Self::There(FixWithSearch(_) | Realign(_) | DropRepeatedRpaths(_))
        )
    }

    pub fn is_for_build(&self) -> bool {
        matches!(self, Self::Build(_))
    }

    /// A change by hand that no plan has proved is not shown, unless its aim says something by itself.
    pub fn is_shown(&self) -> bool {
        !matches!(self, Self::ByHand(by_hand) if by_hand.steps.is_empty() && by_hand.aim.is_none())
    }
}
