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

pub fn read(index: &mut Index, source: &Arc<dyn Source>) -> io::Result<()> {
    let reader = Reader::new(source.clone(), 0);
    let mut zip = ZipArchive::new(BufReader::with_capacity(1024, reader))?;
    // A `.conda` is a zip of `metadata.json`, `pkg-NAME.tar.zst` and `info-NAME.tar.zst`. The two
    // tar files are unpacked into one directory.
    let is_conda_part = |name: &[u8], start: &str| {
        name.starts_with(start.as_bytes()) && name.ends_with(b".tar.zst")
    };
    let is_conda = zip.len() == 3
        && zip.index_for_name("metadata.json").is_some()
        && ["pkg-", "info-"].iter().all(|start| {
            let mut names = zip.file_names().flatten();
            names.any(|name| is_conda_part(name.as_bytes(), start))
        });
    for position in 0..zip.len() {
        let raw = zip.by_index_raw(position)?;
        let (name, size) = (Name::new(raw.name_raw()), raw.size());
        let path = index.path_of(&name)?;
        index.admit(&name, size)?;
        if raw.is_dir() {
            index.add_dir(&path)?;
            continue;
        }
        let content = MemberData {
            source: source.clone(),
            start: raw
                .data_start()
                .ok_or_else(|| bad_entry(&name, "has no data"))?,
            stored_size: raw.compressed_size(),
            is_deflated: match raw.compression() {
                _ if raw.encrypted() => return Err(bad_entry(&name, "is encrypted")),
                CompressionMethod::Stored => false,
                CompressionMethod::Deflated => true,
                _ => {
                    let why = "is compressed with something other than deflate";
                    return Err(bad_entry(&name, why));
                }
            },
        };
        if is_conda {
            if is_conda_part(&name, "") {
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
