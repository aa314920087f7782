//! Judging one candidate: is it loaded already, in the cache, or a file that this process can use (R6, R24-R31, R37)?

use std::sync::Arc;

use super::candidates::Candidate;
use super::policy::{is_system, slice_for};
use super::visit::{DyldState, Request};
use super::{system_libraries, validate};
use crate::model::macho::SignatureFault;
use crate::model::{Binary, FileRef, Image, Name, NodeId, Outcome, Purpose, Rule};
use crate::vfs::{Case, LookupError};

/// Not even `DYLD_LIBRARY_PATH` replaces these in a guarded process.
const PROTECTED: [&str; 3] = [
    "/usr/lib/libSystem.B.dylib",
    "/usr/lib/system/libsystem_secinit.dylib",
    "/usr/lib/system/libsystem_sandbox.dylib",
];

pub enum Library {
    Loaded(NodeId),
    File(FileRef, Arc<Image>),
    Cached(Name, Arc<Image>),
    Stubbed(Name),
    Assumed(Name),
}

impl Library {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Loaded(_) => Outcome::AlreadyLoaded,
            Self::File(..) => Outcome::Loaded,
            Self::Cached(..) => Outcome::InCache,
            Self::Stubbed(_) => Outcome::InSdk,
            Self::Assumed(_) => Outcome::Assumed,
        }
    }
}

