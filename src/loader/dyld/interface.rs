//! The [`Loader`] implementation for dyld.

use std::sync::Arc;

use super::candidates::{framework_tail, from_executable};
use super::environment::*;
use super::policy::{self, Policy};
use super::{Dyld, bind, bindings, logged, message, walk};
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
        if let Some(macho) = image.macho()
            && let Some(too_old) = policy.version_rejection(macho, dependency)
        {
            return Err(too_old);
        }
        Ok(image.clone())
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

    fn bindings(
        &self,
        machine: &Machine,
        graph: &Graph,
        is_wanted: &dyn Fn(&[u8]) -> bool,
    ) -> Vec<Binding> {
        bindings::bindings(machine, graph, is_wanted)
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
            Anchor::ExecutableDir(rest) => from_executable(&graph.executable()?.dir, rest),
            _ => entry.clone(),
        })
    }

    fn rpath_tail<'a>(&self, name: &'a Name) -> Option<&'a [u8]> {
        name.strip_prefix(b"@rpath/")
    }

    fn rpath_name_for(&self, tail: &[u8]) -> Name {
        Name::concat(&[b"@rpath/", tail])
    }

    fn search_tail(&self, path: &Name) -> Name {
        framework_tail(path).unwrap_or_else(|| path.leaf())
    }

    /// R17: the rpaths of every image in the client's chain are searched.
    fn rpaths_apply_to(&self, _: &Graph, _: NodeId, _: NodeId) -> bool {
        true
    }

    /// The fallback variables are searched last, so they shadow no library. However, setting one
    /// replaces its default directories.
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

    fn is_system(&self, path: &Name) -> bool {
        policy::is_system(path)
    }

    fn runs_natively(&self, _: &Binary) -> bool {
        cfg!(target_os = "macos")
    }
}
