//! Distinguishes compressed data files, such as man pages, from archives that may hold binaries.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bstr::ByteSlice;

use crate::model::{ArchiveKind, Name};
use crate::vfs::{Reader, Source, decompressed, identify_archive};

const DATA_EXTENSIONS: [&str; 10] = [
    ".txt", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".log", ".pkl", ".npy", ".sql",
];

/// Whether a compressed file holds neither a binary nor an archive. `leaf` is its file name.
pub fn is_compressed_data(kind: ArchiveKind, leaf: &Name, source: Arc<dyn Source>) -> bool {
    let leaf = leaf.to_ascii_lowercase();
    let inner_name = leaf.rsplit_once_str(".").map_or(&[][..], |(stem, _)| stem);
    if inner_name.ends_with(b".tar") || leaf.ends_with(b".tgz") {
        return false;
    }
    match holds_data(kind, inner_name, &mut Reader::new(source, 0), 1) {
        Ok(is_data) => is_data,
        // Decompression failed, so only the name is left to go by.
        Err(_) => {
            let mut extensions = DATA_EXTENSIONS.iter();
            kind != ArchiveKind::Gzip
                && extensions.any(|extension| inner_name.ends_with(extension.as_bytes()))
        }
    }
}

/// Decompresses the start of `input` and identifies it. Up to `layers_left` further layers of
/// compression are opened, because Debian compresses documents that are already compressed.
fn holds_data(
    kind: ArchiveKind,
    name: &[u8],
    input: &mut dyn Read,
    layers_left: u8,
) -> io::Result<bool> {
    let Ok(mut content) = decompressed(kind, BufReader::new(input)) else {
        return Ok(false);
    };
    let mut start = Vec::new();
    content.by_ref().take(512).read_to_end(&mut start)?;
    match identify_archive(name, &start) {
        Some(_) if layers_left == 0 => Ok(false),
        Some(inner) => holds_data(inner, name, &mut start.chain(content), layers_left - 1),
        None => Ok(super::sniff(&start).is_none()),
    }
}
