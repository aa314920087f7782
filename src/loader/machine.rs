//! A target together with all that has been read from it, so that each file is parsed once however many loads meet it.

use std::sync::Arc;

use super::elf::{glibc, lookup, musl};
use super::{Subject, dyld};
use crate::format::{self, Symbols};
use crate::model::{Binary, FileId, FileRef, FileType, Image, Name, Unreadable};
use crate::vfs::{Case, Memo, Source, Target};

pub struct Machine {
    /// What has been read is keyed by content, so planning a change here outdates none of it.
    pub target: Target,
    binaries: Memo<FileId, Result<Arc<Binary>, Unreadable>>,
    /// By file and slice offset.
    symbols: Memo<(FileId, u64), Result<Arc<Symbols>, Unreadable>>,
    pub(super) dyld: dyld::Shared,
    pub(super) glibc: glibc::Shared,
    pub(super) musl_releases: musl::Releases,
    pub(super) elf_leftovers: lookup::Leftovers,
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
            elf_leftovers: Memo::default(),
        }
    }

    /// Takes macOS's libraries from the stubs of the SDK that is the root of `files`.
    pub fn use_sdk(&mut self, files: Target) {
        self.dyld.sdk = Some(dyld::Sdk::new(files));
    }

    /// Judges Mach-O files as a machine without macOS would.
    pub fn ignore_installed_macos(&mut self) {
        self.dyld.ignores_installed = true;
    }

    pub fn ignores_installed_macos(&self) -> bool {
        self.dyld.ignores_installed
    }

    pub fn binary(&self, file: &FileRef) -> Result<Arc<Binary>, Unreadable> {
        self.binaries.get(&file.id, || {
            format::read(&*self.target.open(file)?).map(Arc::new)
        })
    }

    pub fn symbols(&self, file: &FileRef, image: &Image) -> Result<Arc<Symbols>, Unreadable> {
        self.symbols.get(&(file.id, image.offset), || {
            read_symbols(&*self.target.open(file)?, image)
        })
    }

    /// Reads a file's symbols along with its headers, which inflates a member of an archive once instead of twice.
    pub fn binary_with_symbols(&self, file: &FileRef) -> Result<Arc<Binary>, Unreadable> {
        let source = self.target.open(file)?;
        let binary = self
            .binaries
            .get(&file.id, || format::read(&*source).map(Arc::new))?;
        for image in binary
            .images
            .iter()
            .filter(|image| !matches!(image.kind, crate::model::Kind::Other(_)))
        {
            // A failure is kept too, and reported by the load that meets it.
            let _ = self
                .symbols
                .get(&(file.id, image.offset), || read_symbols(&*source, image));
        }
        Ok(binary)
    }

    /// Whether an image, loaded or not, has a symbol of this name.
    pub fn exports(&self, file: &FileRef, image: &Image, symbol: &Name) -> bool {
        self.symbols(file, image)
            .is_ok_and(|symbols| symbols.exports(symbol))
    }

    /// Whether a file imports a symbol that starts with one of these, less Mach-O's underscore.
    pub fn imports_any(&self, file: &Subject, starts: &[&str]) -> bool {
        let image = &file.binary.images[0];
        let skipped = usize::from(image.macho().is_some());
        let is_one = |name: &Name| {
            let name = name.get(skipped..).unwrap_or_default();
            starts
                .iter()
                .any(|start| name.starts_with(start.as_bytes()))
        };
        (self.symbols(&file.file, image))
            .is_ok_and(|symbols| symbols.import_names().iter().any(is_one))
    }

    /// Whether a program runs with rights that its user lacks, which a copy of it would not have.
    pub fn is_privileged(&self, program: &FileRef) -> bool {
        program.mode & 0o6000 != 0 || self.target.has_capabilities(&program.path)
    }

    /// The binary at an absolute path.
    pub fn subject(&self, path: &Name) -> Result<Subject, Unreadable> {
        let found = self.target.lookup(path, Case::Ignore)?;
        let what = if found.entry == crate::vfs::Entry::Dir {
            FileType::Dir
        } else {
            FileType::Special
        };
        let file = found.file().ok_or(Unreadable::Other(what))?;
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
