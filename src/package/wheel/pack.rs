//! Repacks a mounted wheel with the changes planned inside it, and writes a new `RECORD`.
//!
//! Unchanged members are copied without recompression, unless the output has to be reproducible.

use std::io;

use bstr::ByteSlice;
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use zip::DateTime;

use super::record::{SIGNATURES, csv_field, row};
use crate::format::zip::{Data, Deflater, MemberReader, REGULAR_FILE, ZipMember, lay_out, members};
use crate::model::{FileRef, Name};
use crate::vfs::{Case, Planned, Rewrite, Target};

/// January 1, 1980, the earliest time that a zip file can store.
const FIRST_ZIP_TIME: i64 = 315_532_800;

pub struct Packed {
    /// Turns the old wheel into the new one.
    pub rewrite: Rewrite,
    /// The signatures of the old `RECORD`, which are left out.
    pub dropped: Vec<Name>,
}

/// A member of the new wheel and, if it is new or changed, the planned file with its content.
type NewMember = (ZipMember, Option<FileRef>);

/// Packs the mounted `wheel`, with all planned changes, into one file again.
///
/// With an `epoch` (`SOURCE_DATE_EPOCH`, in seconds) the result depends only on the files: all
/// members get that time, and are sorted and recompressed. Without one, changed members get the
/// time of the old `RECORD`.
pub fn pack(
    target: &Target,
    wheel: &FileRef,
    epoch: Option<i64>,
    progress: &(dyn Fn(usize) + Sync),
) -> io::Result<Packed> {
    let (_, source) = target.mounted(&wheel.path).ok_or(io::ErrorKind::NotFound)?;
    let mut entries = entries(target, wheel)?;
    if epoch.is_none() && entries.iter().all(|(_, planned)| planned.is_none()) {
        return Ok(Packed {
            rewrite: Rewrite::unchanged(source.len()),
            dropped: Vec::new(),
        });
    }
    let is_record = |(member, _): &mut NewMember| metadata_leaf(&member.name) == Some(b"RECORD");
    let (mut record, _) = entries
        .extract_if(.., is_record)
        .next()
        .ok_or_else(|| io::Error::other("it has no .dist-info/RECORD"))?;
    let dropped = entries
        .extract_if(.., |(member, _)| is_record_signature(&member.name))
        .map(|(member, _)| member.name)
        .collect();
    let metadata = record.name.parent();
    move_data_to_root(target, wheel, &metadata, &mut entries);
    if epoch.is_some() {
        entries.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
    }
    // The metadata goes last, as the format recommends.
    entries.sort_by_key(|(member, _)| member.name.is_under(&metadata));

    record.time = epoch.and_then(zip_time).unwrap_or(record.time);
    let rows: String = entries
        .par_iter_mut()
        // Members differ greatly in size, so keep each thread's batch small.
        .with_max_len(64)
        .map_init(
            || MemberReader::new(&source),
            |reader, entry| {
                if epoch.is_some() || entry.1.is_some() {
                    entry.0.time = record.time;
                }
                let row = finish_entry(target, reader, entry, epoch.is_some());
                progress(1);
                row
            },
        )
        .collect::<io::Result<_>>()?;
    // `RECORD` lists itself last, with no hash or size.
    let text = format!("{rows}{},,\n", csv_field(&record.name.to_text()));
    let hold = |bytes: &[u8]| target.hold(bytes);
    let mut deflater = Deflater::new(text.len() as u64, &hold);
    deflater.write(text.as_bytes())?;
    record.data = deflater.finish()?;
    let mut members = Vec::from_iter(entries.into_iter().map(|(member, _)| member));
    members.push(record);
    Ok(Packed {
        rewrite: lay_out(&members),
        dropped,
    })
}

