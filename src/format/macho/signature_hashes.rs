//! The hashes that connect a code signature to a bundle.
//!
//! A bundle's resource seal (`CodeResources`) identifies nested code by its cdhash. In the other
//! direction, the main executable's signature holds hashes of `Info.plist` and `CodeResources`.

use super::code_directory::CodeDirectory;
use super::signature::{CSSLOT_INFOSLOT, CSSLOT_RESOURCEDIR, SignatureLayout};
use crate::model::{Image, Unreadable};
use crate::vfs::Source;

/// A cdhash: the hash of a code directory, truncated to 20 bytes whatever the algorithm.
pub type CodeHash = [u8; 20];

/// The hashes of one slice's signature, or of a detached signature.
pub struct SignatureHashes {
    /// The cdhash of each code directory, strongest first.
    pub hashes: Vec<CodeHash>,
    pub is_certified: bool,
    strongest: CodeDirectory,
    info_plist_hash: Option<Vec<u8>>,
    seal_hash: Option<Vec<u8>>,
}

impl SignatureHashes {
    /// Reads the embedded signature of `image`. `None` if the slice is unsigned.
    pub fn of_slice(source: &dyn Source, image: &Image) -> Result<Option<Self>, Unreadable> {
        let Some(layout) = SignatureLayout::of_image(source, image)? else {
            return Ok(None);
        };
        let is_certified = layout.is_certified();
        let directories = layout.directories.into_iter().map(|each| (source, each));
        Self::new(directories.collect(), is_certified).map(Some)
    }

    /// Reads a detached signature. `files` holds the code directories in `_CodeSignature`, and must
    /// not be empty. `None` if they do not match `main`, the bundle's main file.
    pub fn of_detached(
        files: &[Vec<u8>],
        is_certified: bool,
        main: &dyn Source,
    ) -> Result<Option<Self>, Unreadable> {
        let mut directories = Vec::new();
        for file in files {
            let Ok(directory) = CodeDirectory::read(file, 0..Source::len(file), main.len()) else {
                return Ok(None);
            };
            let stale = directory.stale_pages(file, main, 0, directory.page_count)?;
            if !stale.is_empty() {
                return Ok(None);
            }
            directories.push((file as &dyn Source, directory));
        }
        Self::new(directories, is_certified).map(Some)
    }

    fn new(
        mut directories: Vec<(&dyn Source, CodeDirectory)>,
        is_certified: bool,
    ) -> Result<Self, Unreadable> {
        directories.sort_by_key(|(_, directory)| std::cmp::Reverse(directory.hash_size));
        let mut hashes = Vec::new();
        for (source, directory) in &directories {
            let digest = directory.digest(&source.read(directory.blob.clone())?);
            hashes.push(*digest.first_chunk().expect("no kind of hash is shorter"));
        }
        let (source, strongest) = directories.swap_remove(0);
        Ok(Self {
            hashes,
            is_certified,
            info_plist_hash: strongest.special_hash(source, CSSLOT_INFOSLOT)?,
            seal_hash: strongest.special_hash(source, CSSLOT_RESOURCEDIR)?,
            strongest,
        })
    }

    /// Whether the signature has a hash for `CodeResources`.
    pub fn has_seal(&self) -> bool {
        self.seal_hash.is_some()
    }

    /// Whether `content` is the `Info.plist` that was signed. `None` stands for a missing file.
    pub fn matches_info(&self, content: Option<&[u8]>) -> bool {
        self.info_plist_hash == content.map(|bytes| self.strongest.digest(bytes))
    }

    /// Whether `content` is the `CodeResources` that was signed.
    pub fn matches_seal(&self, content: &[u8]) -> bool {
        self.seal_hash == Some(self.strongest.digest(content))
    }
}
