//! Indexes a zip file from its central directory. Members are read on demand.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use zip::{CompressionMethod, ZipArchive};

use super::content::MemberData;
use super::index::{ArchiveMember, Index, bad_entry};
use super::tar;
use crate::model::Name;
use crate::vfs::store::fresh_id;
use crate::vfs::{Entry, Reader, Source};

/// A symlink's target is stored as its content. This is Linux's `PATH_MAX`.
const MAX_LINK_SIZE: u64 = 4096;

/// A `.conda` is a zip of `metadata.json`, `pkg-NAME.tar.zst` and `info-NAME.tar.zst`. The two tar
/// files are unpacked into one directory.
fn is_conda_package(zip: &ZipArchive<BufReader<Reader>>) -> bool {
    let has_tar = |prefix| {
        let mut names = zip.file_names().flatten();
        names.any(|name| name.starts_with(prefix) && name.ends_with(".tar.zst"))
    };
    let has_metadata = zip.index_for_name("metadata.json").is_some();
    zip.len() == 3 && has_metadata && has_tar("pkg-") && has_tar("info-")
}

pub fn read(index: &mut Index, source: &Arc<dyn Source>) -> io::Result<()> {
    let reader = Reader::new(source.clone(), 0);
    let mut zip = ZipArchive::new(BufReader::with_capacity(1024, reader))?;
    let is_conda = is_conda_package(&zip);
    for position in 0..zip.len() {
        let raw = zip.by_index_raw(position)?;
        let (name, size) = (Name::new(raw.name_raw()), raw.size());
        let path = index.unpacked_path(&name)?;
        index.count_entry(&name, size)?;
        if raw.is_dir() {
            index.add_dir(&path)?;
            continue;
        }
        let Some(start) = raw.data_start() else {
            return Err(bad_entry(&name, "has no data"));
        };
        let is_deflated = raw.compression() == CompressionMethod::Deflated;
        if raw.encrypted() {
            return Err(bad_entry(&name, "is encrypted"));
        } else if !is_deflated && raw.compression() != CompressionMethod::Stored {
            let why = "is compressed with something other than deflate";
            return Err(bad_entry(&name, why));
        }
        let content = MemberData {
            source: source.clone(),
            start,
            stored_size: raw.compressed_size(),
            is_deflated,
        };
        if is_conda {
            if name.ends_with(b".tar.zst") {
                tar::read(index, content.open(size), tar::Role::Archive)?;
            }
            continue;
        }
        let entry = if raw.is_symlink() && index.unpacking.keeps_links {
            let mut target = Vec::new();
            let mut reader = content.reader().take(MAX_LINK_SIZE);
            reader.read_to_end(&mut target)?;
            Entry::Link(Name::new(target))
        } else {
            Entry::File {
                id: fresh_id(size),
                mode: raw.unix_mode().unwrap_or(0o644) & 0o777,
            }
        };
        let member = ArchiveMember::new(entry, Some(content));
        index.add(path, ArchiveMember { position, ..member })?;
    }
    Ok(())
}