/// The old members in their order, and then the new ones.
fn entries(target: &Target, wheel: &FileRef) -> io::Result<Vec<NewMember>> {
    let (archive, source) = target.mounted(&wheel.path).ok_or(io::ErrorKind::NotFound)?;
    let mut entries = Vec::from_iter(members(&source)?.into_iter().map(|member| (member, None)));
    for (path, planned) in target.planned() {
        if !matches!(planned, Planned::File { .. }) {
            continue;
        }
        let file = target.file(path, Case::Exact);
        let file = file.ok_or(io::ErrorKind::NotFound)?;
        let inside = &path[wheel.path.len()..];
        match archive.index_of(inside) {
            Some(index) => entries[index].1 = Some(file),
            None => {
                let member = ZipMember {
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

/// A wheel's root is installed in either `platlib` or `purelib`, and on some systems those are
/// different directories. A binary under `.data` for the other directory would then not find the
/// bundled libraries. If such a binary was changed, this moves all the files for that directory to
/// the root.
fn move_data_to_root(
    target: &Target,
    wheel: &FileRef,
    metadata: &Name,
    entries: &mut Vec<NewMember>,
) {
    let (_, text) = super::description(target, &wheel.path).unwrap_or_default();
    let text = text.to_ascii_lowercase();
    let is_pure = text.contains_str("root-is-purelib: true");
    let other = if is_pure { b"platlib" } else { b"purelib" };
    let stem = metadata.strip_suffix(b".dist-info").unwrap_or(metadata);
    let other_dir = [stem, b".data/", other, b"/"].concat();
    if entries
        .iter()
        .any(|(member, planned)| planned.is_some() && member.name.starts_with(&other_dir))
    {
        entries.retain(|(member, _)| !(member.is_dir() && member.name.starts_with(&other_dir)));
        for (member, _) in entries {
            if let Some(rest) = member.name.strip_prefix(&other_dir[..]) {
                member.name = Name::new(rest);
            }
        }
    }
}

/// Compresses a member if necessary, and returns its line in `RECORD`.
fn finish_entry(
    target: &Target,
    old: &mut MemberReader,
    (member, planned): &mut NewMember,
    recompresses_unchanged: bool,
) -> io::Result<String> {
    if member.is_dir() {
        member.data = Data::default();
        return Ok(String::new());
    }
    let must_compress = recompresses_unchanged || planned.is_some() || !member.data.is_deflated;
    let hold = |bytes: &[u8]| target.hold(bytes);
    let size = planned
        .as_ref()
        .map_or(member.data.size, |file| file.id.len);
    let mut deflater = must_compress.then(|| Deflater::new(size, &hold));
    // Always compute the hash, since the old `RECORD` may be wrong.
    let mut hasher = Sha256::new();
    let take = &mut |bytes: &[u8]| {
        hasher.update(bytes);
        deflater.as_mut().map_or(Ok(()), |one| one.write(bytes))
    };
    match planned {
        Some(file) => {
            target.open(file)?.stream(0..size, take)?;
            member.mode = Some(REGULAR_FILE | file.mode & 0o777);
        }
        None => old.read(member, take)?,
    }
    if let Some(deflater) = deflater {
        member.data = deflater.finish()?;
    }
    Ok(row(&member.name.to_text(), hasher, member.data.size) + "\n")
}

fn is_record_signature(name: &Name) -> bool {
    metadata_leaf(name).is_some_and(|leaf| {
        SIGNATURES
            .iter()
            .any(|signature| leaf == signature.as_bytes())
    })
}

/// What follows `NAME.dist-info/` in a member's name.
fn metadata_leaf(name: &Name) -> Option<&[u8]> {
    let slash = name.iter().position(|&byte| byte == b'/')?;
    super::is_metadata_dir(&name[..slash]).then(|| &name[slash + 1..])
}

fn zip_time(epoch: i64) -> Option<DateTime> {
    let moment = time::OffsetDateTime::from_unix_timestamp(epoch.max(FIRST_ZIP_TIME)).ok()?;
    time::PrimitiveDateTime::new(moment.date(), moment.time())
        .try_into()
        .ok()
}
