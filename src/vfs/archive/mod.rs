//! Presents an archive (zip, wheel, tar, `.deb`, `.conda` or container image) as a [`FileStore`],
//! without unpacking it. The reader for each format fills an [`Index`] of the members, which also
//! enforces the limits on their number and size.

mod compression;
mod content;
pub mod image;
mod index;
mod kinds;
mod links;
mod sparse;
mod spill;
mod tar;
mod tar_stream;
mod zip;

use std::io::{self, Read};
use std::sync::Arc;

pub use compression::decompressed;
use index::Index;
pub use index::SizeBudget;
pub use kinds::{can_be_opened, identify_archive};
use links::LinkResolver;
pub use spill::Spill;

use super::{Entry, EntryKind, FileStore, Permissions, Reader, Source};
use crate::model::{ArchiveKind, Name};

/// How an archive is laid out when it is unpacked or installed.
#[derive(Clone, Copy)]
pub struct Unpacking {
    /// If false, a symlink becomes a regular file that contains the link's text, as with pip.
    pub keeps_links: bool,
    /// How many leading components of a member's name are left out.
    pub dropped_dirs: fn(&[&[u8]]) -> usize,
    /// Given a large member's path and first bytes, whether the rest will be needed. A compressed
    /// tar is read only once, so this is decided while indexing.
    pub is_read_whole: fn(&Name, &[u8]) -> bool,
}

pub struct Archive {
    /// The archive's own bytes.
    pub source: Arc<dyn Source>,
    index: Index,
}

impl Archive {
    pub(super) fn open(
        source: Arc<dyn Source>,
        unpacking: Unpacking,
        spill: Arc<Spill>,
        size_budget: SizeBudget,
    ) -> io::Result<Self> {
        let mut index = Index::new(unpacking, spill, size_budget);
        match identify_archive(b"", &source.head(512)?) {
            Some(ArchiveKind::Deb) => read_deb(&mut index, &source)?,
            // A zip is recognized by its end, and may start with anything, such as a `#!` line.
            Some(ArchiveKind::Zip) | None => zip::read(&mut index, &source)?,
            Some(_) => tar::read(&mut index, source.clone(), tar::Role::Archive)?,
        }
        index.mark_escaping_links()?;
        Ok(Self { source, index })
    }

    /// The remaining size limit, which nested archives share.
    pub(super) fn size_budget(&self) -> SizeBudget {
        self.index.size_budget.clone()
    }

    /// The index in the zip of the member at `path`, given from the archive's top.
    pub fn index_of(&self, path: &[u8]) -> Option<usize> {
        self.index.member(path).ok().map(|member| member.position)
    }
}

/// Indexes a `.deb` as `dpkg-deb --raw-extract` unpacks it, with the control files in `DEBIAN`.
fn read_deb(index: &mut Index, source: &Arc<dyn Source>) -> io::Result<()> {
    // A `.deb` is an `ar` archive. Each member has a header of this size, and is padded to an even
    // length.
    const HEADER_SIZE: u64 = 60;
    let mut members = ar::Archive::new(Reader::new(source.clone(), 0));
    let (mut start, mut has_data) = (b"!<arch>\n".len() as u64, false);
    for position in 0..members.count_entries()? {
        let header = members.jump_to_entry(position)?.header().clone();
        let part = content::sub_source(source.clone(), start + HEADER_SIZE, header.size())?;
        start += HEADER_SIZE + header.size().next_multiple_of(2);
        if header.identifier().starts_with(b"control.tar") {
            tar::read(index, part, tar::Role::Control)?;
        } else if header.identifier().starts_with(b"data.tar") {
            tar::read(index, part, tar::Role::Package)?;
            has_data = true;
        }
    }
    has_data.then_some(()).ok_or_else(content::truncated)
}

impl FileStore for Archive {
    fn entry(&self, path: &[u8]) -> io::Result<Entry> {
        match self.index.dir(path) {
            Some(_) => Ok(Entry::Dir),
            None => Ok(self.index.member(path)?.entry.clone()),
        }
    }

    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Name, EntryKind)>> {
        let entries = self.index.dir(dir).ok_or(io::ErrorKind::NotFound)?;
        let entries = entries.iter().map(|(name, kind)| (name.clone(), *kind));
        Ok(entries.collect())
    }

    fn open(&self, path: &[u8], len: u64) -> io::Result<Arc<dyn Source>> {
        Ok(self.index.member(path)?.content()?.open(len))
    }

    fn peek(&self, path: &[u8], buffer: &mut [u8]) -> io::Result<usize> {
        let reader = self.index.member(path)?.content()?.reader();
        let mut start = reader.take(buffer.len() as u64);
        Ok(io::copy(&mut start, &mut &mut *buffer)? as usize)
    }

    fn leads_out(&self, link: &[u8]) -> bool {
        self.index.member(link).is_ok_and(|member| member.leads_out)
    }

    fn permissions(&self, path: &[u8]) -> Option<Permissions> {
        self.index.permissions.get(path).copied()
    }

    fn has_capabilities(&self, path: &[u8]) -> bool {
        self.index.member(path).is_ok_and(|it| it.has_capabilities)
    }
}
