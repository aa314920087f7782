//! [`Machine`]: the file system of the simulated machine (the *target*), plus caches of everything
//! that has been parsed from it. Each file is parsed once, however many loads use it.

use std::sync::Arc;

use bstr::ByteSlice;

use super::elf::{glibc, lookup};
use super::{Subject, dyld};
use crate::format::{self, Symbols};
use crate::model::*;
use crate::vfs::{Case, Entry, LookupError, Memo, Source, Target};

pub(super) const SETUID_OR_SETGID: u32 = 0o6000;

pub struct Machine {
    /// A planned change gives a file a new [`FileId`], so it never makes the caches stale.
    pub target: Target,
    binaries: Memo<FileId, Result<Arc<Binary>, Unreadable>>,
    /// Keyed by file and slice offset.
    symbols: Memo<(FileId, u64), Result<Arc<Symbols>, Unreadable>>,
    pub(super) dyld: dyld::DyldMemos,
    pub(super) glibc: glibc::GlibcMemos,
    /// The release of each musl loader that has been read.
    pub(super) musl_releases: Memo<FileId, Option<Version>>,
    pub(super) elf_first_pass: lookup::FirstPassMemo,
}

impl Machine {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            binaries: Memo::default(),
            symbols: Memo::default(),
            dyld: Default::default(),
            glibc: Default::default(),
            musl_releases: Memo::default(),
            elf_first_pass: Memo::default(),
        }
    }

    /// Uses an SDK's text stubs for the macOS system libraries. The SDK is the root of `files`.
    pub fn use_sdk(&mut self, files: Target) {
        self.dyld.sdk = Some(dyld::Sdk::new(files));
    }

    /// Checks Mach-O files as if the target had no macOS installed.
    pub fn ignore_installed_macos(&mut self) {
        self.dyld.ignores_installed = true;
    }

    pub fn ignores_installed_macos(&self) -> bool {
        self.dyld.ignores_installed
    }

    /// The parsed headers of a file.
    pub fn binary(&self, file: &FileRef) -> Result<Arc<Binary>, Unreadable> {
        self.binaries.get(&file.id, || {
            format::read(&*self.target.open(file)?).map(Arc::new)
        })
    }

    /// The imports and exports of one image of a file.
    pub fn symbols(&self, file: &FileRef, image: &Image) -> Result<Arc<Symbols>, Unreadable> {
        self.symbols.get(&(file.id, image.offset), || {
            read_symbols(&*self.target.open(file)?, image)
        })
    }

    /// Like [`Self::binary`], but also caches the symbols. A compressed archive member is then
    /// inflated once instead of twice.
    pub fn binary_with_symbols(&self, file: &FileRef) -> Result<Arc<Binary>, Unreadable> {
        let source = self.target.open(file)?;
        let binary = self
            .binaries
            .get(&file.id, || format::read(&*source).map(Arc::new))?;
        for image in &binary.images {
            if !matches!(image.kind, Kind::Other(_)) {
                // An error is cached too, and reported by the load that needs the symbols.
                let key = (file.id, image.offset);
                let _ = self.symbols.get(&key, || read_symbols(&*source, image));
            }
        }
        Ok(binary)
    }

    /// Whether an image exports `symbol`.
    pub fn exports(&self, file: &FileRef, image: &Image, symbol: &Name) -> bool {
        self.symbols(file, image)
            .is_ok_and(|symbols| symbols.exports(symbol))
    }

    /// Whether a file imports a symbol with one of `prefixes`, ignoring Mach-O's leading
    /// underscore.
    pub fn imports_any(&self, file: &Subject, prefixes: &[&str]) -> bool {
        let image = &file.binary.images[0];
        let Ok(symbols) = self.symbols(&file.file, image) else {
            return false;
        };
        let underscore_len = usize::from(image.macho().is_some());
        symbols.import_names().iter().any(|name| {
            let name = name.get(underscore_len..).unwrap_or_default();
            prefixes.iter().any(|prefix| name.starts_with_str(prefix))
        })
    }

    /// Whether a program is setuid or setgid, or has file capabilities. A copy would lose these.
    pub fn is_privileged(&self, program: &FileRef) -> bool {
        program.mode & SETUID_OR_SETGID != 0 || self.target.has_capabilities(&program.path)
    }

    /// The binary at an absolute path. Letter case must match only if its loader requires that.
    pub fn subject(&self, path: &Name) -> Result<Subject, Unreadable> {
        let found = self.target.lookup(path, Case::Ignore)?;
        let file = found.file().ok_or(Unreadable::Other(match found.entry {
            Entry::Dir => FileType::Dir,
            _ => FileType::Special,
        }))?;
        let binary = self.binary(&file)?;
        if let Some(why) = found.misspelling()
            && super::for_image(&binary.images[0]).constants().letter_case == Case::Exact
        {
            return Err(why);
        }
        Ok(Subject {
            path: path.clone(),
            binary,
            file,
        })
    }
}

fn read_symbols(source: &dyn Source, image: &Image) -> Result<Arc<Symbols>, Unreadable> {
    format::read_symbols(source, image).map(Arc::new)
}

impl From<LookupError> for Outcome {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Absent => Self::Absent,
            LookupError::BrokenLink {
                link,
                target,
                loops,
            } => Self::BrokenLink {
                link,
                target,
                loops,
            },
            LookupError::Errno(errno) => Self::Errno(errno),
        }
    }
}
