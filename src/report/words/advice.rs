//! Advice as a sentence and its commands.

use super::remote::{self, Parties};
use super::shell::{self, Shell};
use super::{installing, list, optional, terms};
use crate::model::elf::FIRST_MUSL_WITH_RELR;
use crate::model::*;

pub struct Suggestion {
    pub summary: String,
    pub commands: Vec<String>,
    /// The summary states a condition that must be read before a command is run.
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

    pub(super) fn run(self, command: impl Into<String>) -> Self {
        self.run_all([command.into()])
    }

    pub(super) fn run_if_so(self, command: impl Into<String>) -> Self {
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

pub fn suggestion(advice: &Advice, parties: &Parties, shell: &Shell) -> Suggestion {
    use Advice::*;
    let (library, name) = (&parties.library, &parties.name);
    let word = |file: &Option<Name>| file.as_ref().map(|file| shell.word(file));
    let summary = match advice {
        RunFix(command) => return Suggestion::new("apply a repair that simulation has proved").run(shell::fix(command)),
        SealAgain(command) => {
            return Suggestion::new("seal it again ad hoc, if you trust its content").run_if_so(shell::fix(command));
        }
        ByHand(by_hand) if by_hand.is_for_dockerfile && !by_hand.steps.is_empty() => {
            let lines = by_hand.steps.iter().map(|step| format!("RUN {}", Shell::default().manual_step(step)));
            return lines.fold(Suggestion::new("add this to the Dockerfile, where the tool that it names is installed"), Suggestion::run_if_so);
        }
        InDockerfile(line) => {
            return Suggestion::new("add this to the Dockerfile").run_if_so(match line {
                DockerfileLine::Variable(name, value) => format!("ENV {name}={}", value.quoted()),
                DockerfileLine::RefreshCache => "RUN ldconfig".into(),
                DockerfileLine::Permit(path) => format!("RUN chmod a+rx {}", path.quoted()),
            });
        }
        UnpackWith(kind, file) => return Suggestion::new("get at its content, and check that").run_if_so(shell::unpack(*kind, &shell.word(file))),
        ByHand(by_hand) => {
            let summary = match by_hand.aim {
                None => "make the change by hand",
                Some(ManualAim::RestoreDependency) => "restore the DT_NEEDED entry",
                Some(ManualAim::UseSystemsLoader) => "use the target's loader",
            };
            return Suggestion::new(summary).run_all(by_hand.steps.iter().map(|step| shell.manual_step(step)));
        }
        There(step) => return remote::step(step, parties),
        Install(source) => installing::source(source),
        InstallPackage(install) => return installing::package(install, shell),
        LinkKeg(formula) => return Suggestion::new(format!("link {formula} again")).run(format!("brew link {}", formula.quoted())),
        RestoreSonameLinks(root) => {
            let root = optional(root.as_ref(), |root| format!(" -r {}", root.quoted()));
            return Suggestion::new("make the link again").run(format!("sudo ldconfig{root}"));
        }
        SetVariable { variable, value } => {
            let setting = Suggestion::new("in the shell that starts the program");
            return setting.run_if_so(shell::set(variable, value.as_ref()));
        }
        NameDirIn(variable) => {
            let setting = Suggestion::new(format!("if {library} is installed in DIR, set this for the program, or have it open a full path"));
            return setting.run_if_so(format!("export {variable}=DIR"));
        }
        TakeDirOutOf(variable, dir) => {
            let dir = dir.as_ref().map_or("the directory of the private copy".into(), Name::to_string);
            let unsetting = Suggestion::new(format!("take {dir} out of {variable}, or if the program needs nothing else from it"));
            return unsetting.run_if_so(shell::set(variable, None));
        }
        SetAside(file) => {
            let Some(file) = file else { return Suggestion::new("leave the copy that hides it out") };
            let command = format!("mv -n {} {}", shell.word(file), shell.word(&Name::concat(&[file, b".unused"])));
            return Suggestion::new("set the copy that hides it aside, if nothing else needs that").run_if_so(command);
        }
        LeadToOwnCopy(Some((client, dir))) => {
            let command = format!("dyldoc edit -add_rpath {} {}", dir.quoted(), shell.word(client));
            return Suggestion::new("if it was built against that copy, lead it there").run_if_so(command);
        }
        ClearExecutableStack(file) => {
            let clearing = Suggestion::new("clear the flag, if no code in it runs on the stack (few libraries have any)");
            let Some(file) = word(file) else {
                return Suggestion::new("run `dyldoc fix --clear-execstack` on the file before it is packed or shipped, if no code in it runs on the stack (few libraries have any)");
            };
            return clearing.run_if_so(format!("dyldoc fix --clear-execstack {file}"));
        }
        AllowExecutableStack(variable, value) => {
            let allowing = Suggestion::new("or allow it for the whole process, which is less safe (glibc 2.42, and updates of 2.41)");
            return allowing.run_if_so(shell::set(variable, Some(value)));
        }
        LoadAtStart(file) => {
            let preloading = Suggestion::new("import it before the other libraries, or load it at the program's start");
            let Some(file) = file.as_ref().or(Some(name)).filter(|file| !file.is_empty()) else { return preloading };
            return preloading.run_if_so(shell::set("LD_PRELOAD", Some(file)));
        }
        MoveOffMount(dir) => {
            let moving = Suggestion::new("move it to another volume (if it is unpacked at run time, point TMPDIR there), or mount this one with exec");
            let Some(dir) = word(dir) else { return moving };
            return moving.run_if_so(format!("sudo mount -o remount,exec \"$(df -P {dir} | sed -n '2s/.*% *//p')\""));
        }
        Reinstall { formula } => {
            return Suggestion::new(format!("get a current build of {formula}")).run(format!("brew reinstall {}", formula.quoted()));
        }
        RefreshCache { dir, root } => {
            let summary = format!("refresh ld.so.cache: ld.so.conf lists {dir}, but the loader reads only the cache");
            let root = optional(root.as_ref(), |root| format!(" -r {}", root.quoted()));
            return Suggestion::new(summary).run(format!("sudo ldconfig{root}"));
        }
        FetchFromGitLfs { dir } => {
            return Suggestion::new("fetch the real file").run_all(word(dir).map(|dir| format!("git -C {dir} lfs pull")));
        }
        Embed(embedding) => {
            let summary = "embed it in the app (Xcode: Embed & Sign; CocoaPods: its embed phase)";
            return Suggestion::new(summary).run_all(embedding.iter().map(|Embedding { library, copy }| {
                format!("mkdir -p {} && cp -R {} {}", shell.word(&copy.parent()), shell.word(library), shell.word(copy))
            }));
        }
        Sign { file, approves_content } => {
            let summary = if *approves_content {
                "sign it as it is now, if you trust its content (`dyldoc fix --resign` does the same)"
            } else {
                "sign it again"
            };
            let signing = Suggestion::new(summary).run_all(word(file).map(|file| shell::sign("-", &file)));
            return Suggestion { is_conditional: *approves_content, ..signing };
        }
        Unquarantine { file } => {
            let release = Suggestion::new("release it, if you trust where it came from");
            return Suggestion { is_conditional: true, ..release.run_all(word(file).map(|file| shell::unquarantine(&file))) };
        }

        Build(change) => build_change(change, parties),
        ChooseAmong(files) => format!("{} fit equally well; pass only the right one's directory to --search", list(files)),
        RenameDir(dir) => format!("rename {dir}, or move the library: no run path can name that directory"),
        ShipAgainOrUseSystems { dir } => format!("ship the library again, or link against the system's, which is in {dir}"),
        MatchInstalledVersion => format!(
            "rebuild against the version that is installed, or install {library}. A link or an edit would pair \
             incompatible versions"
        ),
        MendLink => "install again the package that the link points into, or correct the link".into(),
        GetLibraryAgain => format!("download or build {library} again, for this system"),
        GetBuildFor { arch, or_run_natively: true } => {
            format!("run an arm64 build of the program (not from a Rosetta shell), or get an {arch} build of {library}")
        }
        GetBuildFor { arch, or_run_natively: false } => format!("get an {arch} build of {library}"),
        GetBuildForPlatform(platform) => format!("get a build of {library} for {platform}"),
        GetNewerLibrary => format!("install a newer {library}, or rebuild against this one"),
        GetBuildWithSymbols => "get a build of the library that has the missing symbols, or rebuild against this one".into(),
        UseLinkedBuild(library) => format!("use the build of {} that it was linked against, or rebuild against this one", library.leaf()),
        AvoidNewerCalls => "build it for an older macOS (MACOSX_DEPLOYMENT_TARGET), or import the symbol weakly and check it".into(),
        LeadToOwnCopy(None) => format!("ship the {library} that it was built against, with an rpath to it, or link against the system's by its path"),
        OpenByPath(path) => format!("have the program open {path}, by that path"),
        BuildToMatch { library, differs } => build_to_match(parties, library, *differs),
        BuildForFramework(framework) => format!("get the build of {} that is made for the installed {framework}, or rebuild it against that", parties.asker),
        BuildWithSameAbi => "get builds of the two that are made for each other, or rebuild with the library's compiler and _GLIBCXX_USE_CXX11_ABI".into(),
        RebuildWithArch(library, arch) => format!("install {} for {arch}, and build {} again", library.leaf(), parties.asker),
        LoadFirst(library) => format!("load {library} first, or link against it"),
        MatchBuiltAgainst => "install the versions of the program and the libraries that it was built against, or rebuild it against these".into(),
        GetBuildForSystem => format!("install the build of {library} for this system; what was installed on another cannot be copied over"),
        GetBuildForLibc { built_for, given } => {
            let image = if built_for.is_alpines() { "Alpine" } else { "Debian's slim" };
            format!(
                "install its build for {} on the target itself, or use a base image with {}, such as {image}",
                terms(*given).runtime,
                terms(*built_for).runtime
            )
        }
        ImitateLibc(runtime) if runtime.is_alpines() => {
            let summary = "or on Debian or Ubuntu as root, install musl, which serves a program that needs no other library";
            return Suggestion::new(summary).run_if_so("apt-get update && apt-get install -y musl");
        }
        ImitateLibc(_) => return Suggestion::new("or on Alpine as root, add the layer that imitates much of glibc").run_if_so("apk add gcompat"),
        InstallForThisPython => "install the package again with this interpreter, or use the Python that it was built for".into(),
        UpdateCondasRuntime => return Suggestion::new("update conda's copy, in that environment").run_if_so("conda install -c conda-forge libstdcxx-ng"),
        GetProgramForMachine => "get the build for that machine's system and architecture (Docker: --platform; an Intel program on Apple silicon needs Rosetta)".into(),
        UpgradeMacos => "update macOS, or get an older release of the program that supports this one".into(),
        EnableNixLd => "on NixOS, set programs.nix-ld.enable = true, or package it with autoPatchelfHook".into(),
        ProvideInterpreter => "run it on a system that has its loader (glibc for a glibc program, in its own architecture), or use a static build".into(),
        SignWithOneCertificate => format!("sign both with one certificate, or {ENTITLE}"),
        RestoreBundleLayout => "put that right, and sign it again; copy and pack apps in a way that keeps links (ditto, zip -y)".into(),
        GetBundleAgain => "download it again; if it is your own, sign it after the last change, from the inside out".into(),
        LinkAgain => format!("link {library} again with a current linker; no edit of its paths cures this"),
        LinkSystemLibrary => "link the program again, with -lSystem".into(),
        RemoveEmptyEntry => "remove the colon that is doubled, or at the start or end of DYLD_INSERT_LIBRARIES".into(),
        InsertByPath => "name it by an absolute path, or from @executable_path".into(),
        RestateEntries(LossReason::MixedList) => "link the program with a separate -dyld_env for each entry".into(),
        RestateEntries(LossReason::Forbidden) => "use an absolute path".into(),
        RestateEntries(LossReason::UnknownToken) => "use an absolute path, or start it with @executable_path or @loader_path".into(),
        RestateEntries(LossReason::Link) => "name the directory that the link leads to, or put a copy in its place".into(),
        NameHost => "name the program that opens it with --host".into(),
        NameHostOrPreload => "name the program that opens it with --host, and what that opens first with --preload".into(),
        CheckInstalled => "install the package with its dependencies, and check that".into(),
        ShipQtPlatformPlugin(Format::MachO) => "copy Qt's plugins/platforms/libqcocoa.dylib to Contents/PlugIns/platforms, add a qt.conf, and then bundle".into(),
        ShipQtPlatformPlugin(Format::Elf) => "copy Qt's directory plugins/platforms next to the program, and then bundle".into(),
        CheckUnpacked(Packer::PyInstaller) => "build it with --onedir, and check that directory".into(),
        CheckUnpacked(Packer::AppImage) => "unpack it with its --appimage-extract option, and check squashfs-root".into(),
        CheckOnItsSystem => "check it with a tool for that system".into(),
        NameBinaries => "name the place where the build puts its binaries; symbolic links in a directory are not followed".into(),
        DropOption(option) => format!("leave --{option} out, or name the files that it is meant for"),
        RepairUnread => "make the file readable or get it again, and run the command again".into(),
        TryImport => "name one of its modules with --import".into(),
        NameOpenedLibrary => "run the import, and pass the library that it names to `dyldoc why --dlopen`".into(),
        InstallWithNpm => "install the packages again on the target, with their optional dependencies and install scripts".into(),
        InstallRequirements => "install it for this interpreter; `pip check` lists the requirements that are missing".into(),
        RestoreLink => "make the link again beside the real file, or install its package again".into(),
        ReadRestOfLog => "split the log, and pass each part".into(),
        DiagnoseFile => "run `dyldoc why` on the program itself".into(),
        SupplyDriver => format!("{library} comes with the user's graphics driver, and cannot be shipped; say so with --exclude"),
        RebuildOrIgnore(arch) => format!("build it for {arch}; if it is meant for another machine, pass --ignore with its path"),
        UseNewerSystem(runtime, version) => format!("run it on a system with {} {version} or later", terms(*runtime).runtime),
        InstallWithVersion(version) => format!("install a {name} that has {version}"),
        ReplaceWithVersion { loaded, version } => format!("replace {loaded}, or put a {name} that has {version} ahead of it in the search"),
        InstallRuntime(runtime, arch) => format!("install {} for {arch}, or use a base image that has it", terms(*runtime).runtime),
        UseOneCopy => "take all its clients from one source, or point them at one copy; each copy keeps its own state".into(),
        RemoveShadowingFile => "if that is not meant, remove the directory from the search, or the file from the directory".into(),
        SpellAlike => "spell the two alike; on a case-sensitive volume this fails".into(),
        ShipIfMissing => "rebuild against a library that you install or ship; if macOS does have it, --sdk or --exclude says so".into(),
        AddOrExclude => format!("pass its path to --add to ship it, {OR_EXCLUDE}"),
        DropOptionalCommands => "--drop-optional-commands may make enough room".into(),
        Bundle => format!("copy the library in with `dyldoc bundle`, {OR_EXCLUDE}"),
        TagForOneArch => "for a wheel with one architecture, pass its tag to --plat, such as macosx_11_0_arm64".into(),
        TagForOnePlatform => "make a wheel for each platform, with -w and --plat".into(),
        Retag => "`dyldoc bundle -w DIR` writes the wheel under its true tag".into(),
        CopyIntoDir => format!("copy the library into the directory, {OR_EXCLUDE}"),
        RemoveRpaths => "`dyldoc bundle` removes them, unless `dlopen` may need them".into(),
        MakeRelative => "`dyldoc fix --portable` on the directory makes the path relative".into(),
        ReplaceLink => "if the program needs what it leads to, put a copy of that in the link's place".into(),
        ShipWholeProgram => format!("install the program with its files in the tree, and link to that, {OR_EXCLUDE}"),
        UseOneBuild => "use one build of the library, a universal one if need be, for every architecture and program".into(),
        UnpackArchive => "unpack the archive, and check the directory to get the commands".into(),
        TryFix => "run `dyldoc fix` on it, which looks further for a repair".into(),
    };
    Suggestion::new(summary)
}

const OR_EXCLUDE: &str = "or pass --exclude if users supply it";
const ENTITLE: &str =
    "give the program the entitlement com.apple.security.cs.disable-library-validation";

fn build_to_match(Parties { asker, .. }: &Parties, library: &Name, differs: TwinDiffers) -> String {
    let how = match differs {
        TwinDiffers::Library {
            found: CxxLibrary::Llvm,
            ..
        } => "with -stdlib=libc++",
        TwinDiffers::Library {
            wanted: CxxLibrary::Llvm,
            ..
        } => "with libstdc++",
        TwinDiffers::Library {
            found: CxxLibrary::NewGnu,
            ..
        } => "with -D_GLIBCXX_USE_CXX11_ABI=1",
        TwinDiffers::Library { .. } => "with -D_GLIBCXX_USE_CXX11_ABI=0",
        TwinDiffers::Signature => "against its headers",
        TwinDiffers::Linkage => "with extern \"C\" on both sides",
    };
    format!(
        "get the build of {asker} that is made for this {}, or rebuild it {how}",
        library.leaf()
    )
}

fn build_change(change: &BuildChange, Parties { library, name, .. }: &Parties) -> String {
    use BuildChange::*;
    let flag = |start: &str, value: &Name| Name::concat(&[start.as_bytes(), value]).quoted();
    match change {
        KeepLinks => "pack it with tar or `zip -y`, which keep links, or link against the real file's name".into(),
        LinkWithRpath(rpath, system) => format!("link with {} ({})", flag("-Wl,-rpath,", rpath), where_flags_go(system)),
        LinkWithSomeRpath(system) => format!("link with -Wl,-rpath and the library's directory ({})", where_rpaths_are_set(system)),
        StartRpathsAtOrigin(runtime, system) => format!("start the rpaths with {} ({})", terms(*runtime).origin, where_rpaths_are_set(system)),
        PassRpathsOnce => "pass each -rpath once; LDFLAGS and the build system often both add it".into(),
        NameLibrary(Format::MachO, own_name) => {
            let flag = flag("-Wl,-install_name,", own_name);
            format!("link the library with {flag} (CMake: MACOSX_RPATH), and its clients with an rpath")
        }
        NameLibrary(Format::Elf, own_name) => format!("link the library with {}, and its clients with an rpath", flag("-Wl,-soname,", own_name)),
        PlainSoname => "give the library a plain DT_SONAME, and put the token in a run path".into(),
        KeepDependency => "keep the entry instead of using patchelf --remove-needed; `auditwheel repair --exclude` \
             and `dyldoc check --exclude` accept libraries that users supply"
            .into(),
        BuildOnOldestSystem => "build on the oldest system that it must run on, such as a manylinux image".into(),
        LinkAgainstSame { or_ship_newer } => {
            let otherwise = if *or_ship_newer { ", or ship the newer one" } else { "" };
            format!("link against the {name} that it will run with{otherwise}")
        }
        OtherPatchelf => "if patchelf 0.18.0 edited this file, use 0.17.2 or 0.19.2 instead".into(),
        BuildForTargetsLibc => "build for the target's own C library, or link statically".into(),
        SetDeploymentTarget(Some(version)) => format!("build it with MACOSX_DEPLOYMENT_TARGET={version}"),
        SetDeploymentTarget(None) => "build with MACOSX_DEPLOYMENT_TARGET set to the oldest macOS that must run it".into(),
        BuildForBaseline => "build it with -march=x86-64; `dyldoc bundle --allow-x86-level` tags it all the same".into(),
        UnpackRelocations => format!("link it without -z pack-relative-relocs, or run it with musl {FIRST_MUSL_WITH_RELR} or later"),
        BuildHardFloat => "build it with -mfloat-abi=hard, or keep a linux_* tag: `dyldoc bundle -o FILE` does".into(),
        UseTargetsSuffix => "build it with the EXT_SUFFIX of the Python that it is for".into(),
        AvoidPrivateInterface => "do without that symbol, or link its library statically".into(),
        BuildEveryArch => "build it for every architecture that is promised, or promise fewer".into(),
        KeepPromise(Format::MachO, _, version) => format!("build it with MACOSX_DEPLOYMENT_TARGET={version}, or promise a later system"),
        KeepPromise(Format::Elf, runtime, version) => {
            format!("build it against {} {version}, or promise a later system", terms(*runtime).runtime)
        }
        SignLast => "sign after the last edit, not before".into(),
        SignWithProfile => "sign it with a certificate and a provisioning profile, or leave those entitlements out".into(),
        NoExecutableStack => "link with -Wl,-z,noexecstack, and give each assembly file a .note.GNU-stack section".into(),
        DynamicTls => "build it with -ftls-model=global-dynamic".into(),
        OneRpathForEachDir => "give each directory an rpath of its own, starting with @loader_path (CMake: separate them with ;)".into(),
        Notarise => "sign and notarise it".into(),
        FewerDirs => "put the libraries in fewer directories, so that it needs fewer rpaths".into(),
        ReplaceForeignToken => "write @loader_path in place of $ORIGIN when linking for macOS".into(),
        ShipWithRpath => format!("ship {library}, and link with -Wl,-rpath,@loader_path/ and the way to its directory"),
        RebuildForRelease => "rebuild for that release, or ship the library with the program".into(),
        RebuildForThatSystem => "rebuild it for that macOS, against the libraries that it will load".into(),
        BuildOnOlderLibc => "build on a system whose glibc is no newer than the oldest one that must run it".into(),
        PadHeader => "link with -Wl,-headerpad_max_install_names".into(),
        ImportWeakly => "mark the import weak, or ship the library".into(),
        LinkDefiner(Format::MachO) => "link against the library that has it; -undefined dynamic_lookup hides the fault until run time".into(),
        LinkDefiner(Format::Elf) => "link against the library that has it; -Wl,--no-undefined shows the fault at link time".into(),
        EmbedForPlatform => format!("embed the build of {library} for the platform that the program runs on"),
        DisableLibraryValidation => format!("or {ENTITLE}"),
        UseRpathName => format!("name it @rpath/{library}, and give the program an rpath to its directory"),
        UseAbsolutePath => "use an absolute path that the process may read".into(),
        UseCurrentLinker => "link it again with a current linker".into(),
    }
}

fn where_flags_go(system: &BuildSystem) -> String {
    match system {
        BuildSystem::Bazel(label) => {
            let label = label.as_ref().map_or("the library".into(), Name::to_string);
            format!("Bazel: in linkopts; or give {label} to dyldoc_genrule's libraries")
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