impl DyldState<'_> {
    /// Also tells whether the name matched only with letter case ignored.
    pub fn probe(
        &self,
        request: &Request,
        name: &Name,
        candidate: &Candidate,
    ) -> Result<(Library, bool), Outcome> {
        let path = &candidate.path;
        if let Some(outcome) = &candidate.skipped {
            return Err(outcome.clone());
        }
        if let Some(&node) = self.by_name.get(path) {
            return Ok((Library::Loaded(node), false));
        }
        if self.security.no_variables.is_some() && !path.is_absolute() && !path.starts_with(b"@") {
            return Err(Outcome::RelativeRefused);
        }
        let cached = self.cached_name(path).filter(|_| !candidate.disk_only);
        let trusts_cache = self.policy.has_cryptex() && !self.variables.may_override_cache();
        let on_disk = match &cached {
            Some(name) if trusts_cache || self.by_name.contains_key(name) => Err(Outcome::Absent),
            _ => self.on_disk(path),
        };
        let is_protected =
            self.security.no_libsystem_override && PROTECTED.iter().any(|path| name == path);
        let usable = on_disk.and_then(|(file, miscased)| match is_protected {
            true => Err(Outcome::Protected),
            false => Ok((self.accept(request.purpose, file)?, miscased)),
        });
        // R31: only a usable file overrides the cache.
        match (usable, cached) {
            (Ok(found), _) => Ok(found),
            (Err(_), Some(name)) => Ok((self.system_library(name)?, false)),
            (Err(Outcome::Absent), None) if path == name && self.may_assume(candidate) => {
                Ok((self.system_library(path.clone())?, false))
            }
            (Err(outcome), None) => Err(outcome),
        }
    }

    /// R30: the install name under which the cache, or the list that stands in for it, has a path.
    pub fn cached_name(&self, path: &Name) -> Option<Name> {
        match &self.cache {
            Some(cache) => cache
                .file
                .index_of(path)
                .map(|index| cache.file.install_name(index).clone()),
            None => self
                .stubbed_name(path)
                .or_else(|| system_libraries::install_name(path, self.policy.0).cloned()),
        }
    }

    /// With no cache to ask, a load command that names a system directory is believed. A path that a search made up is
    /// not, or every missing library would turn up in /usr/lib.
    fn may_assume(&self, candidate: &Candidate) -> bool {
        let path = &candidate.path;
        self.cache.is_none()
            && candidate.rule == Rule::AsWritten
            && (path.is_under("/usr/lib") || path.is_under("/System"))
            && is_system(&path.normalized())
    }

    fn system_library(&self, name: Name) -> Result<Library, Outcome> {
        if let Some(&node) = self.by_name.get(&name) {
            return Ok(Library::Loaded(node));
        }
        let Some(cache) = &self.cache else {
            let is_stubbed = self.stubbed_name(&name).is_some();
            return Ok(if is_stubbed {
                Library::Stubbed(name)
            } else {
                Library::Assumed(name)
            });
        };
        let index = cache.file.index_of(&name).ok_or(Outcome::Absent)?;
        Ok(Library::Cached(
            name,
            cache.image(index).map_err(Outcome::Unreadable)?,
        ))
    }

    pub fn on_disk(&self, path: &Name) -> Result<(FileRef, bool), Outcome> {
        if path.is_empty() {
            return Err(Outcome::Absent);
        }
        let found = self
            .machine
            .target
            .lookup(&self.process.absolute(path), Case::Ignore);
        let found = found.map_err(|error| match error {
            LookupError::Absent => Outcome::Absent,
            LookupError::BrokenLink {
                link,
                target,
                loops,
            } => Outcome::BrokenLink {
                link,
                target,
                loops,
            },
            LookupError::Errno(errno) => Outcome::Errno(errno),
        })?;
        let file = found.file().ok_or(Outcome::NotAFile)?;
        if self.process.without_file.as_ref() == Some(&file.path) {
            return Err(Outcome::Absent);
        }
        if self.process.is_beyond_confines(&file.path) && !is_system(&file.path) {
            return Err(Outcome::Outside(file.path));
        }
        Ok((file, found.miscased))
    }

    /// dyld2 reads a whole page before it looks at what a file is.
    pub fn is_shorter_than_a_page(&self, path: &Name) -> bool {
        self.on_disk(path).is_ok_and(|(file, _)| file.id.len < 4096)
    }

    fn accept(&self, purpose: Purpose, file: FileRef) -> Result<Library, Outcome> {
        if let Some(&node) = self.by_file.get(&file.id) {
            return Ok(Library::Loaded(node));
        }
        let binary = self.machine.binary(&file).map_err(Outcome::Unreadable)?;
        let image = self.slice(purpose, &binary)?;
        if let Some(outcome) = self.refusal(&file, &binary, image) {
            return Err(outcome);
        }
        // R46: dyld2 drops a second file with an absolute install name that it has already.
        let twin = image
            .install_name
            .as_ref()
            .filter(|name| self.policy.is_dyld2() && name.is_absolute());
        Ok(match twin.and_then(|name| self.by_name.get(name)) {
            Some(&node) => Library::Loaded(node),
            None => Library::File(file, image.clone()),
        })
    }

    pub fn slice<'b>(
        &self,
        purpose: Purpose,
        binary: &'b Binary,
    ) -> Result<&'b Arc<Image>, Outcome> {
        slice_for(
            self.policy,
            purpose,
            binary,
            self.graph.context.arch,
            self.platform,
        )
    }

    /// Why a suitable slice is refused all the same. A stale page hash is no refusal: the kernel notices it only
    /// when the page is touched, and then kills the process.
    pub fn refusal(&self, file: &FileRef, binary: &Binary, image: &Image) -> Option<Outcome> {
        if let Some(defect) = binary
            .table_defect
            .as_ref()
            .filter(|_| self.policy.validates_slice_table())
        {
            return Some(Outcome::Malformed(defect.clone()));
        }
        if let Some(outcome) = validate::refusal(self.policy, image) {
            return Some(outcome);
        }
        let signature = image.macho()?.signature.as_ref();
        if image.arch.is_arm64()
            && signature.is_none_or(|s| matches!(s.fault, Some(SignatureFault::Damaged(_))))
        {
            return Some(Outcome::Unsigned);
        }
        let required = self
            .security
            .validated_team
            .as_ref()
            .filter(|_| self.graph.context.executable.is_some())?;
        let team = signature.and_then(|signature| signature.team.clone());
        let is_apples =
            is_system(&file.path) || signature.is_some_and(|signature| signature.platform_binary);
        (!is_apples && (team.is_none() || team != *required)).then_some(Outcome::ForeignTeam(team))
    }
}
