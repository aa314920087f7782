//! Tests one candidate path: whether it is already loaded, is in the shared cache, or is a file
//! that the process can use. Each test returns the library, or the [`Outcome`] that rejects it.
//!
//! Rn is a rule in `docs/dyld-rules.md`. dyld4 replaced dyld2 in macOS 12.

use std::sync::Arc;

use super::candidates::Candidate;
use super::policy::{is_system, slice_for};
use super::state::{DyldState, LoadOptions};
use super::{system_libraries, validate};
use crate::model::macho::SignatureProblem;
use crate::model::*;
use crate::vfs::Case;

/// R31: in a hardened or restricted process, not even `DYLD_LIBRARY_PATH` overrides these.
const PROTECTED: [&str; 3] = [
    "/usr/lib/libSystem.B.dylib",
    "/usr/lib/system/libsystem_secinit.dylib",
    "/usr/lib/system/libsystem_sandbox.dylib",
];

pub enum FoundLibrary {
    /// It is already in the process.
    Loaded(NodeId),
    File(FileRef, Arc<Image>),
    /// It is in the shared cache, under this install name.
    Cached(Name, Arc<Image>),
    /// The SDK has a text stub for it.
    Stubbed(Name),
    /// A system library that is assumed to exist, because there is no cache or stub to check.
    Assumed(Name),
}

impl FoundLibrary {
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

/// A library, and whether the path matched its file only because letter case was ignored.
type ProbeResult = Result<(FoundLibrary, bool), Outcome>;

impl DyldState<'_> {
    /// Tests a candidate for `name`, the path in the load command.
    pub fn probe(&self, options: &LoadOptions, name: &Name, candidate: &Candidate) -> ProbeResult {
        let not_from_disk = |library| (library, false);
        let path = &candidate.path;
        if let Some(outcome) = &candidate.skipped {
            return Err(outcome.clone());
        }
        if let Some(&node) = self.by_name.get(path) {
            return Ok(not_from_disk(FoundLibrary::Loaded(node)));
        }
        if self.security.rejects_as_relative(path) && !path.starts_with(b"@") {
            return Err(Outcome::RelativePathRejected);
        }
        // R31: from macOS 13, dyld takes a cached library without looking at the disk, unless an
        // environment variable could override it. Otherwise a usable file overrides the cache.
        if let Some(install_name) = self.system_install_name_of(candidate) {
            let trusts_cache = self.policy.has_cryptex() && !self.variables.may_override_cache();
            let checks_disk = !trusts_cache && !self.by_name.contains_key(&install_name);
            if checks_disk && let Ok(file) = self.probe_disk(options.purpose, name, path) {
                return Ok(file);
            }
            return self.system_library(install_name).map(not_from_disk);
        }
        match self.probe_disk(options.purpose, name, path) {
            Err(Outcome::Absent) if path == name && self.may_assume(candidate) => {
                self.system_library(path.clone()).map(not_from_disk)
            }
            result => result,
        }
    }

    fn probe_disk(&self, purpose: Purpose, name: &Name, path: &Name) -> ProbeResult {
        let (file, miscased) = self.on_disk(path)?;
        if self.security.no_libsystem_override && PROTECTED.iter().any(|path| name == path) {
            return Err(Outcome::Protected);
        }
        Ok((self.load_file(purpose, file)?, miscased))
    }

    /// [`Self::system_install_name`] for a candidate, unless that bypasses the cache.
    pub fn system_install_name_of(&self, candidate: &Candidate) -> Option<Name> {
        if candidate.disk_only {
            return None;
        }
        self.system_install_name(&candidate.path)
    }

    /// R30: the install name of the system library at `path`, according to the shared cache.
    /// Without a cache, the SDK or the built-in list is used.
    pub fn system_install_name(&self, path: &Name) -> Option<Name> {
        if let Some(cache) = &self.cache {
            return Some(cache.file.install_name(cache.file.index_of(path)?).clone());
        }
        let stubbed = self.sdk_install_name(path);
        stubbed.or_else(|| system_libraries::install_name(path, self.policy.macos()))
    }

    /// Without a cache, a load command that names a file in a system directory is assumed to be
    /// right. A path that the search has built is not, or every missing library would be found in
    /// /usr/lib.
    fn may_assume(&self, candidate: &Candidate) -> bool {
        let path = &candidate.path;
        self.cache.is_none()
            && candidate.rule == Rule::AsWritten
            && (path.is_under("/usr/lib") || path.is_under("/System"))
            && is_system(&path.normalized())
    }

