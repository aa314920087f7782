//! Telling the archives that may hold binaries from compressed files of data.

use std::io::{BufReader, Read};
use std::sync::Arc;

use bstr::ByteSlice;

use crate::model::{ArchiveKind, Name};
use crate::target::{Reader, Source, decompressed, identify_archive};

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
    let Ok(content) = decompressed(kind, BufReader::new(Reader::new(source, 0))) else {
        return false;
    };
    let mut start = Vec::new();
    !is_named_as_tar
        && match content.take(512).read_to_end(&mut start) {
            Ok(_) => {
                super::sniff(&start).is_none() && identify_archive(inner_name, &start).is_none()
            }
            Err(_) => is_named_as_data(),
        }
}
