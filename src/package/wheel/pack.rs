//! Packing a wheel again. Untouched members are kept as they are, without being compressed anew.

use std::io;

use rayon::prelude::*;
use sha2::{Digest, Sha256};
use zip::DateTime;

use super::record::{SIGNATURES, csv_field, row};
use crate::format::zip::{Data, Member, MemberReader, REGULAR_FILE, deflate, lay_out, members};
use crate::model::{FileRef, Name};
use crate::target::{Case, Planned, Rewrite, Target};

/// 1980, when a zip's clock starts.
const FIRST_ZIP_TIME: i64 = 315_532_800;

pub struct Packed {
    /// Leads from the old wheel to the new one.
    pub rewrite: Rewrite,
    /// The entries that are left out.
    pub dropped: Vec<Name>,
}

/// A member of the new wheel, and the planned file that is to be its content, if that changes.
type Entry = (Member, Option<FileRef>);

/// The mounted `wheel` with all that is planned inside it, as one file again.
///
/// `epoch` is the time, in seconds, to give what changes. Without it that is the time of the old `RECORD`, so the
/// result is always the same.
pub fn pack(
    target: &Target,
    wheel: &FileRef,
    epoch: Option<i64>,
    progress: &(dyn Fn(usize) + Sync),
) -> io::Result<Packed> {
    let (_, source) = target.mounted(&wheel.path).ok_or(io::ErrorKind::NotFound)?;
    let mut entries = entries(target, wheel)?;
    if entries.iter().all(|(_, planned)| planned.is_none()) {
        return Ok(Packed {
            rewrite: Rewrite::unchanged(source.len()),
            dropped: Vec::new(),
        });
    }
    let is_record = |(member, _): &mut Entry| metadata_leaf(&member.name) == Some(b"RECORD");
    let (mut record, _) = (entries.extract_if(.., is_record).next())
        .ok_or_else(|| io::Error::other("it has no .dist-info/RECORD"))?;
    let signs_record = |(member, _): &mut Entry| {
        SIGNATURES
            .iter()
            .any(|name| metadata_leaf(&member.name) == Some(name.as_bytes()))
    };
    let dropped = entries
        .extract_if(.., signs_record)
        .map(|(member, _)| member.name)
        .collect();
    // The metadata goes last, as the format recommends.
    let metadata = record.name.parent();
    entries.sort_by_key(|(member, _)| member.name.is_under(&metadata));

    record.time = epoch.and_then(zip_time).unwrap_or(record.time);
    let finish = |reader: &mut MemberReader, entry: &mut Entry| {
        let row = finish_entry(target, reader, entry, record.time);
        progress(1);
        row
    };
    let rows: String = entries
        .par_iter_mut()
        .with_max_len(64)
        .map_init(|| MemberReader::new(&source), finish)
        .collect::<io::Result<_>>()?;
    let text = format!("{rows}{},,\n", csv_field(&record.name.to_text()));
    record.data = deflate(&text.into_bytes(), &mut |_| {}, &|bytes| target.hold(bytes))?;
    let members: Vec<Member> = entries
        .into_iter()
        .map(|(member, _)| member)
        .chain([record])
        .collect();
    Ok(Packed {
        rewrite: lay_out(&members),
        dropped,
    })
}

/// The old members in their order, and then the new ones.
fn entries(target: &Target, wheel: &FileRef) -> io::Result<Vec<Entry>> {
    let (archive, source) = target.mounted(&wheel.path).ok_or(io::ErrorKind::NotFound)?;
    let mut entries: Vec<Entry> = members(&source)?
        .into_iter()
        .map(|member| (member, None))
        .collect();
    for (path, _) in target
        .planned()
        .filter(|(_, planned)| matches!(planned, Planned::File { .. }))
    {
        let file = target
            .file(path, Case::Exact)
            .ok_or(io::ErrorKind::NotFound)?;
        let inside = &path[wheel.path.len()..];
        match archive.index_of(inside) {
            Some(index) => entries[index].1 = Some(file),
            None => {
                let member = Member {
                    name: Name::new(&inside[1..]),
                    time: DateTime::default(),
                    mode: None,
                    data: Data::default(),
                };
                entries.push((member, Some(file)));
            }
        }
    }
    Ok(entries)
}

/// Gives a member its new content, if it has any, and returns its line in `RECORD`.
fn finish_entry(
    target: &Target,
    old: &mut MemberReader,
    (member, planned): &mut Entry,
    time: DateTime,
) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let hash = &mut |bytes: &[u8]| hasher.update(bytes);
    match planned {
        _ if member.is_folder() => return Ok(String::new()),
        Some(file) => {
            member.data = deflate(&*target.open(file)?, hash, &|bytes| target.hold(bytes))?;
            (member.time, member.mode) = (time, Some(REGULAR_FILE | file.mode & 0o777));
        }
        // The hash is taken afresh, since the old `RECORD` may be wrong.
        None => old.read(member, hash)?,
    }
    Ok(row(&member.name.to_text(), hasher, member.data.size) + "\n")
}

/// What follows `NAME.dist-info/` in a member's name.
fn metadata_leaf(name: &Name) -> Option<&[u8]> {
    let slash = name.iter().position(|&byte| byte == b'/')?;
    super::is_metadata_folder(&name[..slash]).then(|| &name[slash + 1..])
}

fn zip_time(epoch: i64) -> Option<DateTime> {
    let moment = time::OffsetDateTime::from_unix_timestamp(epoch.max(FIRST_ZIP_TIME)).ok()?;
    time::PrimitiveDateTime::new(moment.date(), moment.time())
        .try_into()
        .ok()
}
