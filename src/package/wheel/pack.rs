//! Repacks a wheel. The input is a `.whl` that is mounted as a directory, with changes planned to
//! the files inside it. The output is the new zip, with a new `RECORD` (the list of file hashes).
//!
//! Unchanged members are copied without recompression, unless the output has to be reproducible.

use std::io;

use ::zip::DateTime;
use bstr::ByteSlice;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::record::{SIGNATURES, csv_field, row};
use crate::format::zip::{self, Data, Deflater, MemberReader, REGULAR_FILE, ZipMember};
use crate::model::{FileRef, Name};
use crate::vfs::{Archive, Case, Planned, Rewrite, Target};

/// January 1, 1980, the earliest time that a zip file can store.
const FIRST_ZIP_TIME: i64 = 315_532_800;

pub struct Packed {
    /// Turns the old wheel into the new one.
    pub rewrite: Rewrite,
    /// The signatures of the old `RECORD`, which are left out.
    pub dropped: Vec<Name>,
}

/// A member of the new wheel.
struct Member {
    zip: ZipMember,
    /// The planned file with its content. `None` if it is unchanged.
    planned: Option<FileRef>,
}

/// Packs the mounted `wheel`, with all planned changes, into one file again.
///
/// With an `epoch` (`SOURCE_DATE_EPOCH`, in seconds) the result depends only on the files: all
/// members get that time, and are sorted and recompressed. Without one, changed members get the
/// time of the old `RECORD`. `progress` is called with the number of members just finished.
pub fn pack(
    target: &Target,
    wheel: &FileRef,
    epoch: Option<i64>,
    progress: &(dyn Fn(usize) + Sync),
) -> io::Result<Packed> {
    let archive = target.mounted(&wheel.path).ok_or(io::ErrorKind::NotFound)?;
    let is_reproducible = epoch.is_some();
    let old = zip::members(&archive.source)?.into_iter();
    let mut members = Vec::from_iter(old.map(|zip| Member { zip, planned: None }));
    add_planned_files(target, wheel, &archive, &mut members)?;
    if !is_reproducible && members.iter().all(|member| member.planned.is_none()) {
        return Ok(Packed {
            rewrite: Rewrite::unchanged(archive.source.len()),
            dropped: Vec::new(),
        });
    }

    let record = members.iter().position(|it| is_metadata(it, &["RECORD"]));
    let record = record.ok_or_else(|| io::Error::other("it has no .dist-info/RECORD"))?;
    let mut record = members.remove(record).zip;
    record.time = epoch.and_then(zip_time).unwrap_or(record.time);
    let signatures = members.extract_if(.., |member| is_metadata(member, &SIGNATURES));
    let dropped = signatures.map(|member| member.zip.name).collect();

    let metadata = record.name.parent();
    move_data_to_root(target, wheel, &metadata, &mut members);
    if is_reproducible {
        members.sort_by(|a, b| a.zip.name.cmp(&b.zip.name));
    }
    // The metadata goes last, as the format recommends.
    members.sort_by_key(|member| member.zip.name.is_under(&metadata));

    let rows: String = members
        .par_iter_mut()
        // Members differ greatly in size, so keep each thread's batch small.
        .with_max_len(64)
        .map_init(
            || MemberReader::new(&archive.source),
            |reader, member| {
                let is_rewritten = is_reproducible || member.planned.is_some();
                if is_rewritten {
                    member.zip.time = record.time;
                }
                let row = hash_and_compress(target, reader, member, is_rewritten);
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

    let members = members.into_iter().map(|member| member.zip).chain([record]);
    let rewrite = zip::lay_out(&Vec::from_iter(members));
    Ok(Packed { rewrite, dropped })
}

/// Marks the old `members` that the plan changes, and appends the files that it adds.
fn add_planned_files(
    target: &Target,
    wheel: &FileRef,
    archive: &Archive,
    members: &mut Vec<Member>,
) -> io::Result<()> {
    for (path, change) in target.planned() {
        if !matches!(change, Planned::File { .. }) {
            continue;
        }
        let file = target.file(path, Case::Exact);
        let planned = Some(file.ok_or(io::ErrorKind::NotFound)?);
        // This starts with a slash.
        let inside = &path[wheel.path.len()..];
        if let Some(index) = archive.index_of(inside) {
            members[index].planned = planned;
            continue;
        }
        let zip = ZipMember {
            name: Name::new(&inside[1..]),
            time: DateTime::default(),
            mode: None,
            data: Data::default(),
        };
        members.push(Member { zip, planned });
    }
    Ok(())
}

/// A wheel's root is installed in either `platlib` or `purelib`, and on some systems those are
/// different directories. A binary under `.data` for the other directory would then not find the
/// bundled libraries. If such a binary was changed, this moves all the files for that directory to
/// the root.
fn move_data_to_root(target: &Target, wheel: &FileRef, metadata: &Name, members: &mut Vec<Member>) {
    let (_, text) = super::read_wheel_file(target, &wheel.path).unwrap_or_default();
    let text = text.to_ascii_lowercase();
    let is_pure = text.contains_str("root-is-purelib: true");
    let other = if is_pure { b"platlib" } else { b"purelib" };
    let stem = metadata.strip_suffix(b".dist-info").unwrap_or(metadata);
    let other_dir = [stem, b".data/", other, b"/"].concat();
    let is_in_other_dir = |member: &Member| member.zip.name.starts_with(&other_dir);
    let mut changed = members.iter().filter(|member| member.planned.is_some());
    if changed.any(is_in_other_dir) {
        members.retain(|member| !(member.zip.is_dir() && is_in_other_dir(member)));
        for member in members.iter_mut().filter(|member| is_in_other_dir(member)) {
            member.zip.name = Name::new(&member.zip.name[other_dir.len()..]);
        }
    }
}

/// Returns a member's line in `RECORD`. Compresses it if it `is_rewritten` or was not compressed.
fn hash_and_compress(
    target: &Target,
    old_wheel: &mut MemberReader,
    Member { zip, planned }: &mut Member,
    is_rewritten: bool,
) -> io::Result<String> {
    if zip.is_dir() {
        zip.data = Data::default();
        return Ok(String::new());
    }
    let size = planned.as_ref().map_or(zip.data.size, |file| file.id.len);
    let hold = |bytes: &[u8]| target.hold(bytes);
    let must_compress = is_rewritten || !zip.data.is_deflated;
    let mut deflater = must_compress.then(|| Deflater::new(size, &hold));
    // Always compute the hash, since the old `RECORD` may be wrong.
    let mut hasher = Sha256::new();
    let consume = &mut |bytes: &[u8]| {
        hasher.update(bytes);
        deflater.as_mut().map_or(Ok(()), |it| it.write(bytes))
    };
    match planned {
        Some(file) => {
            target.open(file)?.stream(0..size, consume)?;
            zip.mode = Some(REGULAR_FILE | file.mode & 0o777);
        }
        None => old_wheel.read(zip, consume)?,
    }
    if let Some(deflater) = deflater {
        zip.data = deflater.finish()?;
    }
    Ok(row(&zip.name.to_text(), hasher, zip.data.size) + "\n")
}

/// Whether a member is `NAME.dist-info/FILE`, for one of `files`.
fn is_metadata(member: &Member, files: &[&str]) -> bool {
    let (dir, file) = member.zip.name.split_once_str("/").unwrap_or_default();
    super::is_metadata_dir(dir) && files.iter().any(|name| name.as_bytes() == file)
}

fn zip_time(epoch: i64) -> Option<DateTime> {
    let moment = time::OffsetDateTime::from_unix_timestamp(epoch.max(FIRST_ZIP_TIME)).ok()?;
    DateTime::try_from(time::PrimitiveDateTime::new(moment.date(), moment.time())).ok()
}
