//! Packing a wheel again. Untouched members are copied as they are, without being compressed anew.

use std::io::{self, BufReader, Cursor, Read, Seek, Write};
use std::ops::Range;

use foldhash::HashMap;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

use super::record::{SIGNATURES, csv_field, row};
use crate::model::{FileRef, Name};
use crate::target::{Case, Piece, Planned, Reader, Rewrite, Source, Target};

/// 1980, when a zip's clock starts.
const FIRST_ZIP_TIME: i64 = 315_532_800;

pub struct Packed {
    /// Leads from the old wheel to the new one.
    pub rewrite: Rewrite,
    /// The entries that are left out.
    pub dropped: Vec<Name>,
}

/// The mounted `wheel` with all that is planned inside it, as one file again.
///
/// `epoch` is the time, in seconds, to give what changes. Without it that is the time of the old `RECORD`, so the
/// result is always the same.
pub fn pack(target: &Target, wheel: &FileRef, epoch: Option<i64>) -> io::Result<Packed> {
    let (archive, source) = target.mounted(&wheel.path).ok_or(io::ErrorKind::NotFound)?;
    let (mut edited, mut added) = (HashMap::default(), Vec::new());
    for (path, _) in target
        .planned()
        .filter(|(_, planned)| matches!(planned, Planned::File { .. }))
    {
        let file = target
            .file(path, Case::Exact)
            .ok_or(io::ErrorKind::NotFound)?;
        let member = Name::new(&path[wheel.path.len()..]);
        match archive.index_of(&member) {
            Some(index) => drop(edited.insert(index, target.open(&file)?)),
            None => added.push((member, (target.open(&file)?, file.mode))),
        }
    }
    if edited.is_empty() && added.is_empty() {
        return Ok(Packed {
            rewrite: Rewrite::unchanged(source.len()),
            dropped: Vec::new(),
        });
    }
    let mut old = ZipArchive::new(BufReader::new(Reader::new(source.clone(), 0)))?;
    let mut dropped = Vec::new();
    for index in 0..old.len() {
        dropped.push(Name::new(old.by_index_raw(index)?.name_raw()));
    }
    dropped.retain(|name| signs_record(&name.to_text()));
    let bytes = repack(&mut old, &edited, &added, epoch)?;
    Ok(Packed {
        rewrite: against_old(&mut old, &*source, bytes)?,
        dropped,
    })
}

type Content = std::sync::Arc<dyn Source>;

fn repack(
    old: &mut ZipArchive<impl Read + Seek>,
    edited: &HashMap<usize, Content>,
    added: &[(Name, (Content, u32))],
    epoch: Option<i64>,
) -> io::Result<Vec<u8>> {
    let names: Vec<String> = (0..old.len())
        .map(|index| Ok(Name::new(old.by_index_raw(index)?.name_raw()).to_text()))
        .collect::<io::Result<_>>()?;
    let is_record =
        |name: &String| name.ends_with(".dist-info/RECORD") && name.matches('/').count() == 1;
    let record_index = names
        .iter()
        .position(is_record)
        .ok_or_else(|| io::Error::other("it has no .dist-info/RECORD"))?;
    let record_name = &names[record_index];
    let (old_time, record_mode) = old
        .by_index_raw(record_index)
        .map(|record| (record.last_modified(), record.unix_mode()))?;
    let time = epoch.and_then(zip_time).or(old_time).unwrap_or_default();
    let mut packer = Packer {
        zip: ZipWriter::new(Cursor::new(Vec::new())),
        record: String::new(),
        time,
    };
    // The metadata goes last, as the format recommends.
    let metadata = record_name.trim_end_matches("RECORD");
    let (last, first): (Vec<usize>, Vec<usize>) =
        (0..old.len()).partition(|&index| names[index].starts_with(metadata));
    for (indices, added) in [(first, added), (last, &[])] {
        for index in indices
            .into_iter()
            .filter(|&index| names[index] != *record_name && !signs_record(&names[index]))
        {
            match edited.get(&index) {
                Some(content) => packer.add(
                    &names[index],
                    &**content,
                    old.by_index_raw(index)?.unix_mode().unwrap_or(0o755),
                )?,
                None => packer.copy(old, index, &names[index])?,
            }
        }
        added.iter().try_for_each(|(path, (content, mode))| {
            packer.add(&path.to_text()[1..], &**content, *mode)
        })?;
    }
    let record = format!("{}{},,\n", packer.record, csv_field(record_name));
    packer.add(
        record_name,
        &record.into_bytes(),
        record_mode.unwrap_or(0o644),
    )?;
    Ok(packer.zip.finish()?.into_inner())
}

