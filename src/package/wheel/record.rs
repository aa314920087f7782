//! Updates `RECORD`, a wheel's list of files with their hashes and sizes, after some files change.

use std::collections::BTreeMap;
use std::io;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use crate::model::Name;
use crate::vfs::{Case, Target};

const MAX_SIZE: u64 = 256 << 20;

pub fn csv_field(text: &str) -> String {
    if text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.into()
    }
}

/// Formats one line of `RECORD`, without the line ending: `fern/_core.so,sha256=HASH,16384`.
pub fn row(name: &str, hasher: Sha256, size: u64) -> String {
    let hash = BASE64_URL_SAFE_NO_PAD.encode(hasher.finalize());
    format!("{},sha256={hash},{size}", csv_field(name))
}

/// These files sign `RECORD`, so they cannot stay once it changes.
pub const SIGNATURES: [&str; 2] = ["RECORD.jws", "RECORD.p7s"];

/// The new text of an outdated `RECORD`.
pub struct RecordUpdate {
    pub record: Name,
    pub text: Vec<u8>,
    /// The signature files, which the update invalidates.
    pub signatures: Vec<Name>,
}

/// Returns the new `RECORD` of each unpacked or installed wheel that contains a `changed` file. A
/// file is skipped if `is_as_recorded(top, file)` is true, where `top` is the wheel's top
/// directory.
pub fn record_updates<'a>(
    target: &Target,
    changed: impl Iterator<Item = &'a Name>,
    is_as_recorded: impl Fn(&Name, &Name) -> bool,
) -> io::Result<Vec<RecordUpdate>> {
    let mut changed_by_top: BTreeMap<Name, Vec<Name>> = BTreeMap::new();
    let mut records_by_dir = foldhash::HashMap::<Name, Vec<Name>>::default();
    for path in changed {
        let top = path.ancestors().find(|dir| {
            let records = records_by_dir.entry(dir.clone());
            !records
                .or_insert_with(|| records_in(target, dir))
                .is_empty()
        });
        if let Some(top) = top.filter(|top| !is_as_recorded(top, path)) {
            changed_by_top.entry(top).or_default().push(path.clone());
        }
    }
    let mut updates = Vec::new();
    for (top, files) in changed_by_top {
        // `site-packages` has many wheels, and a new file there belongs to none of them.
        let adds_new_files = records_by_dir[&top].len() == 1;
        for record in records_by_dir[&top].clone() {
            if let Some(text) = updated_text(target, &record, &top, &files, adds_new_files)? {
                let mut signatures = SIGNATURES.map(|name| record.parent().join(name)).to_vec();
                signatures.retain(|path| target.entry(path).is_ok());
                updates.push(RecordUpdate {
                    record,
                    text,
                    signatures,
                });
            }
        }
    }
    Ok(updates)
}

/// The `RECORD` files of the wheels in `dir`, except for any reached through a symlink.
fn records_in(target: &Target, dir: &Name) -> Vec<Name> {
    super::metadata_dirs(target, dir)
        .map(|metadata| metadata.join("RECORD"))
        .filter(|path| {
            target
                .file(path, Case::Exact)
                .is_some_and(|it| it.path == *path)
        })
        .collect()
}

/// Returns the text of `record` with new rows for `files`, or `None` if none of them concerns it.
/// With `adds_new_files`, newly created files are added.
fn updated_text(
    target: &Target,
    record: &Name,
    top: &Name,
    files: &[Name],
    adds_new_files: bool,
) -> io::Result<Option<Vec<u8>>> {
    let Some(old) = target.read_small(record, MAX_SIZE) else {
        return Ok(None);
    };
    let mut rows: Vec<Vec<u8>> = old.lines().map(<[u8]>::to_vec).collect();
    let mut is_changed = false;
    for path in files {
        let name = path.relative_to(top).to_text();
        let start = format!("{},", csv_field(&name));
        match rows.iter().position(|row| row.starts_with_str(&start)) {
            Some(index) => rows[index] = row_of(target, path, &name)?,
            None if adds_new_files && target.entry_before_plan(path).is_err() => {
                rows.push(row_of(target, path, &name)?)
            }
            None => continue,
        }
        is_changed = true;
    }
    Ok(is_changed.then(|| super::join_lines(&rows, &old)))
}

fn row_of(target: &Target, path: &Name, name: &str) -> io::Result<Vec<u8>> {
    let file = target.file(path, Case::Exact);
    let content = target.open(&file.ok_or(io::ErrorKind::NotFound)?)?;
    let mut hasher = Sha256::new();
    content.stream(0..content.len(), &mut |piece| {
        hasher.update(piece);
        Ok(())
    })?;
    Ok(row(name, hasher, content.len()).into_bytes())
}
