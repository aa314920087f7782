//! The binaries that a package lists among its files, and those of them that are gone.

use bstr::ByteSlice;
use rayon::prelude::*;

use super::{declared, wheel};
use crate::model::Name;
use crate::vfs::{Case, Target};

pub const MAX_RECORD_SIZE: u64 = 64 << 20;

/// The first column of a wheel's `RECORD`, without what lies outside `site-packages`.
pub fn paths_in_record(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let all = text.lines().filter_map(|row| row.split_str(",").next());
    all.filter(|path| !path.starts_with(b"../"))
}

/// For a wheel's metadata directory, or a conda package's description.
pub fn lost_from_package(target: &Target, description: &Name) -> Vec<Name> {
    let list = if wheel::is_metadata_dir(description) {
        description.join("RECORD")
    } else if declared::is_conda_info(description) {
        description.parent().join("files")
    } else {
        return Vec::new();
    };
    let text = target
        .read_small(&list, MAX_RECORD_SIZE)
        .unwrap_or_default();
    let top = declared::top_of(description);
    // An installer moves what is in a wheel's `.data` directory.
    let binaries = paths_in_record(&text)
        .filter(|path| is_named_as_binary(path) && !path.contains_str(".data/"));
    binaries
        .map(|path| top.join(path))
        .filter(|path| is_lost(target, path))
        .collect()
}

/// The binaries that conda has installed in a prefix, and that are gone. Only the packages count whose names
/// start with `start`.
pub fn lost_from_conda(target: &Target, prefix: &Name, start: &str) -> Vec<Name> {
    #[derive(serde::Deserialize)]
    struct Record {
        files: Vec<String>,
    }
    let lost_from = |record: &Name| {
        let text = target.read_small(record, MAX_RECORD_SIZE)?;
        let Record { files } = serde_json::from_slice(&text).ok()?;
        let paths = || files.iter().map(|file| prefix.join(file));
        // pip removes the metadata of a package that it replaces, and leaves conda's record.
        let mut metadata = paths().filter(|path| {
            path.ends_in(&[".dist-info/METADATA", ".egg-info/PKG-INFO", ".egg-info"])
        });
        if metadata.any(|path| is_gone(target, &path)) {
            return None;
        }
        let binaries = paths().filter(|path| is_named_as_binary(path));
        Some(
            binaries
                .filter(|path| is_lost(target, path))
                .collect::<Vec<_>>(),
        )
    };
    let records = target.paths_starting_with(&prefix.join("conda-meta"), start.as_bytes());
    records.par_iter().filter_map(lost_from).flatten().collect()
}

pub fn is_named_as_binary(path: &[u8]) -> bool {
    let version = path.rsplit_once_str(".so.").map(|(_, version)| version);
    path.ends_with(b".so")
        || path.ends_with(b".dylib")
        || version.is_some_and(|rest| rest.iter().all(|byte| b"0123456789.".contains(byte)))
}

fn is_gone(target: &Target, path: &Name) -> bool {
    target.lookup(path, Case::Exact).is_err()
}

/// A full disk or a crash leaves a file empty, or filled with zeros.
pub fn is_lost(target: &Target, binary: &Name) -> bool {
    match target.lookup(binary, Case::Exact) {
        Ok(found) => target
            .peek(&found.path)
            .is_ok_and(|start| start.iter().all(|byte| *byte == 0)),
        Err(_) => true,
    }
}
