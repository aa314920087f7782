//! What ties a signature to a bundle: the hashes by which a seal names the code, and those by which the code names
//! its bundle's `Info.plist` and seal.

use super::signature::{Directory, Layout, SLOT_INFO, SLOT_RESOURCES};
use crate::model::{Image, Unreadable};
use crate::vfs::Source;

/// The hash of a code directory, cut to this size whatever its kind. Apple calls it the cdhash.
pub type CodeHash = [u8; 20];

/// One slice's signature, or that of a bundle whose main file is no binary.
pub struct Vouching {
    /// One for each directory, the strongest first.
    pub hashes: Vec<CodeHash>,
    pub is_certified: bool,
    strongest: Directory,
    info: Option<Vec<u8>>,
    resources: Option<Vec<u8>>,
}

impl Vouching {
    /// `None` for a slice that is unsigned.
    pub fn of_slice(source: &dyn Source, image: &Image) -> Result<Option<Self>, Unreadable> {
        let Some(macho) = image.macho().filter(|macho| macho.signature.is_some()) else {
            return Ok(None);
        };
        let slice = image.offset..image.offset + image.size;
        let layout = Layout::read(source, &slice, &macho.tables.signature)?;
        let is_certified = layout.is_certified();
        let directories = layout
            .directories
            .into_iter()
            .map(|directory| (source, directory));
        Self::new(directories.collect(), is_certified).map(Some)
    }

    /// From the code directories in `_CodeSignature`, of which there is at least one. `None` if they do not sign
    /// `main` as it is.
    pub fn of_detached(
        files: &[Vec<u8>],
        is_certified: bool,
        main: &dyn Source,
    ) -> Result<Option<Self>, Unreadable> {
        let mut directories = Vec::new();
        for file in files {
            match Directory::parse(file, 0..Source::len(file), main.len()) {
                Ok(directory) if directory.signs(file, main)? => {
                    directories.push((file as &dyn Source, directory));
                }
                _ => return Ok(None),
            }
        }
        Self::new(directories, is_certified).map(Some)
    }

    fn new(
        mut directories: Vec<(&dyn Source, Directory)>,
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
            info: strongest.special_hash(source, SLOT_INFO)?,
            resources: strongest.special_hash(source, SLOT_RESOURCES)?,
            strongest,
        })
    }

    pub fn has_seal(&self) -> bool {
        self.resources.is_some()
    }

    pub fn vouches_for_info(&self, content: Option<&[u8]>) -> bool {
        self.info == content.map(|bytes| self.strongest.digest(bytes))
    }

    pub fn vouches_for_seal(&self, content: &[u8]) -> bool {
        self.resources == Some(self.strongest.digest(content))
    }
}
