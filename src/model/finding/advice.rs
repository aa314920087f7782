//! [`Advice`], what the user can do about a finding. The sentence and commands for each variant are
//! in `report::words::advice`.

use crate::model::macho::Platform;
use crate::model::{Arch, Change, Format, IgnoreReason, Name, Runtime, Version};

/// A suggestion for the user. Paths are on this machine, or as a log spells them. An optional path
/// is `None` when no command can be given for it.
#[derive(Clone, Debug, PartialEq)]
pub enum Advice {
    /// Run this `dyldoc fix` command, which has been verified by a dry run.
    RunFix(FixCommand),
    /// Run this `dyldoc fix` command, which has been verified to renew a bundle's seal.
    SealAgain(FixCommand),
    /// Make the change with `install_name_tool`, `patchelf` or `ln`.
    ByHand(ByHand),
    /// Change the build, which fixes the problem permanently.
    Build(BuildChange),
    /// Do something on the machine that a log came from.
    Remote(RemoteStep),

    /// Get the library from this source.
    Install(InstallSource),
    /// Install the library with a package manager.
    InstallPackage(Install),
    /// Run `brew link` for this formula, which is already installed.
    LinkKeg(Name),
    /// Run `ldconfig` to recreate soname symlinks. Holds the target's root, unless the target is
    /// this machine.
    RestoreSonameLinks(Option<Name>),
    /// Set an environment variable for the program, or unset it if `value` is `None`.
    SetEnvVar {
        variable: &'static str,
        value: Option<Name>,
    },
    /// Put the library's directory, which is unknown, in this environment variable.
    AddDirToEnvVar(&'static str),
    /// Remove a directory from this environment variable.
    RemoveDirFromEnvVar(&'static str, Option<Name>),
    /// Make the program pass this full path to `dlopen`.
    OpenByPath(Name),
    /// Rename the library that shadows the right one.
    RenameShadowingLibrary(Option<Name>),
    /// Add an rpath so that a client finds its own copy of the library. Holds the client and the
    /// rpath.
    AddRpathToOwnCopy(Option<(Name, Name)>),
    /// Rebuild the client with the same C++ ABI as `library`.
    BuildToMatch {
        library: Name,
        differs: super::ManglingDifference,
    },
    /// Use a build that matches the installed version of this framework.
    BuildForFramework(&'static str),
    BuildWithSameAbi,
    /// Install this library for this architecture, and rebuild the client.
    RebuildWithArch(Name, Arch),
    /// Load this library first, or link against it.
    LoadFirst(Name),
    /// Install the library versions that the client was built against.
    MatchBuiltAgainst,
    GetBuildForSystem,
    GetBuildForLibc {
        built_for: Runtime,
        given: Runtime,
    },
    /// Install a package that lets the system run files built for this C library.
    InstallLibcCompat(Runtime),
    InstallForThisPython,
    ClearExecutableStack(Option<Name>),
    /// Set this environment variable to this value to allow an executable stack.
    AllowExecutableStack(&'static str, Name),
    /// Load the library at program startup, for example with `LD_PRELOAD`.
    LoadAtStart(Option<Name>),
    /// Move the file out of this directory, which is mounted `noexec`.
    MoveOffMount(Option<Name>),
    /// Update conda's `libstdc++`.
    UpdateCondaRuntime,
    GetProgramForMachine,
    EnableNixLd,
    /// Run the program on a system that has its ELF interpreter.
    ProvideInterpreter,
    UpgradeMacos,
    /// Reinstall this Homebrew formula.
    Reinstall {
        formula: Name,
    },
    /// Run `ldconfig` to add `dir` to `ld.so.cache`. `root` is the target's root, unless the target
    /// is this machine.
    RefreshCache {
        dir: Name,
        root: Option<Name>,
    },
    FetchFromGitLfs {
        dir: Option<Name>,
    },
    /// Copy the library into the app.
    Embed(Option<Embedding>),
    /// Sign the file ad hoc. `approves_content` means that the signature would cover unverified
    /// changes.
    Sign {
        file: Option<Name>,
        approves_content: bool,
    },
    Unquarantine {
        file: Option<Name>,
    },

    /// Pass the directory of one of these libraries to `--search`.
    ChooseAmong(Vec<Name>),
    /// Rename this directory, whose name cannot be written in an rpath.
    RenameDir(Name),
    /// Ship the library again, or link against the system's copy in `dir`.
    ShipOrUseSystemLibrary {
        dir: Name,
    },
    MatchInstalledVersion,
    /// Repair the dangling symlink.
    RepairLink,
    GetLibraryAgain,
    /// Get a build of the library for `arch`. `or_run_natively` adds the alternative of not using
    /// Rosetta.
    GetBuildFor {
        arch: Arch,
        or_run_natively: bool,
    },
    GetBuildForPlatform(Platform),
    GetNewerLibrary,
    GetBuildWithSymbols,
    /// Use the build of this library that the client was linked against.
    UseLinkedBuild(Name),
    /// Build for an older macOS, because a system library lacks the symbol.
    AvoidNewerCalls,
    SignWithOneCertificate,
    GetBundleAgain,
    RestoreBundleLayout,
    /// Relink the file with a current linker.
    LinkAgain,
    /// Relink the program with `-lSystem`.
    LinkSystemLibrary,
    /// Remove the empty entry from `DYLD_INSERT_LIBRARIES`.
    RemoveEmptyEntry,
    /// Name the inserted library by an absolute path.
    InsertByPath,
    /// Rewrite the search path entries that dyld ignores for this reason.
    RewriteEntries(IgnoreReason),
    /// Pass `--host`.
    NameHost,
    /// Pass `--host` or `--preload`.
    NameHostOrPreload,
    /// Install the package with its dependencies, and check it there.
    CheckAfterInstalling,
    ShipQtPlatformPlugin(crate::model::Format),
    /// Unpack the self-extracting program, and check the result.
    CheckUnpacked(super::Packer),
    /// Check the file with a tool for its own operating system.
    CheckOnItsSystem,
    /// Pass a path that contains binaries.
    NameBinaries,
    /// Leave out this command-line option.
    DropOption(&'static str),
    /// Make the unreadable file readable, or get it again.
    FixUnreadableFile,
    /// Pass a single module to `--import`.
    TryImport,
    /// Run the import, and pass the library that it names to `--dlopen`.
    NameOpenedLibrary,
    InstallWithNpm,
    RestoreLink,
    /// Install the missing Python requirements.
    InstallRequirements,
    /// Split the log, and pass each part.
    ReadRestOfLog,
    /// Run `dyldoc why` on the program itself.
    DiagnoseFile,
    UseNewerSystem(Runtime, Version),
    /// Install a library that has this symbol version.
    InstallWithVersion(Name),
    /// Replace `loaded` with a library that has this symbol version.
    ReplaceWithVersion {
        loaded: Name,
        version: Name,
    },
    /// Install this C library for this architecture.
    InstallRuntime(Runtime, Arch),
    /// Make all clients use the same copy of the library.
    UseOneCopy,
    RemoveShadowingFile,
    /// Use the same letter case in the dependency and in the file name.
    MatchLetterCase,
    /// Ship the library, unless macOS does have it.
    ShipIfMissing,
    /// Pass the library to `--add` or `--exclude`.
    AddOrExclude,
    /// Pass `--drop-optional-commands`.
    DropOptionalCommands,
    /// Pass `--exclude`, because the library comes with the user's graphics driver.
    SupplyDriver,
    /// Rebuild the file for this architecture, or pass `--ignore`.
    RebuildOrIgnore(Arch),
    /// Run `dyldoc bundle` to copy the library in.
    Bundle,
    /// Run `dyldoc bundle -w` to correct the wheel's tag.
    Retag,
    TagForOneArch,
    TagForOnePlatform,
    CopyIntoDir,
    RemoveRpaths,
    /// Run `dyldoc fix --portable` to make the path relative.
    MakeRelative,
    /// Replace the symlink with a copy of its target.
    ReplaceLink,
    /// Install the linked program with all its files in the tree.
    ShipWholeProgram,
    /// Use one build of the library for every architecture and program.
    UseOneBuild,
    UnpackArchive,
    /// Unpack the archive at this path with the usual tool for its format.
    UnpackWith(crate::model::ArchiveKind, Name),
    /// Add a line to the image's Dockerfile.
    InDockerfile(DockerfileLine),
    /// Run `dyldoc fix`, which searches further than this command did.
    TryFix,
}

/// A `dyldoc fix` command line.
#[derive(Clone, Debug, PartialEq)]
pub struct FixCommand {
    pub file: Name,
    /// Each option's long name, and its value if it takes one.
    pub options: Vec<(&'static str, Option<Name>)>,
}

/// A change for the user to make with the platform's own tools.
#[derive(Clone, Debug, PartialEq)]
pub struct ByHand {
    /// The changes that the finding proposes.
    pub changes: Vec<Change>,
    /// The commands that make them. Empty until a simulation has verified them.
    pub steps: Vec<ManualStep>,
    pub goal: Option<ManualGoal>,
    /// The steps use paths inside a container image.
    pub is_for_dockerfile: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DockerfileLine {
    /// `ENV NAME=VALUE`.
    Variable(&'static str, Name),
    /// `RUN ldconfig`.
    RefreshCache,
    /// `RUN chmod a+rx PATH`.
    Permit(Name),
}

/// The goal of a manual change, for cases where it is worth stating even without a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ManualGoal {
    /// Restore a removed `DT_NEEDED` entry.
    RestoreDependency,
    /// Set `PT_INTERP` to the target's own loader.
    UseSystemLoader,
}

/// All the manual changes to one path.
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

/// Copy `library` to the path `copy` inside the app.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding {
    pub library: Name,
    pub copy: Name,
}

/// Where to get a library that is not installed.
#[derive(Clone, Debug, PartialEq)]
pub enum InstallSource {
    /// The package that the client itself came from.
    OwnPackage,
    MacPorts,
    XQuartz,
    /// The Fortran toolchain for R on macOS.
    FortranForR,
    CudaForMac,
    CudaDriver,
    /// The CUDA toolkit, with its major version if known.
    Cuda(Option<u32>),
    Python,
    Unknown,
}

/// A package to install.
#[derive(Clone, Debug, PartialEq)]
pub struct Install {
    pub installer: Installer,
    pub package: Provider,
    pub site: Site,
    /// The loader does not search the directory that it installs into, so `dyldoc fix` is needed
    /// afterward.
    pub then_fix: bool,
}

/// A package manager.
#[derive(Clone, Debug, PartialEq)]
pub enum Installer {
    /// `has_t64` means that the release uses the `t64` package names of the 64-bit `time_t`
    /// transition.
    Apt {
        has_t64: bool,
    },
    Dnf,
    Zypper,
    Apk,
    Pacman,
    Nix,
    Brew,
    Conda {
        prefix: Option<Name>,
    },
    Pip {
        python: Option<Name>,
    },
}

/// How to identify a package to its [`Installer`].
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    /// By its name.
    Named(Name),
    /// By its name, which is right only if the program is for this CUDA version.
    ForUsualCuda(Name, u32),
    /// By something that it provides, which the installer resolves.
    Providing(Name),
    /// The package is unknown, and the user must search for this soname.
    ToLookUp(Name),
}

/// The machine on which a package is to be installed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    /// This machine. `is_root` means that `sudo` is not needed.
    Here {
        is_root: bool,
    },
    /// The machine that `--root` is a copy of.
    Target,
    Unknown,
}

/// The build system that produced a file, so that advice can say where linker flags go.
#[derive(Clone, Debug, PartialEq)]
pub enum BuildSystem {
    /// Holds the library's label, if its directory reveals it.
    Bazel(Option<Name>),
    Cargo,
    Unknown,
}

/// A change to how a file is built or packaged.
#[derive(Clone, Debug, PartialEq)]
pub enum BuildChange {
    /// Use an archive format that preserves symlinks.
    KeepLinks,
    LinkWithRpath(Name, BuildSystem),
    /// Link with an rpath to the library's directory, which is unknown.
    LinkWithSomeRpath(BuildSystem),
    /// Start the rpaths with this runtime's own token: `@loader_path` or `$ORIGIN`.
    StartRpathsAtOrigin(Runtime, BuildSystem),
    PassRpathsOnce,
    /// Give the library this install name or soname, so that it is found through rpaths.
    NameLibrary(Format, Name),
    /// Use a soname without a `$` token.
    PlainSoname,
    /// Do not remove the `DT_NEEDED` entry with patchelf.
    KeepDependency,
    BuildOnOldestSystem,
    /// Link against the version of the library that is used at run time.
    LinkAgainstSame {
        or_ship_newer: bool,
    },
    /// Avoid patchelf 0.18.0, which misaligns segments.
    AvoidFaultyPatchelf,
    BuildForTargetLibc,
    SetDeploymentTarget(Option<Version>),
    BuildEveryArch,
    /// Build for baseline x86-64.
    BuildForBaseline,
    BuildHardFloat,
    /// Link without `-z pack-relative-relocs`.
    UnpackRelocations,
    /// Name the extension module with the target Python's `EXT_SUFFIX`.
    UseTargetSuffix,
    /// Stop using a symbol that no platform tag allows.
    AvoidPrivateInterface,
    /// Build for this declared minimum version, or declare a later one.
    BuildForDeclaredVersion(Format, Runtime, Version),
    /// Sign after the last edit.
    SignLast,
    SignWithProfile,
    NoExecutableStack,
    /// Build with `-ftls-model=global-dynamic`.
    DynamicTls,
    OneRpathForEachDir,
    Notarize,
    /// Put the libraries in fewer directories, so that fewer rpaths are needed.
    FewerDirs,
    // For errors from a log.
    /// Use `@loader_path` instead of `$ORIGIN`.
    ReplaceForeignToken,
    ShipWithRpath,
    /// Rebuild for the distribution release that runs it.
    RebuildForRelease,
    /// Rebuild for the macOS version that runs it.
    RebuildForThatSystem,
    BuildOnOlderLibc,
    /// Link with `-headerpad_max_install_names`.
    PadHeader,
    ImportWeakly,
    /// Link against the library that defines the symbol.
    LinkDefiningLibrary(Format),
    EmbedForPlatform,
    DisableLibraryValidation,
    /// Give the library an `@rpath` install name.
    UseRpathName,
    UseAbsolutePath,
    UseCurrentLinker,
}

/// Something to do on the machine that a log came from. A file is `None` if the log does not name
/// it.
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
    /// Run `dyldoc fix --search`.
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

/// A file on the machine that a log came from.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteFile {
    pub name: Name,
    /// It was started by its bare name, so the shell found it in `PATH`.
    pub is_from_path: bool,
    /// A crash report has hidden part of its path.
    pub is_redacted: bool,
}

impl Advice {
    pub fn by_hand(changes: Vec<Change>) -> Self {
        Self::ByHand(ByHand {
            changes,
            steps: Vec::new(),
            goal: None,
            is_for_dockerfile: false,
        })
    }

    pub fn is_by_hand(&self) -> bool {
        matches!(self, Self::ByHand(_))
    }

    /// Whether the suggested command is `dyldoc fix`.
    pub fn runs_fix(&self) -> bool {
        use RemoteStep::{DropRepeatedRpaths, FixWithSearch, Realign};
        matches!(
            self,
            Self::RunFix(_)
                | Self::SealAgain(_)
                | Self::Remote(FixWithSearch(_) | Realign(_) | DropRepeatedRpaths(_))
        )
    }

    pub fn is_for_build(&self) -> bool {
        matches!(self, Self::Build(_))
    }

    /// Whether to print the advice. An unverified manual change is hidden, unless it has a goal
    /// that is useful on its own.
    pub fn is_shown(&self) -> bool {
        !matches!(self, Self::ByHand(by_hand) if by_hand.steps.is_empty() && by_hand.goal.is_none())
    }
}
