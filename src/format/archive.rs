//! Telling the archives that may hold binaries from compressed files of data.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bstr::ByteSlice;

use crate::model::{ArchiveKind, Name};
use crate::vfs::{Reader, Source, decompressed, identify_archive};

/// Whether a compressed file holds neither a binary nor an archive, as a manual page does.
pub fn is_compressed_data(kind: ArchiveKind, leaf: &Name, source: Arc<dyn Source>) -> bool {
    let leaf = leaf.to_ascii_lowercase();
    let inner_name = leaf.rsplit_once_str(".").map_or(&[][..], |(stem, _)| stem);
    let is_named_as_tar = inner_name.ends_with(b".tar") || leaf.ends_with(b".tgz");
    let is_named_as_data = || {
        let endings = [
            ".txt", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".log", ".pkl", ".npy", ".sql",
        ];
        kind != ArchiveKind::Gzip
            && endings
                .iter()
                .any(|ending| inner_name.ends_with(ending.as_bytes()))
    };
    !is_named_as_tar
        && holds_data(kind, inner_name, &mut Reader::new(source, 0), 1)
            .unwrap_or_else(|_| is_named_as_data())
}

/// Debian compresses documents that are compressed already, so `more` further layers are looked through.
fn holds_data(kind: ArchiveKind, name: &[u8], input: &mut dyn Read, more: u8) -> io::Result<bool> {
    let Ok(mut content) = decompressed(kind, BufReader::new(input)) else {
        return Ok(false);
    };
    let mut start = Vec::new();
    content.by_ref().take(512).read_to_end(&mut start)?;
    match identify_archive(name, &start) {
        Some(_) if more == 0 => Ok(false),
        Some(inner) => holds_data(inner, name, &mut start.chain(content), more - 1),
        None => Ok(super::sniff(&start).is_none()),
    }
}
