//! The text of each suggested fix: a one-line summary, and the shell commands that carry it out.

use super::logged;
use super::names::FileNames;
use super::shell::{self, Shell};
use super::{constants, installing, list, optional};
use crate::model::elf::FIRST_MUSL_WITH_RELR;
use crate::model::*;

pub struct Suggestion {
    pub summary: String,
    pub commands: Vec<String>,
    /// The summary states a condition, so it must be printed along with the commands.
    pub is_conditional: bool,
}

impl Suggestion {
    pub(super) fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            commands: Vec::new(),
            is_conditional: false,
        }
    }

    /// Sets the command.
    pub(super) fn run(self, command: impl Into<String>) -> Self {
        self.run_all([command.into()])
    }

    /// Sets a command that should be run only if the condition in the summary holds.
    pub(super) fn run_conditionally(self, command: impl Into<String>) -> Self {
        Self {
            is_conditional: true,
            ..self.run(command)
        }
    }

    fn run_all(self, commands: impl IntoIterator<Item = String>) -> Self {
        Self {
            commands: commands.into_iter().collect(),
            ..self
        }
    }
}

/// Words `advice`. Variants that have commands return early; the rest are only a summary.
pub fn suggestion(advice: &Advice, names: &FileNames, shell: &Shell) -> Suggestion {
    use Advice::*;
    let (library, name) = (&names.library, &names.name);
    let word = |file: &Option<Name>| file.as_ref().map(|file| shell.word(file));
    let summary = match advice {
        RunFix(command) => {
            return Suggestion::new("apply this fix, which was verified by simulation")
                .run(shell::fix(command));
        }
        SealAgain(command) => {
            return Suggestion::new("re-sign the bundle ad hoc, if you trust its contents")
                .run_conditionally(shell::fix(command));
        }
        ByHand(by_hand) if by_hand.is_for_dockerfile && !by_hand.steps.is_empty() => {
            let lines = by_hand
                .steps
                .iter()
                .map(|step| format!("RUN {}", Shell::default().manual_step(step)));
            let adding = Suggestion::new(add_to_dockerfile(&by_hand.steps));
            return lines.fold(adding, Suggestion::run_conditionally);
        }
        InDockerfile(line) => {
            return Suggestion::new("add this to the Dockerfile").run_conditionally(match line {
                DockerfileLine::Variable(name, value) => format!("ENV {name}={}", value.quoted()),
                DockerfileLine::RefreshCache => "RUN ldconfig".into(),
                DockerfileLine::Permit(path) => format!("RUN chmod a+rx {}", path.quoted()),
            });
        }
        UnpackWith(kind, file) => {
            return Suggestion::new("unpack the file, then check its contents")
                .run_conditionally(shell::unpack(*kind, &shell.word(file)));
        }
        ByHand(by_hand) => {
            let summary = match by_hand.goal {
                None => "make the change by hand",
                Some(ManualGoal::RestoreDependency) => {
                    "restore the file's DT_NEEDED entry for the \
                    library"
                }
                Some(ManualGoal::UseSystemLoader) => {
                    "use the dynamic loader of the system being \
                    checked"
                }
            };
            return Suggestion::new(summary)
                .run_all(by_hand.steps.iter().map(|step| shell.manual_step(step)));
        }
        Remote(step) => return logged::step(step, names),
        Install(source) => installing::source(source),
        InstallPackage(install) => return installing::package(install, shell),
        LinkKeg(formula) => {
            return Suggestion::new(format!("restore Homebrew's symlinks for {formula}"))
                .run(format!("brew link {}", formula.quoted()));
        }
        RestoreSonameLinks(root) => {
            let root = optional(root.as_ref(), |root| format!(" -r {}", root.quoted()));
            return Suggestion::new("recreate the library's soname symlink")
                .run(format!("sudo ldconfig{root}"));
        }
        SetEnvVar { variable, value } => {
            let setting = Suggestion::new("run this in the shell that starts the program");
            return setting.run_conditionally(shell::set(variable, value.as_ref()));
        }
        AddDirToEnvVar(variable) => {
            let setting = Suggestion::new(format!(
                "if {library} is installed in DIR, add DIR to the search path, or make the program \
                 load the library by its full path"
            ));
            return setting.run_conditionally(format!("export {variable}=DIR"));
        }
        RemoveDirFromEnvVar(variable, dir) => {
            let dir = dir.as_ref().map_or(
                "the directory of the non-system copy".into(),
                Name::to_string,
            );
            let unsetting = Suggestion::new(format!(
                "remove {dir} from {variable}, or unset the variable if the program does not need \
                 it"
            ));
            return unsetting.run_conditionally(shell::set(variable, None));
        }
        RenameShadowingLibrary(file) => {
            let Some(file) = file else {
                return Suggestion::new("remove the shadowing library");
            };
            let command = format!(
                "mv -n {} {}",
                shell.word(file),
                shell.word(&Name::concat(&[file, b".unused"]))
            );
            return Suggestion::new("rename the shadowing library, if nothing else needs it")
                .run_conditionally(command);
        }
        AddRpathToOwnCopy(Some((client, dir))) => {
            let command = format!(
                "dyldoc edit -add_rpath {} {}",
                dir.quoted(),
                shell.word(client)
            );
            return Suggestion::new(format!(
                "if the file was built against the copy of the library in {dir}, add that \
                 directory as an rpath"
            ))
            .run_conditionally(command);
        }
        ClearExecutableStack(file) => {
            let clearing = Suggestion::new(
                "clear the executable stack flag, if the library runs no code on the stack (few \
                 do)",
            );
            let Some(file) = word(file) else {
                return Suggestion::new(
                    "run `dyldoc fix --clear-execstack` on the library before packaging, if the \
                     library runs no code on the stack (few do)",
                );
            };
            return clearing.run_conditionally(format!("dyldoc fix --clear-execstack {file}"));
        }
        AllowExecutableStack(variable, value) => {
            let allowing = Suggestion::new(
                "or allow an executable stack for the whole process, which is less secure (needs \
                 glibc 2.42 or an updated 2.41)",
            );
            return allowing.run_conditionally(shell::set(variable, Some(value)));
        }
        LoadAtStart(file) => {
            let preloading =
                Suggestion::new("load the library before the others, or preload it at startup");
            let Some(file) = file.as_ref().or(Some(name)).filter(|file| !file.is_empty()) else {
                return preloading;
            };
            return preloading.run_conditionally(shell::set("LD_PRELOAD", Some(file)));
        }
        MoveOffMount(dir) => {
            let moving = Suggestion::new(
                "move the file to a file system that is not mounted noexec (if it is unpacked at \
                 run time, point TMPDIR at one), or remount its file system with the exec option",
            );
            let Some(dir) = word(dir) else { return moving };
            return moving.run_conditionally(format!(
                "sudo mount -o remount,exec \"$(df -P {dir} | sed -n '2s/.*% *//p')\""
            ));
        }
        Reinstall { formula } => {
            return Suggestion::new(format!("get a current build of {formula}"))
                .run(format!("brew reinstall {}", formula.quoted()));
        }
        RefreshCache { dir, root } => {
            let summary = format!(
                "refresh ld.so.cache: ld.so.conf lists {dir}, but the loader reads only the cache"
            );
            let root = optional(root.as_ref(), |root| format!(" -r {}", root.quoted()));
            return Suggestion::new(summary).run(format!("sudo ldconfig{root}"));
        }
        FetchFromGitLfs { dir } => {
            return Suggestion::new("fetch the real file from Git LFS")
                .run_all(word(dir).map(|dir| format!("git -C {dir} lfs pull")));
        }
        Embed(embedding) => {
            let summary = "embed the library in the app (Xcode: Embed & Sign; CocoaPods: the Embed \
                Pods Frameworks phase)";
            return Suggestion::new(summary).run_all(embedding.iter().map(
                |Embedding { library, copy }| {
                    format!(
                        "mkdir -p {} && cp -R {} {}",
                        shell.word(&copy.parent()),
                        shell.word(library),
                        shell.word(copy)
                    )
                },
            ));
        }
        Sign {
            file,
            approves_content,
        } => {
            let summary = if *approves_content {
                "re-sign the file, if you trust its current contents (`dyldoc fix --resign` does \
                 the same)"
            } else {
                "re-sign the file"
            };
            let signing =
                Suggestion::new(summary).run_all(word(file).map(|file| shell::sign("-", &file)));
            return Suggestion {
                is_conditional: *approves_content,
                ..signing
            };
        }
        Unquarantine { file } => {
            let release =
                Suggestion::new("remove the quarantine attribute, if you trust the file's source");
            return Suggestion {
                is_conditional: true,
                ..release.run_all(word(file).map(|file| shell::unquarantine(&file)))
            };
        }

        Build(change) => build_change(change, names),
        ChooseAmong(files) => format!(
            "{} match equally well; pass only the directory of the correct one to --search",
            list(files)
        ),
        RenameDir(dir) => format!(
            "rename {dir}, or move the library: an rpath cannot contain that directory name"
        ),
        ShipOrUseSystemLibrary { dir } => {
            format!("ship the missing library, or link against the system's copy in {dir}")
        }
        MatchInstalledVersion => format!(
            "rebuild against the installed version of the library, or install {library}; the two \
             versions are incompatible, so a symlink will not work"
        ),
        RepairLink => {
            "reinstall the package that owns the symlink's target, or correct the symlink".into()
        }
        GetLibraryAgain => format!("download or rebuild {library} for this system"),
        GetBuildFor {
            arch,
            or_run_natively: true,
        } => {
            format!(
                "run an arm64 build of the program (not from a Rosetta shell), or get an {arch} \
                 build of {library}"
            )
        }
        GetBuildFor {
            arch,
            or_run_natively: false,
        } => format!("get an {arch} build of {library}"),
        GetBuildForPlatform(platform) => format!("get a build of {library} for {platform}"),
        GetNewerLibrary => {
            format!("install a newer {library}, or rebuild against the installed one")
        }
        GetBuildWithSymbols => "get a build of the library that defines the missing symbols, or \
            rebuild against the installed one"
            .into(),
        UseLinkedBuild(library) => format!(
            "use the build of {} that the file was linked against, or rebuild against the \
             installed one",
            library.leaf()
        ),
        AvoidNewerCalls => "build for an older macOS (MACOSX_DEPLOYMENT_TARGET), or weak-import \
            the symbol and check for NULL before using it"
            .into(),
        AddRpathToOwnCopy(None) => format!(
            "ship the {library} that the file was built against and add its directory as an rpath, \
             or link against the system's copy by absolute path"
        ),
        OpenByPath(path) => format!("make the program load {path} by its full path"),
        BuildToMatch { library, differs } => build_to_match(names, library, *differs),
        BuildForFramework(framework) => format!(
            "get a build of {} for the installed {framework}, or rebuild the file against that \
             version",
            names.client
        ),
        BuildWithSameAbi => "get matching builds of the file and its library, or rebuild the file \
            with the library's compiler and _GLIBCXX_USE_CXX11_ABI setting"
            .into(),
        RebuildWithArch(library, arch) => format!(
            "install {} for {arch}, then rebuild {}",
            library.leaf(),
            names.client
        ),
        LoadFirst(library) => {
            format!("make the program load {library} first, or link the file against that library")
        }
        MatchBuiltAgainst => "install the program and library versions that the file was built \
            against, or rebuild the file against the installed versions"
            .into(),
        GetBuildForSystem => format!(
            "install a build of {library} for this system; a copy from another system will not work"
        ),
        GetBuildForLibc { built_for, given } => {
            let image = if built_for.is_musl() {
                "Alpine"
            } else {
                "Debian slim"
            };
            format!(
                "install a {} build directly on the system that runs it, or use a base image with \
                 {}, such as {image}",
                constants(*given).runtime,
                constants(*built_for).runtime
            )
        }
        InstallLibcCompat(runtime) if runtime.is_musl() => {
            let summary = "or on Debian or Ubuntu as root, install musl, which is enough if the \
                program needs no other library";
            return Suggestion::new(summary)
                .run_conditionally("apt-get update && apt-get install -y musl");
        }
        InstallLibcCompat(_) => {
            return Suggestion::new(
                "or, on Alpine, install the glibc compatibility layer (as root)",
            )
            .run_conditionally("apk add gcompat");
        }
        InstallForThisPython => "reinstall the package with this Python interpreter, or use the \
            Python that the package was built for"
            .into(),
        UpdateCondaRuntime => {
            return Suggestion::new("update libstdc++ in the conda environment")
                .run_conditionally("conda install -c conda-forge libstdcxx-ng");
        }
        GetProgramForMachine => "get a build for the operating system and architecture of the \
            machine that failed (Docker: --platform; an Intel program on Apple silicon needs \
            Rosetta)"
            .into(),
        UpgradeMacos => "update macOS, or get an older release of the program that supports this \
            macOS version"
            .into(),
        EnableNixLd => "on NixOS, set programs.nix-ld.enable = true, or package the program with \
            autoPatchelfHook"
            .into(),
        ProvideInterpreter => "run the program on a system that has its dynamic loader (same C \
            library and architecture), or use a static build"
            .into(),
        SignWithOneCertificate => format!(
            "sign the program and the library with the same certificate, or {DISABLE_VALIDATION}"
        ),
        RestoreBundleLayout => "correct the bundle's layout and re-sign it; copy and archive apps \
            with a tool that preserves symlinks (ditto, zip -y)"
            .into(),
        GetBundleAgain => "download the bundle again; if you built it, sign it after the last \
            change, starting with the code nested inside"
            .into(),
        LinkAgain => {
            format!("relink {library} with a current linker; editing its paths will not fix this")
        }
        LinkSystemLibrary => "relink the program with -lSystem".into(),
        RemoveEmptyEntry => "remove the leading, trailing or doubled colon from \
            DYLD_INSERT_LIBRARIES"
            .into(),
        InsertByPath => "give the library's absolute path, or a path that starts with \
            @executable_path"
            .into(),
        RewriteEntries(IgnoreReason::MixedList) => {
            "link the program with a separate -dyld_env for each entry".into()
        }
        RewriteEntries(IgnoreReason::Forbidden) => "replace the ignored path with an absolute \
            path"
            .into(),
        RewriteEntries(IgnoreReason::UnknownToken) => "use an absolute path, or one that starts \
            with @executable_path or @loader_path"
            .into(),
        RewriteEntries(IgnoreReason::Link) => "use the directory that the symlink points into, or \
            replace the symlink with a copy"
            .into(),
        NameHost => {
            "to check this file in context, pass the program that loads it to --host".into()
        }
        NameHostOrPreload => "to check this file in context, pass the program that loads it to \
            --host, and any libraries loaded earlier to --preload"
            .into(),
        CheckAfterInstalling => {
            "install the package with its dependencies, then check the installed \
            files"
                .into()
        }
        ShipQtPlatformPlugin(Format::MachO) => "copy Qt's plugins/platforms/libqcocoa.dylib to \
            Contents/PlugIns/platforms, add a qt.conf, then run `dyldoc bundle` to copy the \
            plugin's libraries"
            .into(),
        ShipQtPlatformPlugin(Format::Elf) => "copy Qt's plugins/platforms directory next to the \
            program, then run `dyldoc bundle` to copy the plugins' libraries"
            .into(),
        CheckUnpacked(Packer::PyInstaller) => {
            "build with PyInstaller's --onedir, then check the output directory".into()
        }
        CheckUnpacked(Packer::AppImage) => {
            "run the AppImage with --appimage-extract, then check squashfs-root".into()
        }
        CheckOnItsSystem => "check the file with a tool for its own operating system".into(),
        NameBinaries => "pass the directory that contains the built binaries; symlinks inside a \
            directory are not followed"
            .into(),
        DropOption(option) => {
            format!("remove --{option}, or pass files that the option applies to")
        }
        FixUnreadableFile => {
            "make the file readable or get a fresh copy, then rerun the command".into()
        }
        TryImport => "to check one module at a time, pass a single module of the package to \
            --import"
            .into(),
        NameOpenedLibrary => "run the import in Python, then pass the library named in its error \
            to `dyldoc why --dlopen`"
            .into(),
        InstallWithNpm => "reinstall the npm packages on the system that runs them, with their \
            optional dependencies and install scripts"
            .into(),
        InstallRequirements => "install the module for this Python interpreter; `pip check` lists \
            missing requirements"
            .into(),
        RestoreLink => {
            "recreate the symlink next to the real file, or reinstall its package".into()
        }
        ReadRestOfLog => "to diagnose the remaining errors, split the log and pass each part \
            separately"
            .into(),
        DiagnoseFile => "run `dyldoc why` on the program itself".into(),
        SupplyDriver => format!(
            "{library} is part of the user's graphics driver and cannot be shipped; to stop \
             reporting it, pass its name to --exclude"
        ),
        RebuildOrIgnore(arch) => format!(
            "build the file for {arch}, or pass its path to --ignore if it is meant for another \
             machine"
        ),
        UseNewerSystem(runtime, version) => format!(
            "run on a system with {} {version} or later",
            constants(*runtime).runtime
        ),
        InstallWithVersion(version) => format!("install a {name} that provides {version}"),
        ReplaceWithVersion { loaded, version } => format!(
            "replace {loaded}, or put a {name} that provides {version} earlier in the search path"
        ),
        InstallRuntime(runtime, arch) => format!(
            "install {} for {arch}, or use a base image that has it",
            constants(*runtime).runtime
        ),
        UseOneCopy => "make every file load the same copy of the library, such as by using one \
            package manager; copies do not share state"
            .into(),
        RemoveShadowingFile => "if this is not intended, remove the shadowing library, or remove \
            its directory from the search path"
            .into(),
        MatchLetterCase => {
            "make the letter case of the requested name match the file on disk; the \
            load fails on a case-sensitive file system"
                .into()
        }
        ShipIfMissing => "rebuild against a library that you install or ship; if macOS does \
            provide the library, confirm that with --sdk or --exclude"
            .into(),
        AddOrExclude => format!("ship the library by passing its path to --add, {OR_EXCLUDE}"),
        DropOptionalCommands => {
            "pass --drop-optional-commands to remove Mach-O load commands that \
            are not needed at run time, which may free enough header padding for the edit"
                .into()
        }
        Bundle => format!("copy the library into the package with `dyldoc bundle`, {OR_EXCLUDE}"),
        TagForOneArch => "to make a single-architecture wheel, pass its platform tag to --plat, \
            such as macosx_11_0_arm64"
            .into(),
        TagForOnePlatform => "make a separate wheel for each platform, with -w and --plat".into(),
        Retag => "`dyldoc bundle -w DIR` rewrites the wheel with the correct platform tag".into(),
        CopyIntoDir => format!("copy the library into the checked directory, {OR_EXCLUDE}"),
        RemoveRpaths => {
            "`dyldoc bundle` removes these rpaths, except those that dlopen may need".into()
        }
        MakeRelative => {
            "run `dyldoc fix --portable` on the directory to make the path relative".into()
        }
        ReplaceLink => {
            "if the program needs the symlink's target, replace the symlink with a copy of that \
             target"
                .into()
        }
        ShipWholeProgram => format!(
            "install the program and its data files inside the checked directory and point the \
             symlink there, {OR_EXCLUDE}"
        ),
        UseOneBuild => "use the same build of the library (a universal binary, if needed) for \
            every architecture and program"
            .into(),
        UnpackArchive => {
            "unpack the archive, then check the unpacked directory to get fix commands".into()
        }
        TryFix => "run `dyldoc fix` on the file, to search more thoroughly for a fix".into(),
    };
    Suggestion::new(summary)
}

