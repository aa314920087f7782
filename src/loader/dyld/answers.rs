//! dyld's side of the [`Loader`] seam.

use std::sync::Arc;

use bstr::ByteSlice;

use super::candidates::{default_folders, framework_tail, from_executable};
use super::environment::*;
use super::policy::{self, Policy};
use super::system_libraries::is_known_system_library;
use super::{Dyld, bind, logged, message, visit};
use crate::loader::*;
use crate::model::log::LoggedError;
use crate::model::macho::Platform;
use crate::model::*;
use crate::target::Case;

const TERMS: Terms = Terms {
    loader: "dyld",
    runtime: "macOS",
    operating_system: "macOS",
    origin: "@loader_path",
    foreign_origins: &[
        "$ORIGIN",
        "${ORIGIN}",
        "$$ORIGIN",
        "\\$ORIGIN",
        "'$ORIGIN'",
        "RIGIN",
    ],
    variable_prefix: "DYLD_",
};

const VARIABLES: [SearchVariable; 4] = [
    SearchVariable {
        name: LIBRARY_PATH,
        rank: VariableRank::Overrides,
        is_for_frameworks: false,
    },
    SearchVariable {
        name: FALLBACK_LIBRARY_PATH,
        rank: VariableRank::Fallback,
        is_for_frameworks: false,
    },
    SearchVariable {
        name: FRAMEWORK_PATH,
        rank: VariableRank::Overrides,
        is_for_frameworks: true,
    },
    SearchVariable {
        name: FALLBACK_FRAMEWORK_PATH,
        rank: VariableRank::Fallback,
        is_for_frameworks: true,
    },
];

/// Swift's runtime moved from apps into the system.
const SWIFT_FOLDER: &str = "/usr/lib/swift";

impl Loader for Dyld {
    fn runtime(&self) -> Runtime {
        Runtime::MacOs
    }

    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    fn load(&self, machine: &Machine, process: &Process, subject: &Subject) -> Graph {
        visit::load(machine, process, subject)
    }

    fn accepts(
        &self,
        graph: &Graph,
        need: &Dependency,
        binary: &Binary,
    ) -> Result<Arc<Image>, Outcome> {
        let context = &graph.context;
        let image = policy::slice_for(
            Policy(context.version),
            Purpose::Link,
            binary,
            context.arch,
            context.platform.unwrap_or(Platform::MACOS),
        )?;
        let too_old = image
            .macho()
            .and_then(|macho| Policy(context.version).version_refusal(macho, need));
        too_old.map_or_else(|| Ok(image.clone()), Err)
    }

    fn coverage(
        &self,
        machine: &Machine,
        graph: &Graph,
        edge: usize,
        file: &FileRef,
        candidate: &Image,
    ) -> Option<Coverage> {
        bind::coverage(machine, graph, edge, file, candidate)
    }

    #[cfg(feature = "cli")]
    fn bindings(
        &self,
        machine: &Machine,
        graph: &Graph,
        is_meant: &dyn Fn(&[u8]) -> bool,
    ) -> Vec<Binding> {
        super::suppliers::bindings(machine, graph, is_meant)
    }

    fn failure_message(&self, graph: &Graph, edge: usize) -> LoaderMessage {
        message::failure_message(graph, edge)
    }

    fn logged_message(&self, error: &LoggedError) -> Option<String> {
        logged::message(error)
    }

    fn letter_case(&self) -> Case {
        Case::Ignore
    }

