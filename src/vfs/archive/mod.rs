//! An archive as a tree. `index` holds the members and every limit, and a reader for each format fills it.

mod compression;
mod content;
pub mod image;
mod index;
mod kinds;
mod links;
mod sparse;
mod spill;
mod tar;
mod zip;

use std::io::{self, Read};
use std::sync::Arc;

pub use compression::decompressed;
pub use index::Allowance;
use index::Index;
pub use kinds::{can_be_opened, identify_archive};
pub use spill::Spill;

use super::{Entry, EntryKind, Permissions, Reader, Source, Tree};
use crate::model::{ArchiveKind, Name};

/// How an archive is laid out when it is unpacked or installed.
#[derive(Clone, Copy)]
pub struct Unpacking {
    /// Otherwise a link becomes a file that holds its text.
    pub keeps_links: bool,
    /// How many leading components of a member's name are left out.
    pub dropped_dirs: fn(&[&[u8]]) -> usize,
    /// Whether more will be read of a large file than its first bytes, which are given with its path. A compressed
    /// stream is read only once, so that has to be known by then.
    pub is_read_whole: fn(&Name, &[u8]) -> bool,
}

pub struct Archive {
    source: Arc<dyn Source>,
    index: Index,
}

impl Archive {
    pub(super) fn open(
        source: Arc<dyn Source>,
        unpacking: Unpacking,
        spill: Arc<Spill>,
        allowance: Allowance,
    ) -> io::Result<Self> {
        let mut index = Index::new(unpacking, spill, allowance);
        match identify_archive(b"", &source.head(512)?) {
            Some(ArchiveKind::Deb) => read_deb(&mut index, &source)?,
            Some(ArchiveKind::Zip) | None => zip::read(&mut index, &source)?,
            Some(_) => tar::read(&mut index, source.clone(), tar::Role::Archive)?,
        }
        index.finish()?;
        Ok(Self { source, index })
    }

    /// The archive's own bytes.
    pub(super) fn source(&self) -> Arc<dyn Source> {
        self.source.clone()
    }

    /// What is left for the archives inside it.
    pub(super) fn allowance(&self) -> Allowance {
        self.index.allowance.clone()
    }

    /// The index in the zip of the member at `path`, given from the archive's top.
    pub fn index_of(&self, path: &[u8]) -> Option<usize> {
        self.index.member(path).ok().map(|member| member.position)
    }
}

/// It is laid out as `dpkg-deb --raw-extract` does it, with the control files in `DEBIAN`.
fn read_deb(index: &mut Index, source: &Arc<dyn Source>) -> io::Result<()> {
    const HEADER: u64 = 60;
    let mut members = ar::Archive::new(Reader::new(source.clone(), 0));
    let (mut start, mut has_data) = (b"!<arch>\n".len() as u64, false);
    for position in 0..members.count_entries()? {
        let header = members.jump_to_entry(position)?.header().clone();
        let part = content::part(source, start + HEADER, header.size())?;
        start += HEADER + header.size().next_multiple_of(2);
        if header.identifier().starts_with(b"control.tar") {
            tar::read(index, part, tar::Role::Control)?;
        } else if header.identifier().starts_with(b"data.tar") {
            tar::read(index, part, tar::Role::Package)?;
            has_data = true;
        }
    }
    has_data.then_some(()).ok_or_else(content::cut_off)
}

impl Tree for Archive {
    fn entry(&self, path: &[u8]) -> io::Result<Entry> {
        match self.index.dir(path) {
            Some(_) => Ok(Entry::Dir),
            None => Ok(self.index.member(path)?.entry.clone()),
        }
    }

    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Name, EntryKind)>> {
        let entries = self.index.dir(dir).ok_or(io::ErrorKind::NotFound)?;
        Ok(entries
            .iter()
            .map(|(name, kind)| (name.clone(), *kind))
            .collect())
    }

    fn open(&self, path: &[u8], len: u64) -> io::Result<Arc<dyn Source>> {
        Ok(self.index.member(path)?.content()?.open(len))
    }

    fn peek(&self, path: &[u8], buffer: &mut [u8]) -> io::Result<usize> {
        let mut start = self
            .index
            .member(path)?
            .content()?
            .reader()
            .take(buffer.len() as u64);
        Ok(io::copy(&mut start, &mut &mut *buffer)? as usize)
    }

    fn leads_out(&self, link: &[u8]) -> bool {
        self.index.member(link).is_ok_and(|member| member.leads_out)
    }

    fn permissions(&self, path: &[u8]) -> Option<Permissions> {
        self.index.permissions.get(path).copied()
    }

    fn has_capabilities(&self, path: &[u8]) -> bool {
        self.index
            .member(path)
            .is_ok_and(|member| member.has_capabilities)
    }
}