/// The summary for manual steps in a Dockerfile. It names the editing tool that they need, if any.
fn add_to_dockerfile(steps: &[ManualStep]) -> String {
    for step in steps {
        if let ManualStep::Edit { runs, .. } = step
            && let Some(run) = runs.first()
        {
            return format!(
                "add this to the Dockerfile, in a stage where {} is installed",
                run.tool
            );
        }
    }
    "add this to the Dockerfile".into()
}

const OR_EXCLUDE: &str = "or pass its name to --exclude if users install it themselves";
const DISABLE_VALIDATION: &str =
    "give the program the entitlement com.apple.security.cs.disable-library-validation";

/// How to rebuild the client so that its mangled symbol names match those in `library`.
fn build_to_match(names: &FileNames, library: &Name, differs: ManglingDifference) -> String {
    let how = match differs {
        ManglingDifference::Library { wanted, found } => match (wanted, found) {
            (_, CxxLibrary::Llvm) => "with -stdlib=libc++",
            (CxxLibrary::Llvm, _) => "with libstdc++",
            (_, CxxLibrary::NewGnu) => "with -D_GLIBCXX_USE_CXX11_ABI=1",
            _ => "with -D_GLIBCXX_USE_CXX11_ABI=0",
        },
        ManglingDifference::Signature => "against that library's headers",
        ManglingDifference::Linkage => "with extern \"C\" on both sides",
    };
    let (client, library) = (&names.client, library.leaf());
    format!("get a build of {client} that matches this {library}, or rebuild it {how}")
}

