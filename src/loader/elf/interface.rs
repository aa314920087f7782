//! The [`Loader`] implementation for glibc and musl. The trait documents each method.

use std::sync::Arc;

use super::files::{self, Abi};
use super::lookup::{self, VersionMatching};
use super::{LD_LIBRARY_PATH, glibc, libc, musl, tokens};
use crate::loader::{Anchor, Loader, Machine, Subject, SuggestedEnvVar, SymbolFilter};
use crate::model::log::LoggedError;
use crate::model::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ElfLoader {
    Glibc,
    Musl,
}

impl ElfLoader {
    fn version_matching(self) -> VersionMatching {
        match self {
            Self::Glibc => VersionMatching::ByVersion,
            Self::Musl => VersionMatching::DefaultVersion,
        }
    }
}

impl Loader for ElfLoader {
    fn runtime(&self) -> Runtime {
        match self {
            Self::Glibc => Runtime::Glibc,
            Self::Musl => Runtime::Musl,
        }
    }

    fn load(&self, machine: &Machine, process: &Process, subject: &Subject) -> Graph {
        match self {
            Self::Glibc => glibc::load(machine, process, subject),
            Self::Musl => musl::load(machine, process, subject),
        }
    }

    fn accepts(
        &self,
        graph: &Graph,
        _: &Dependency,
        binary: &Binary,
    ) -> Result<Arc<Image>, Outcome> {
        let image = files::image_for(binary, Abi::of(graph))?;
        // musl and old glibc would load a program as a library, but that is never the intent.
        if image.kind != Kind::Library {
            return Err(Outcome::WrongKind(image.kind));
        }
        if *self == Self::Glibc
            && let Some(outcome) = glibc::rejection(&image, graph.context.version, Purpose::Link)
        {
            return Err(outcome);
        }
        Ok(image)
    }

    fn coverage(
        &self,
        machine: &Machine,
        graph: &Graph,
        edge: usize,
        file: &FileRef,
        candidate: &Image,
    ) -> Option<Coverage> {
        let matching = self.version_matching();
        lookup::coverage(machine, graph, edge, file, candidate, matching)
    }

    fn bindings(&self, machine: &Machine, graph: &Graph, filter: SymbolFilter) -> Vec<Binding> {
        lookup::bindings(machine, graph, filter, self.version_matching())
    }

    fn failure_message(&self, graph: &Graph, edge: usize) -> LoaderMessage {
        let recorded = &graph.elf_load_info.failures;
        match self {
            Self::Glibc => recorded.get(&edge).cloned().unwrap_or_default().into(),
            Self::Musl => musl::failure_message(graph, &graph.edges[edge]).into(),
        }
    }

    fn logged_message(&self, error: &LoggedError) -> Option<String> {
        match self {
            Self::Glibc => glibc::logged_message(error),
            Self::Musl => musl::logged_message(error),
        }
    }

    fn anchor<'a>(&self, path: &'a Name) -> Anchor<'a> {
        match path.after("$ORIGIN").or(path.after("${ORIGIN}")) {
            Some(rest) => Anchor::OwnDir(rest),
            None if path.is_absolute() => Anchor::Absolute,
            None => Anchor::WorkingDirectory,
        }
    }

    fn expand(&self, graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name> {
        let origin = &graph.nodes[owner].dir;
        match self {
            Self::Glibc => tokens::expand(entry, Some(origin), &graph.elf_load_info),
            Self::Musl => musl::expand_origin(entry, origin),
        }
    }

    fn rpath_relative_path<'a>(&self, name: &'a Name) -> Option<&'a [u8]> {
        (!name.contains(&b'/')).then_some(name)
    }

    fn rpath_name_for(&self, relative_path: &[u8]) -> Name {
        Name::new(relative_path)
    }

    /// In glibc, a `DT_RUNPATH` is not inherited, and an image that has one inherits no `DT_RPATH`.
    /// In musl, both kinds are inherited.
    fn rpaths_apply_to(&self, graph: &Graph, owner: NodeId, client: NodeId) -> bool {
        let has_runpath = |node| files::elf_of(graph, node).is_some_and(|elf| elf.has_runpath);
        *self == Self::Musl || owner == client || !(has_runpath(owner) || has_runpath(client))
    }

    /// Colons separate the entries and cannot be escaped. musl also splits at newlines, and ignores
    /// a RUNPATH that has any token but `$ORIGIN`.
    fn can_be_rpath(&self, entry: &Name) -> bool {
        let suits_musl = || !entry.contains(&b'\n') && musl::expand_origin(entry, b"").is_some();
        !entry.contains(&b':') && (*self == Self::Glibc || suits_musl())
    }

    fn suggest_env_var(&self, _: Option<&Graph>, _: &Name) -> SuggestedEnvVar {
        SuggestedEnvVar {
            name: LD_LIBRARY_PATH,
            defaults: "",
        }
    }

    fn is_system(&self, path: &Name) -> bool {
        files::is_system(path)
    }

    fn is_part_of_runtime(&self, name: &Name) -> bool {
        match self {
            Self::Glibc => glibc::is_part_of_glibc(name),
            Self::Musl => musl::is_reserved(name) || libc::is_musl_name(&name.leaf()),
        }
    }

    fn other_libc_providing(&self, name: &Name) -> Option<Runtime> {
        match self {
            Self::Glibc => libc::is_musl_name(&name.leaf()).then_some(Runtime::Musl),
            Self::Musl => musl::is_glibc_only(name).then_some(Runtime::Glibc),
        }
    }

    fn release_of(&self, version: &Name) -> Option<Version> {
        match self {
            Self::Glibc => glibc::release_of(version),
            Self::Musl => None,
        }
    }

    fn runs_natively(&self, binary: &Binary) -> bool {
        binary.archs().into_iter().any(files::is_native)
    }
}
