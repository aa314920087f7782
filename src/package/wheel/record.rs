//! `RECORD`, in which a wheel lists each of its files with a hash.

use std::collections::BTreeMap;
use std::io;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use crate::model::Name;
use crate::vfs::{Case, Source, Target};

const MAX_SIZE: u64 = 256 << 20;

pub fn csv_field(text: &str) -> String {
    if text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.into()
    }
}

/// Without its line ending.
pub fn row(name: &str, hasher: Sha256, size: u64) -> String {
    format!(
        "{},sha256={},{size}",
        csv_field(name),
        BASE64_URL_SAFE_NO_PAD.encode(hasher.finalize())
    )
}

/// These files sign `RECORD`, so they cannot stay once it changes.
pub const SIGNATURES: [&str; 2] = ["RECORD.jws", "RECORD.p7s"];

/// A `RECORD` that no longer tells the truth.
pub struct Renewal {
    pub record: Name,
    pub text: Vec<u8>,
    /// The signatures of the old text.
    pub void: Vec<Name>,
}

/// The new `RECORD` of each unpacked or installed wheel that holds one of the `changed` files. `is_as_recorded` is asked
/// about a wheel's top and such a file, which it may rule out.
pub fn renewals<'a>(
    target: &Target,
    changed: impl Iterator<Item = &'a Name>,
    is_as_recorded: impl Fn(&Name, &Name) -> bool,
) -> io::Result<Vec<Renewal>> {
    let mut by_top: BTreeMap<Name, Vec<Name>> = BTreeMap::new();
    let mut records: foldhash::HashMap<Name, Vec<Name>> = foldhash::HashMap::default();
    for path in changed {
        let mut tops = path.ancestors();
        let top = tops.find(|top| {
            !records
                .entry(top.clone())
                .or_insert_with(|| records_in(target, top))
                .is_empty()
        });
        if let Some(top) = top.filter(|top| !is_as_recorded(top, path)) {
            by_top.entry(top).or_default().push(path.clone());
        }
    }
    let mut renewals = Vec::new();
    for (top, files) in by_top {
        for record in &records[&top] {
            // In site-packages there are many wheels, and a new file belongs to none of them.
            if let Some(text) = renewed(target, record, &top, &files, records[&top].len() == 1)? {
                let signatures = SIGNATURES.iter().map(|name| record.parent().join(name));
                let void = signatures
                    .filter(|path| target.entry(path).is_ok())
                    .collect();
                renewals.push(Renewal {
                    record: record.clone(),
                    text,
                    void,
                });
            }
        }
    }
    Ok(renewals)
}

fn records_in(target: &Target, dir: &Name) -> Vec<Name> {
    let records = super::metadata_dirs(target, dir).map(|metadata| metadata.join("RECORD"));
    records
        .filter(|record| {
            target
                .file(record, Case::Exact)
                .is_some_and(|file| file.path == *record)
        })
        .collect()
}

/// The text of `record` with the rows of `files` renewed, if that changes it.
fn renewed(
    target: &Target,
    record: &Name,
    top: &Name,
    files: &[Name],
    adds: bool,
) -> io::Result<Option<Vec<u8>>> {
    let Some(old) = target.read_small(record, MAX_SIZE) else {
        return Ok(None);
    };
    let mut rows: Vec<Vec<u8>> = old.lines().map(<[u8]>::to_vec).collect();
    let mut is_changed = false;
    for path in files {
        let name = path.relative_to(top).to_text();
        let start = format!("{},", csv_field(&name));
        match rows
            .iter()
            .position(|row| row.starts_with(start.as_bytes()))
        {
            Some(index) => rows[index] = row_of(target, path, &name)?,
            None if adds && target.entry_before_plan(path).is_err() => {
                rows.push(row_of(target, path, &name)?)
            }
            None => continue,
        }
        is_changed = true;
    }
    let ending: &[u8] = if old.contains_str("\r\n") {
        b"\r\n"
    } else {
        b"\n"
    };
    Ok(is_changed.then(|| [bstr::join(ending, rows), ending.to_vec()].concat()))
}

fn row_of(target: &Target, path: &Name, name: &str) -> io::Result<Vec<u8>> {
    let content: std::sync::Arc<dyn Source> = target.open(
        &target
            .file(path, Case::Exact)
            .ok_or(io::ErrorKind::NotFound)?,
    )?;
    let mut hasher = Sha256::new();
    content.stream(0..content.len(), &mut |piece| {
        hasher.update(piece);
        Ok(())
    })?;
    Ok(row(name, hasher, content.len()).into_bytes())
}
