//! The [`Loader`] implementation for dyld. The trait documents each method.

use std::sync::Arc;

use super::environment::{FALLBACK_FRAMEWORK_PATH, FALLBACK_LIBRARY_PATH};
use super::paths::{expand_executable_path, framework_subpath};
use super::policy::{self, Policy};
use super::{Dyld, bindings, logged, message, walk};
use crate::loader::*;
use crate::model::log::LoggedError;
use crate::model::macho::Platform;
use crate::model::*;

impl Loader for Dyld {
    fn runtime(&self) -> Runtime {
        Runtime::MacOs
    }

    fn load(&self, machine: &Machine, process: &Process, subject: &Subject) -> Graph {
        walk::load(machine, process, subject)
    }

    fn accepts(
        &self,
        graph: &Graph,
        dependency: &Dependency,
        binary: &Binary,
    ) -> Result<Arc<Image>, Outcome> {
        let context = &graph.context;
        let policy = Policy(context.version);
        let platform = context.platform.unwrap_or(Platform::MACOS);
        let image = policy::slice_for(policy, Purpose::Link, binary, context.arch, platform)?;
        match policy.version_rejection(image, dependency) {
            Some(too_old) => Err(too_old),
            None => Ok(image.clone()),
        }
    }

    fn coverage(
        &self,
        machine: &Machine,
        graph: &Graph,
        edge: usize,
        file: &FileRef,
        candidate: &Image,
    ) -> Option<Coverage> {
        bindings::coverage(machine, graph, edge, file, candidate)
    }

    fn bindings(&self, machine: &Machine, graph: &Graph, filter: SymbolFilter) -> Vec<Binding> {
        bindings::bindings(machine, graph, filter)
    }

    fn failure_message(&self, graph: &Graph, edge: usize) -> LoaderMessage {
        message::failure_message(graph, edge)
    }

    fn logged_message(&self, error: &LoggedError) -> Option<String> {
        logged::message(error)
    }

    fn anchor<'a>(&self, path: &'a Name) -> Anchor<'a> {
        if let Some(rest) = path.after("@loader_path") {
            Anchor::OwnDir(rest)
        } else if let Some(rest) = path.after("@executable_path") {
            Anchor::ExecutableDir(rest)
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
            Anchor::OwnDir(rest) => Name::concat(&[&graph.nodes[owner].dir, rest]),
            Anchor::ExecutableDir(rest) => expand_executable_path(&graph.executable()?.dir, rest),
            _ => entry.clone(),
        })
    }

    fn rpath_relative_path<'a>(&self, name: &'a Name) -> Option<&'a [u8]> {
        name.strip_prefix(b"@rpath/")
    }

    fn rpath_name_for(&self, relative_path: &[u8]) -> Name {
        Name::concat(&[b"@rpath/", relative_path])
    }

    fn leaf_or_framework_path(&self, path: &Name) -> Name {
        framework_subpath(path).unwrap_or_else(|| path.leaf())
    }

    /// The rpaths of every image that led to the client are searched.
    fn rpaths_apply_to(&self, _: &Graph, _: NodeId, _: NodeId) -> bool {
        true
    }

    /// The fallback variables are searched last, so they shadow no library. However, setting one
    /// replaces its default directories.
    fn suggest_env_var(&self, graph: Option<&Graph>, name: &Name) -> SuggestedEnvVar {
        const FRAMEWORK_DIRS: &str = "/Library/Frameworks:/System/Library/Frameworks";
        let (variable, defaults) = match framework_subpath(name) {
            Some(_) => (FALLBACK_FRAMEWORK_PATH, FRAMEWORK_DIRS),
            None => (FALLBACK_LIBRARY_PATH, "/usr/local/lib:/usr/lib"),
        };
        let uses_defaults = graph.is_none_or(|graph| {
            let mut images = graph.files().filter_map(|(_, _, image)| image.macho());
            images.any(|macho| Policy(graph.context.version).has_default_fallbacks(macho))
        });
        SuggestedEnvVar {
            name: variable,
            defaults: if uses_defaults { defaults } else { "" },
        }
    }

    fn is_system(&self, path: &Name) -> bool {
        policy::is_system(path)
    }

    fn runs_natively(&self, _: &Binary) -> bool {
        cfg!(target_os = "macos")
    }
}