fn signs_record(name: &str) -> bool {
    name.split_once('/').is_some_and(|(folder, leaf)| {
        super::is_metadata_folder(folder.as_bytes()) && SIGNATURES.contains(&leaf)
    })
}

fn zip_time(epoch: i64) -> Option<DateTime> {
    let moment = time::OffsetDateTime::from_unix_timestamp(epoch.max(FIRST_ZIP_TIME)).ok()?;
    time::PrimitiveDateTime::new(moment.date(), moment.time())
        .try_into()
        .ok()
}

struct Packer {
    zip: ZipWriter<Cursor<Vec<u8>>>,
    record: String,
    time: DateTime,
}

impl Packer {
    fn list(&mut self, name: &str, hasher: Sha256, size: u64) {
        self.record += &(row(name, hasher, size) + "\n");
    }

    fn add(&mut self, name: &str, content: &dyn Source, mode: u32) -> io::Result<()> {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .last_modified_time(self.time);
        self.zip.start_file(
            name,
            options
                .unix_permissions(mode & 0o777)
                .large_file(content.len() >= u32::MAX.into()),
        )?;
        let mut hasher = Sha256::new();
        content.stream(0..content.len(), &mut |piece| {
            hasher.update(piece);
            self.zip.write_all(piece)
        })?;
        self.list(name, hasher, content.len());
        Ok(())
    }

    /// The hash is taken afresh, since the old `RECORD` may be wrong. Reading also checks the member's CRC.
    fn copy(
        &mut self,
        old: &mut ZipArchive<impl Read + Seek>,
        index: usize,
        name: &str,
    ) -> io::Result<()> {
        if !name.ends_with('/') {
            let member = old.by_index(index)?;
            let size = member.size();
            let (mut reader, mut hasher, mut buffer) =
                (member.take(size + 1), Sha256::new(), vec![0; 1 << 16]);
            while let count @ 1.. = reader.read(&mut buffer).map_err(|error| {
                io::Error::other(format!(
                    "its entry {} is damaged: {error}",
                    Name::from(name)
                ))
            })? {
                hasher.update(&buffer[..count]);
            }
            if reader.limit() != 1 {
                return Err(io::Error::other(format!(
                    "its entry {} has not the size that it states",
                    Name::from(name)
                )));
            }
            self.list(name, hasher, size);
        }
        Ok(self.zip.raw_copy_file(old.by_index_raw(index)?)?)
    }
}

/// The new wheel as pieces of the old one wherever it can be, which keeps the undo journal small.
fn against_old(
    old: &mut ZipArchive<impl Read + Seek>,
    source: &dyn Source,
    bytes: Vec<u8>,
) -> io::Result<Rewrite> {
    fn extents(zip: &mut ZipArchive<impl Read + Seek>) -> io::Result<Vec<(Name, Range<u64>)>> {
        let count = zip.len();
        let extent = |index| {
            let member = zip.by_index_raw(index)?;
            let start = member.data_start().unwrap_or(0);
            Ok((
                Name::new(member.name_raw()),
                start..start + member.compressed_size(),
            ))
        };
        (0..count).map(extent).collect()
    }
    let before: HashMap<Name, Range<u64>> = extents(old)?.into_iter().collect();
    let part = |range: Range<u64>| &bytes[range.start as usize..range.end as usize];
    let mut rewrite = Rewrite::default();
    for (name, extent) in extents(&mut ZipArchive::new(Cursor::new(&bytes))?)? {
        if let Some(kept) = before
            .get(&name)
            .filter(|kept| kept.end - kept.start == extent.end - extent.start)
            && source.read(kept.clone())? == part(extent.clone())
        {
            rewrite.push(Piece::New(part(rewrite.len()..extent.start).into()));
            rewrite.push(Piece::Keep(kept.clone()));
        }
    }
    rewrite.push(Piece::New(bytes[rewrite.len() as usize..].into()));
    Ok(rewrite)
}
