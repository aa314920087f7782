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
    let inner_name = file_name
        .rsplit_once_str(".")
        .map_or(&[][..], |(stem, _)| stem);
    if inner_name.ends_with(b".tar") || file_name.ends_with(b".tgz") {
        return false;
    }
    match holds_data(
        kind,
        inner_name,
        &mut Reader::new(source, 0),
        MAX_INNER_LAYERS,
    ) {
        Ok(is_data) => is_data,
        // Decompression failed. A valid file can fail too, such as an xz file that needs more
        // memory than its decoder is allowed, so the name decides. Gzip has no such limit: the
        // file is damaged, and is not passed over as data.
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
        // `kind` is not a compression format, but an archive such as zip or tar.
        return Ok(false);
    };
    let mut start = Vec::new();
    content.by_ref().take(512).read_to_end(&mut start)?;
    match identify_archive(name, &start) {
        Some(_) if layers_left == 0 => Ok(false),
        Some(inner) => holds_data(inner, name, &mut start.chain(content), layers_left - 1),
        // It is data unless it starts like a Mach-O or ELF file.
        None => Ok(super::sniff(&start).is_none()),
    }
}