/// The text of the `build` row: a change to the build that fixes the problem permanently.
fn build_change(change: &BuildChange, FileNames { library, name, .. }: &FileNames) -> String {
    use BuildChange::*;
    let flag = |start: &str, value: &Name| Name::concat(&[start.as_bytes(), value]).quoted();
    match change {
        KeepLinks => "archive with tar or `zip -y`, which preserve symlinks, or link against the \
            real file name"
            .into(),
        LinkWithRpath(rpath, system) => format!(
            "link with {} ({})",
            flag("-Wl,-rpath,", rpath),
            where_flags_go(system)
        ),
        LinkWithSomeRpath(system) => format!(
            "link with -Wl,-rpath,LIBRARY_DIR ({})",
            where_rpaths_are_set(system)
        ),
        StartRpathsAtOrigin(runtime, system) => format!(
            "start the rpaths with {} ({})",
            constants(*runtime).origin,
            where_rpaths_are_set(system)
        ),
        PassRpathsOnce => "pass each -rpath once; LDFLAGS and the build system often both add the \
            same one"
            .into(),
        NameLibrary(Format::MachO, own_name) => {
            let flag = flag("-Wl,-install_name,", own_name);
            format!(
                "link the library with {flag} (CMake: MACOSX_RPATH), and link the files that use \
                 it with an rpath"
            )
        }
        NameLibrary(Format::Elf, own_name) => format!(
            "link the library with {}, and link the files that use it with an rpath",
            flag("-Wl,-soname,", own_name)
        ),
        PlainSoname => "set the library's DT_SONAME to just a file name, and put $ORIGIN or any \
            other $ variable in RUNPATH instead"
            .into(),
        KeepDependency => "keep the DT_NEEDED entry instead of using patchelf --remove-needed; \
            `auditwheel repair --exclude` and `dyldoc check --exclude` accept libraries that users \
            install themselves"
            .into(),
        BuildOnOldestSystem => "build on the oldest system that you support, such as a manylinux \
            image"
            .into(),
        LinkAgainstSame { or_ship_newer } => {
            let otherwise = if *or_ship_newer {
                ", or ship the newer version"
            } else {
                ""
            };
            format!("link against the same {name} that is used at run time{otherwise}")
        }
        AvoidFaultyPatchelf => {
            "if patchelf 0.18.0 edited this file, use 0.17.2 or 0.19.2 instead".into()
        }
        BuildForTargetLibc => "build for the C library of the system that runs the program, or \
            link statically"
            .into(),
        SetDeploymentTarget(Some(version)) => {
            format!("build with MACOSX_DEPLOYMENT_TARGET={version}")
        }
        SetDeploymentTarget(None) => "build with MACOSX_DEPLOYMENT_TARGET set to the oldest macOS \
            that you support"
            .into(),
        BuildForBaseline => "build with -march=x86-64, or pass --allow-x86-level to `dyldoc \
            bundle` to tag the wheel anyway"
            .into(),
        UnpackRelocations => format!(
            "link without -z pack-relative-relocs, or run on musl {FIRST_MUSL_WITH_RELR} or later"
        ),
        BuildHardFloat => "build with -mfloat-abi=hard, which manylinux requires; or use `dyldoc \
            bundle -o FILE`, which leaves the wheel's tag unchanged"
            .into(),
        UseTargetSuffix => {
            "build with the Python version that will import the module, so that the \
            file name ends in that version's EXT_SUFFIX"
                .into()
        }
        AvoidPrivateInterface => "avoid using the private symbol, or link its library \
            statically"
            .into(),
        BuildEveryArch => {
            "build for every architecture that the app or wheel is meant to support, \
            or declare only the architectures that you build"
                .into()
        }
        BuildForDeclaredVersion(Format::MachO, _, version) => format!(
            "build with MACOSX_DEPLOYMENT_TARGET={version}, or raise the minimum macOS version \
             that you declare (such as in the wheel tag or LSMinimumSystemVersion)"
        ),
        BuildForDeclaredVersion(Format::Elf, runtime, version) => {
            format!(
                "build against {} {version}, or raise the minimum version that you declare, such \
                 as in the wheel's platform tag",
                constants(*runtime).runtime
            )
        }
        SignLast => "sign the file after the last build step that modifies it".into(),
        SignWithProfile => "sign with a certificate and a provisioning profile, or remove the \
            entitlements that require a profile"
            .into(),
        NoExecutableStack => "link with -Wl,-z,noexecstack, and give each assembly file a \
            .note.GNU-stack section"
            .into(),
        DynamicTls => "build with -ftls-model=global-dynamic".into(),
        OneRpathForEachDir => "give each directory its own rpath, starting with @loader_path \
            (in CMake, separate the directories with semicolons)"
            .into(),
        Notarize => "sign and notarize the file".into(),
        FewerDirs => {
            "put the libraries in fewer directories, so that fewer rpaths are needed".into()
        }
        ReplaceForeignToken => "use @loader_path instead of $ORIGIN when linking for macOS".into(),
        ShipWithRpath => {
            format!("ship {library}, and link with -Wl,-rpath,@loader_path/RELATIVE_DIR")
        }
        RebuildForRelease => "rebuild for the OS release where the program runs, or ship the \
            library with the program"
            .into(),
        RebuildForThatSystem => {
            "rebuild for the macOS version where the program runs, against the libraries installed \
             on that version"
                .into()
        }
        BuildOnOlderLibc => "build against the oldest glibc that you support".into(),
        PadHeader => "link with -Wl,-headerpad_max_install_names".into(),
        ImportWeakly => "mark the symbol as a weak import, or ship the library".into(),
        LinkDefiningLibrary(Format::MachO) => "link against the library that defines the symbol; \
            -undefined dynamic_lookup hides this error until run time"
            .into(),
        LinkDefiningLibrary(Format::Elf) => "link against the library that defines the symbol; \
            -Wl,--no-undefined reports this error at link time"
            .into(),
        EmbedForPlatform => {
            format!("embed the build of {library} for the platform that the program runs on")
        }
        DisableLibraryValidation => format!("or {DISABLE_VALIDATION}"),
        UseRpathName => format!(
            "set the install name to @rpath/{library}, and give the program an rpath to the \
             library's directory"
        ),
        UseAbsolutePath => "use an absolute path that the process is allowed to read".into(),
        UseCurrentLinker => "relink the file with a current linker".into(),
    }
}

/// Where to put a linker flag in the detected build system.
fn where_flags_go(system: &BuildSystem) -> String {
    match system {
        BuildSystem::Bazel(label) => {
            let label = label.as_ref().map_or("the library".into(), Name::to_string);
            format!("Bazel: in linkopts; or add {label} to dyldoc_genrule's libraries")
        }
        BuildSystem::Cargo => "Cargo: print cargo::rustc-link-arg=FLAG from build.rs".into(),
        BuildSystem::Unknown => {
            "CMake: INSTALL_RPATH; Cargo: cargo::rustc-link-arg; Bazel: linkopts".into()
        }
    }
}

fn where_rpaths_are_set(system: &BuildSystem) -> &'static str {
    match system {
        BuildSystem::Bazel(_) => "Bazel: linkopts, or the toolchain's rpath flags",
        BuildSystem::Cargo => "Cargo: cargo::rustc-link-arg in build.rs",
        BuildSystem::Unknown => "CMake: INSTALL_RPATH",
    }
}
