//! Advice as a sentence and its commands.

use super::remote::{self, Parties};
use super::shell::{self, Shell};
use super::{list, optional, terms};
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
        ByHand(by_hand) => {
            let summary = match by_hand.aim {
                None => "make the change by hand",
                Some(ManualAim::RestoreDependency) => "restore the DT_NEEDED entry",
                Some(ManualAim::UseSystemsLoader) => "use the target's loader",
            };
            return Suggestion::new(summary).run_all(by_hand.steps.iter().map(|step| shell.manual_step(step)));
        }
        There(step) => return remote::step(step, parties),
        Install { source, then_fix } => return install(source, *then_fix),
        Reinstall { formula } => {
            return Suggestion::new(format!("get a current build of {formula}")).run(format!("brew reinstall {}", formula.quoted()));
        }
        RefreshCache { folder, root } => {
            let summary = format!("refresh ld.so.cache: ld.so.conf lists {folder}, but the loader reads only the cache");
            let root = optional(root.as_ref(), |root| format!(" -r {}", root.quoted()));
            return Suggestion::new(summary).run(format!("sudo ldconfig{root}"));
        }
        FetchFromGitLfs { folder } => {
            return Suggestion::new("fetch the real file").run_all(word(folder).map(|folder| format!("git -C {folder} lfs pull")));
        }
        Embed(embedding) => {
            let summary = "embed it in the app (Xcode: Embed & Sign), since a device has none of the Mac's files";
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
        ChooseAmong(files) => format!("{} fit equally well; pass only the right one's folder to --search", list(files)),
        RenameFolder(folder) => format!("rename {folder}, or move the library: no run path can name that folder"),
        ShipAgainOrUseSystems { folder } => format!("ship the library again, or link against the system's, which is in {folder}"),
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
        LoadDefinerFirst => "load the library that defines it first, or link against that library".into(),
        SignWithOneCertificate => format!("sign both with one certificate, or {ENTITLE}"),
        GetBundleAgain => "download it again; if it is your own, sign it after the last change, from the inside out".into(),
        LinkAgain => format!("link {library} again with a current linker; no edit of its paths cures this"),
        LinkSystemLibrary => "link the program again, with -lSystem".into(),
        RemoveEmptyEntry => "remove the colon that is doubled, or at the start or end of DYLD_INSERT_LIBRARIES".into(),
        InsertByPath => "name it by an absolute path, or from @executable_path".into(),
        RestateEntries(LossReason::MixedList) => "link the program with a separate -dyld_env for each entry".into(),
        RestateEntries(LossReason::Forbidden) => "use an absolute path".into(),
        RestateEntries(LossReason::UnknownToken) => "use an absolute path, or start it with @executable_path or @loader_path".into(),
        RestateEntries(LossReason::Link) => "name the folder that the link leads to, or put a copy in its place".into(),
        NameHost => "name the program that opens it with --host".into(),
        UseNewerSystem(runtime, version) => format!("run it on a system with {} {version} or later", terms(*runtime).runtime),
        InstallWithVersion(version) => format!("install a {name} that has {version}"),
        ReplaceWithVersion { loaded, version } => format!("replace {loaded}, or put a {name} that has {version} ahead of it in the search"),
        InstallRuntime(runtime, arch) => format!("install {} for {arch}, or use a base image that has it", terms(*runtime).runtime),
        UseOneCopy => "take all its clients from one source, or point them at one copy; each copy keeps its own state".into(),
        RemoveShadowingFile => "if that is not meant, remove the folder from the search, or the file from the folder".into(),
        SpellAlike => "spell the two alike; on a case-sensitive volume this fails".into(),
        ShipIfMissing => "if it is missing on the Mac, rebuild against a library that you install or ship".into(),
        ShipOrExclude => format!("ship the library with it, {OR_EXCLUDE}"),
        Bundle(Format::MachO) => format!("copy the library in with `dyldoc bundle`, {OR_EXCLUDE}"),
        Bundle(Format::Elf) => format!("copy the library in and run `dyldoc fix --portable`, {OR_EXCLUDE}"),
        CopyIntoFolder => format!("copy the library into the folder, {OR_EXCLUDE}"),
        RemoveRpaths(Format::MachO) => "`dyldoc bundle` removes them, as does `dyldoc edit -delete_rpath`".into(),
        RemoveRpaths(Format::Elf) => "`dyldoc fix --portable` removes them, as does `dyldoc edit -delete_rpath`".into(),
        UseOneBuild => "use one build of the library, a universal one if need be, for every slice and program".into(),
        UnpackArchive => "unpack the archive, and check the folder to get the commands".into(),
        TryFix => "run `dyldoc fix` on it, which looks further for a repair".into(),
    };
    Suggestion::new(summary)
}

