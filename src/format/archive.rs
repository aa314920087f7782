//! Distinguishes compressed data files, such as man pages, from archives that may hold binaries.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bstr::ByteSlice;

use crate::model::{ArchiveKind, Name};
use crate::vfs::{Reader, Source, decompressed, identify_archive};

const DATA_EXTENSIONS: [&str; 10] = [
    ".txt", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".log", ".pkl", ".npy", ".sql",
];

/// How many layers of compression are opened inside the outermost one, as in `notes.gz.gz`.
const MAX_INNER_LAYERS: u8 = 1;

/// Whether a compressed file holds neither a binary nor an archive.
pub fn is_compressed_data(kind: ArchiveKind, file_name: &Name, source: Arc<dyn Source>) -> bool {
    let file_name = file_name.to_ascii_lowercase();
    let (inner_name, _) = file_name.rsplit_once_str(".").unwrap_or_default();
    if inner_name.ends_with(b".tar") || file_name.ends_with(b".tgz") {
        return false;
    }
    let mut input = Reader::new(source, 0);
    match is_data(kind, inner_name, &mut input, MAX_INNER_LAYERS) {
        Ok(answer) => answer,
        // The file is damaged, and must not be passed over as data.
        Err(_) if kind == ArchiveKind::Gzip => false,
        // In the other formats a valid file can fail too, such as an xz file that needs more memory
        // than its decoder is allowed, so the name decides.
        Err(_) => Name::new(inner_name).ends_in(&DATA_EXTENSIONS),
    }
}

/// Decompresses the start of `input` and identifies it. Up to `layers_left` further layers of
/// compression are opened, because Debian compresses documents that are already compressed.
fn is_data(
    kind: ArchiveKind,
    name: &[u8],
    input: &mut dyn Read,
    layers_left: u8,
) -> io::Result<bool> {
    let Ok(mut content) = decompressed(kind, BufReader::new(input)) else {
        // `kind` is not a compression format, but an archive such as zip or tar.
        return Ok(false);
    };
    let mut start = Vec::new();
    content.by_ref().take(512).read_to_end(&mut start)?;
    match identify_archive(name, &start) {
        Some(_) if layers_left == 0 => Ok(false),
        Some(inner) => is_data(inner, name, &mut start.chain(content), layers_left - 1),
        // It is data unless it starts like a Mach-O or ELF file.
        None => Ok(super::sniff(&start).is_none()),
    }
}