    /// The system library with the install name `name`, from the cache, the SDK or by assumption.
    fn system_library(&self, name: Name) -> Result<FoundLibrary, Outcome> {
        if let Some(&node) = self.by_name.get(&name) {
            return Ok(FoundLibrary::Loaded(node));
        }
        match &self.cache {
            Some(cache) => {
                let index = cache.file.index_of(&name).ok_or(Outcome::Absent)?;
                let image = cache.image(index).map_err(Outcome::Unreadable)?;
                Ok(FoundLibrary::Cached(name, image))
            }
            None if self.sdk_install_name(&name).is_some() => Ok(FoundLibrary::Stubbed(name)),
            None => Ok(FoundLibrary::Assumed(name)),
        }
    }

    /// The file at `path`, and whether it matched only because case was ignored.
    pub fn on_disk(&self, path: &Name) -> Result<(FileRef, bool), Outcome> {
        if path.is_empty() {
            return Err(Outcome::Absent);
        }
        let path = self.process.absolute(path);
        let found = self.machine.target.lookup(&path, Case::Ignore)?;
        let file = found.file().ok_or(Outcome::NotAFile)?;
        if self.process.without_files.contains(&file.path) {
            return Err(Outcome::Absent);
        }
        if self.process.is_absent_on_clean_machine(&file.path) && !is_system(&file.path) {
            return Err(Outcome::Outside(file.path));
        }
        Ok((file, found.miscased))
    }

    /// dyld2 reads a whole page first, and has a separate message for a shorter file.
    pub fn is_shorter_than_a_page(&self, path: &Name) -> bool {
        self.on_disk(path).is_ok_and(|(file, _)| file.id.len < 4096)
    }

    fn load_file(&self, purpose: Purpose, file: FileRef) -> Result<FoundLibrary, Outcome> {
        if let Some(&node) = self.by_file.get(&file.id) {
            return Ok(FoundLibrary::Loaded(node));
        }
        let binary = self.machine.binary(&file).map_err(Outcome::Unreadable)?;
        let image = self.select_slice(purpose, &binary)?;
        if let Some(outcome) = self.rejection(&file, &binary, image) {
            return Err(outcome);
        }
        // R46: dyld2 drops a file that has the absolute install name of a loaded image.
        if self.policy.is_dyld2()
            && let Some(name) = &image.install_name
            && name.is_absolute()
            && let Some(&node) = self.by_name.get(name)
        {
            return Ok(FoundLibrary::Loaded(node));
        }
        Ok(FoundLibrary::File(file, image.clone()))
    }

    /// The slice of `binary` that this process would use.
    pub fn select_slice<'b>(
        &self,
        purpose: Purpose,
        binary: &'b Binary,
    ) -> Result<&'b Arc<Image>, Outcome> {
        let arch = self.graph.context.arch;
        slice_for(self.policy, purpose, binary, arch, self.platform)
    }

    /// R28, R29, R37: why dyld rejects a slice of the right kind, because of its headers or its
    /// code signature. A stale page hash is not a reason: the kernel notices it only when the page
    /// is touched, and then kills the process.
    pub fn rejection(&self, file: &FileRef, binary: &Binary, image: &Image) -> Option<Outcome> {
        if self.policy.validates_slice_table()
            && let Some(problem) = &binary.fat_header_error
        {
            return Some(Outcome::Malformed(problem.clone()));
        }
        if let Some(outcome) = validate::rejection(self.policy, image) {
            return Some(outcome);
        }
        self.signature_rejection(file, image)
    }

    fn signature_rejection(&self, file: &FileRef, image: &Image) -> Option<Outcome> {
        let signature = image.macho()?.signature.as_ref();
        // arm64 code must be signed, if only ad hoc.
        if image.arch.is_arm64()
            && signature.is_none_or(|s| matches!(s.fault, Some(SignatureProblem::Damaged(_))))
        {
            return Some(Outcome::Unsigned);
        }
        // Library validation admits only Apple's code and code with the executable's Team ID.
        if !self.security.validates_libraries || self.graph.context.executable.is_none() {
            return None;
        }
        let team = signature.and_then(|signature| signature.team.clone());
        let is_from_apple =
            is_system(&file.path) || signature.is_some_and(|signature| signature.platform_binary);
        let is_same_team = team.is_some() && team == self.security.team;
        (!is_from_apple && !is_same_team).then_some(Outcome::ForeignTeam(team))
    }
}