const OR_EXCLUDE: &str = "or pass --exclude if users supply it";
const ENTITLE: &str =
    "give the program the entitlement com.apple.security.cs.disable-library-validation";

fn install(source: &Source, then_fix: bool) -> Suggestion {
    Suggestion::new(match source {
        Source::Homebrew(formula) => {
            let (summary, command) = (
                format!("install {formula}"),
                format!("brew install {}", formula.quoted()),
            );
            return if then_fix {
                Suggestion::new(format!(
                    "{summary} (Homebrew: {command}), then run `dyldoc fix` to lead the loader to it"
                ))
            } else {
                Suggestion::new(summary).run(command)
            };
        }
        Source::OwnPackage => "install the package again: it should ship this library",
        Source::MacPorts => {
            "install the MacPorts port that has it, or pass the folder that holds it to --search"
        }
        Source::CudaForMac => {
            "install NVIDIA's CUDA, in the version named (the last for macOS was 10.2), or use a CPU build; if it is \
             installed, pass its folder to --search"
        }
        Source::Cuda => {
            "install NVIDIA's libraries, in the versions named; if they are installed, pass their folder to --search"
        }
        Source::Unknown => "install the library, or pass the folder that holds it to --search",
    })
}

fn build_change(change: &BuildChange, Parties { library, name, .. }: &Parties) -> String {
    use BuildChange::*;
    let flag = |start: &str, value: &Name| Name::concat(&[start.as_bytes(), value]).quoted();
    match change {
        KeepLinks => "pack it with tar or `zip -y`, which keep links, or link against the real file's name".into(),
        LinkWithRpath(rpath, system) => format!("link with {} ({})", flag("-Wl,-rpath,", rpath), where_flags_go(system)),
        LinkWithSomeRpath(system) => format!("link with -Wl,-rpath and the library's folder ({})", where_rpaths_are_set(system)),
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
        BuildEveryArch => "build it for every architecture that is promised, or promise fewer".into(),
        KeepPromise(Format::MachO, _, version) => format!("build it with MACOSX_DEPLOYMENT_TARGET={version}, or promise a later system"),
        KeepPromise(Format::Elf, runtime, version) => {
            format!("build it against {} {version}, or promise a later system", terms(*runtime).runtime)
        }
        SignLast => "sign after the last edit, not before".into(),
        SignWithProfile => "sign it with a certificate and a provisioning profile, or leave those entitlements out".into(),
        Notarise => "sign and notarise it".into(),
        FewerFolders => "put the libraries in fewer folders, so that it needs fewer rpaths".into(),
        ReplaceForeignToken => "write @loader_path in place of $ORIGIN when linking for macOS".into(),
        ShipWithRpath => format!("ship {library}, and link with -Wl,-rpath,@loader_path/ and the way to its folder"),
        RebuildForRelease => "rebuild for that release, or ship the library with the program".into(),
        RebuildForThatSystem => "rebuild it for that macOS, against the libraries that it will load".into(),
        BuildOnOlderLibc => "build on a system whose glibc is no newer than the oldest one that must run it".into(),
        PadHeader => "link with -Wl,-headerpad_max_install_names".into(),
        ImportWeakly => "mark the import weak, or ship the library".into(),
        LinkDefiner(Format::MachO) => "link against the library that has it; -undefined dynamic_lookup hides the fault until run time".into(),
        LinkDefiner(Format::Elf) => "link against the library that has it; -Wl,--no-undefined shows the fault at link time".into(),
        EmbedForPlatform => format!("embed the build of {library} for the platform that the program runs on"),
        DisableLibraryValidation => format!("or {ENTITLE}"),
        UseRpathName => format!("name it @rpath/{library}, and give the program an rpath to its folder"),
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
