//! Packing a wheel again. Untouched members are kept as they are compressed, unless the result has to be reproducible.

use std::io;

use bstr::ByteSlice;
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use zip::DateTime;

use super::record::{SIGNATURES, csv_field, row};
use crate::format::zip::{Data, Deflater, Member, MemberReader, REGULAR_FILE, lay_out, members};
use crate::model::{FileRef, Name};
use crate::vfs::{Case, Planned, Rewrite, Target};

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
/// With an `epoch`, in seconds, the result depends only on the files: every member gets that time, and they are sorted and
/// compressed anew. Without it, what changes gets the time of the old `RECORD`.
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
    let metadata = record.name.parent();
    gather_in_root(target, wheel, &metadata, &mut entries);
    if epoch.is_some() {
        entries.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
    }
    // The metadata goes last, as the format recommends.
    entries.sort_by_key(|(member, _)| member.name.is_under(&metadata));

    record.time = epoch.and_then(zip_time).unwrap_or(record.time);
    let finish = |reader: &mut MemberReader, entry: &mut Entry| {
        if epoch.is_some() || entry.1.is_some() {
            entry.0.time = record.time;
        }
        let row = finish_entry(target, reader, entry, epoch.is_some());
        progress(1);
        row
    };
    let rows: String = entries
        .par_iter_mut()
        .with_max_len(64)
        .map_init(|| MemberReader::new(&source), finish)
        .collect::<io::Result<_>>()?;
    let text = format!("{rows}{},,\n", csv_field(&record.name.to_text()));
    let hold = |bytes: &[u8]| target.hold(bytes);
    let mut deflater = Deflater::new(text.len() as u64, &hold);
    deflater.write(text.as_bytes())?;
    record.data = deflater.finish()?;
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

/// The root of a wheel is installed in `platlib` or `purelib`, and some systems keep those apart. A changed binary in the
/// `.data` directory for the other one would not find the copies, so that directory's files join the root.
fn gather_in_root(target: &Target, wheel: &FileRef, metadata: &Name, entries: &mut Vec<Entry>) {
    let description = super::description(target, &wheel.path)
        .unwrap_or_default()
        .1;
    let is_pure = description
        .to_ascii_lowercase()
        .contains_str("root-is-purelib: true");
    let other: &[u8] = if is_pure {
        b".data/platlib/"
    } else {
        b".data/purelib/"
    };
    let apart = [
        metadata.strip_suffix(b".dist-info").unwrap_or(metadata),
        other,
    ]
    .concat();
    if entries
        .iter()
        .any(|(member, planned)| planned.is_some() && member.name.starts_with(&apart))
    {
        entries.retain(|(member, _)| !(member.is_dir() && member.name.starts_with(&apart)));
        for (member, _) in entries {
            if let Some(rest) = member.name.strip_prefix(&apart[..]) {
                member.name = Name::new(rest);
            }
        }
    }
}

/// Gives a member its new content, if it has any, and returns its line in `RECORD`.
fn finish_entry(
    target: &Target,
    old: &mut MemberReader,
    (member, planned): &mut Entry,
    compresses_all: bool,
) -> io::Result<String> {
    if member.is_dir() {
        member.data = Data::default();
        return Ok(String::new());
    }
    let is_compressed = compresses_all || planned.is_some() || !member.data.is_deflated;
    let hold = |bytes: &[u8]| target.hold(bytes);
    let size = planned
        .as_ref()
        .map_or(member.data.size, |file| file.id.len);
    let mut deflater = is_compressed.then(|| Deflater::new(size, &hold));
    // The hash is taken afresh, since the old `RECORD` may be wrong.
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
