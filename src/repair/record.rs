//! `RECORD`, in which a wheel lists each of its files with a hash.

use std::collections::BTreeMap;
use std::io;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::Draft;
use crate::model::Name;
use crate::target::{Case, Planned, Source, Target};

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

/// Plans a new `RECORD` for each unpacked or installed wheel whose files the plan changes.
pub fn renew_records(draft: &mut Draft) -> io::Result<()> {
    let target = &draft.machine.target;
    let mut by_top: BTreeMap<Name, Vec<Name>> = BTreeMap::new();
    for (path, planned) in target.planned() {
        let is_changed = draft
            .files
            .get(path)
            .is_some_and(|file| !file.edits.is_empty() || file.origin.path != *path);
        if matches!(planned, Planned::File { .. }) && is_changed {
            let top = path
                .ancestors()
                .find(|folder| !records_in(target, folder).is_empty());
            by_top
                .entry(top.unwrap_or_default())
                .or_default()
                .push(path.clone());
        }
    }
    by_top.remove(&Name::default());
    for (top, files) in by_top {
        let records = records_in(&draft.machine.target, &top);
        for record in &records {
            // In site-packages there are many wheels, and a new file belongs to none of them.
            if let Some(text) = renewed(
                &draft.machine.target,
                record,
                &top,
                &files,
                records.len() == 1,
            )? {
                draft.replace_content(record, text);
            }
        }
    }
    Ok(())
}

fn records_in(target: &Target, folder: &Name) -> Vec<Name> {
    let names = target
        .list(folder)
        .unwrap_or_default()
        .into_iter()
        .map(|(name, _)| name);
    let records = names
        .filter(|name| name.ends_with(b".dist-info"))
        .map(|name| folder.join(name).join("RECORD"));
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