    fn anchor<'a>(&self, path: &'a Name) -> Anchor<'a> {
        if let Some(rest) = path.after("@loader_path") {
            Anchor::OwnFolder(rest)
        } else if let Some(rest) = path.after("@executable_path") {
            Anchor::ExecutablesFolder(rest)
        } else if path.is_under("@rpath") {
            Anchor::Rpaths
        } else if path.is_absolute() {
            Anchor::Absolute
        } else {
            Anchor::WorkingDirectory
        }
    }

    fn expand(&self, graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name> {
        Some(match self.anchor(entry) {
            Anchor::OwnFolder(rest) => Name::concat(&[&graph.nodes[owner].folder, rest]),
            Anchor::ExecutablesFolder(rest) => from_executable(&graph.executable()?.folder, rest),
            _ => entry.clone(),
        })
    }

    fn rpath_tail<'a>(&self, name: &'a Name) -> Option<&'a [u8]> {
        name.strip_prefix(b"@rpath/")
    }

    fn searched_name(&self, tail: &[u8]) -> Name {
        Name::concat(&[b"@rpath/", tail])
    }

    fn search_tail(&self, path: &Name) -> Name {
        super::candidates::search_tail(path)
    }

    /// R17: every image above the client lends its rpaths.
    fn lends_rpaths(&self, _: &Graph, _: NodeId, _: NodeId) -> bool {
        true
    }

    fn lends_first_rpath(&self) -> bool {
        true
    }

    fn has_unknown_token(&self, name: &Name) -> bool {
        has_unknown_token(name)
    }

    fn names_by_path(&self) -> bool {
        true
    }

    fn forbids_origin(&self, graph: &Graph) -> bool {
        graph.at_paths_forbidden
    }

    fn refuses_relative_paths_when_restricted(&self) -> bool {
        true
    }

    /// R28: it depends on the SDK.
    fn refuses_repeated_rpath(&self, image: &Image) -> Option<bool> {
        let sdk = image.macho()?.build().sdk;
        Some(sdk >= Policy::FIRST_TO_REFUSE_REPEATS || sdk == Version::default())
    }

    fn search_variables(&self) -> &'static [SearchVariable] {
        &VARIABLES
    }

    /// The fallback variables are searched last, so they shadow nothing. Setting one drops its defaults, though.
    fn launch_variable(&self, graph: Option<&Graph>, name: &Name) -> LaunchVariable {
        let (variable, defaults) = if framework_tail(name).is_some() {
            (
                FALLBACK_FRAMEWORK_PATH,
                "/Library/Frameworks:/System/Library/Frameworks",
            )
        } else {
            (FALLBACK_LIBRARY_PATH, "/usr/local/lib:/usr/lib")
        };
        let uses_defaults = graph.is_none_or(|graph| {
            let mut images = graph.files().filter_map(|(_, _, image)| image.macho());
            images.any(|macho| Policy(graph.context.version).has_default_fallbacks(macho))
        });
        LaunchVariable {
            name: variable,
            defaults: if uses_defaults { defaults } else { "" },
        }
    }

    fn has_default_search(&self) -> bool {
        false
    }

    /// R44: macOS 13.0 to 13.2 also glue the cryptex's path to the name itself.
    fn is_default_candidate(&self, path: &Name, tail: &[u8]) -> bool {
        let leaf = Name::new(tail).leaf();
        let mut folders = [false, true]
            .into_iter()
            .flat_map(default_folders)
            .map(Name::from);
        path.contains_str("OS@rpath/")
            || folders.any(|folder| folder.join(tail) == *path || folder.join(&leaf) == *path)
    }

    fn dropped_fallback(
        &self,
        graph: &Graph,
        client: NodeId,
        name: &Name,
    ) -> Option<(Name, Version)> {
        let client = graph.nodes.get(client)?.image.as_ref()?.macho()?;
        let [local, _] = default_folders(framework_tail(name).is_some());
        (!Policy(graph.context.version).has_default_fallbacks(client))
            .then(|| (local.into(), client.build().sdk))
    }

    fn is_system(&self, path: &Name) -> bool {
        policy::is_system(path)
    }

    #[cfg(feature = "cli")]
    fn tries_by_routine(&self, path: &Name) -> bool {
        path.starts_with(super::candidates::CRYPTEX)
    }

    fn system_has(&self, graph: &Graph, path: &Name) -> Option<bool> {
        Some(is_known_system_library(path, graph.context.version))
    }

    fn system_home(&self, graph: &Graph, tail: &[u8]) -> Option<SystemHome> {
        let mut folders = [SWIFT_FOLDER, "/usr/lib", "/System/Library/Frameworks"]
            .into_iter()
            .map(Name::from);
        let folder = folders
            .find(|folder| is_known_system_library(&folder.join(tail), graph.context.version))?;
        Some(SystemHome {
            is_same_library: folder == SWIFT_FOLDER,
            folder,
        })
    }

    fn oldest_system(&self, image: &Image) -> Option<Version> {
        Some(image.macho()?.build())
            .filter(|build| build.platform == Platform::MACOS)
            .map(|build| build.min_os)
    }

    fn first_version_for(&self, arch: Arch) -> Version {
        if arch.is_arm64() {
            Version::new(11, 0)
        } else {
            Version::default()
        }
    }

    fn tolerated_newer_system(&self, graph: &Graph, image: &Image) -> Option<Version> {
        let (built_for, running) = (self.oldest_system(image)?, graph.context.version);
        // "26" alone stands for any of its updates.
        let is_covered = running == Policy::NEWEST && built_for.major == running.major;
        (built_for > running && !is_covered).then_some(built_for)
    }

    fn is_current(&self, arch: Arch) -> bool {
        matches!(arch.family(), Arch::Arm64 | Arch::X86_64)
    }

    /// Rosetta.
    fn translates(&self, process: Arch) -> Option<Arch> {
        (process.family() == Arch::X86_64).then_some(Arch::Arm64)
    }

    fn runs_here(&self, _: &Binary) -> bool {
        cfg!(target_os = "macos")
    }
}
