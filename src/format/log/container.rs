//! The forms in which a log is saved: compressed, in a zip, in UTF-16. Any other that is no text is refused by name.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::format;
use crate::model::{ArchiveKind, FileType, Unreadable};
use crate::vfs::{decompressed, identify_archive};

/// A zip lists its members at its end, so it is held in memory.
const MAX_ZIP_SIZE: u64 = 512 << 20;
const MAX_INFLATED_SIZE: u64 = 2 << 30;
const MAX_NESTING: usize = 3;

const PICTURES: [&[u8]; 4] = [b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF-"];

/// What is told of each text: its first bytes, and all of it in UTF-8.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &mut dyn Read) -> io::Result<()>;

pub fn for_each_text(input: &mut dyn Read, visit: Visit) -> Result<(), Unreadable> {
    open(input, 0, &mut { MAX_INFLATED_SIZE }, visit)
}

fn open(
    input: &mut dyn Read,
    nesting: usize,
    allowance: &mut u64,
    visit: Visit,
) -> Result<(), Unreadable> {
    let mut start = Vec::new();
    input.take(512).read_to_end(&mut start)?;
    let mut whole = start.as_slice().chain(input);
    match identify_archive(b"", &start) {
        Some(_) if nesting == MAX_NESTING => Err(Unreadable::TooLarge(format!(
            "it has archives nested more than {MAX_NESTING} deep"
        ))),
        Some(
            kind @ (ArchiveKind::Gzip | ArchiveKind::Xz | ArchiveKind::Bzip2 | ArchiveKind::Zstd),
        ) => {
            let text = decompressed(kind, io::BufReader::new(whole));
            inflate(
                &mut text.map_err(|_| Unreadable::Archive(kind))?,
                nesting,
                allowance,
                visit,
            )
        }
        Some(ArchiveKind::Zip) => {
            let mut bytes = Vec::new();
            if whole.take(MAX_ZIP_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_ZIP_SIZE {
                return Err(Unreadable::TooLarge(
                    "a zip of logs is limited to 512 MiB".into(),
                ));
            }
            let damaged = |error: zip::result::ZipError| Unreadable::Damaged(error.to_string());
            let mut zip = zip::ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
            for index in 0..zip.len() {
                match inflate(
                    &mut zip.by_index(index).map_err(damaged)?,
                    nesting,
                    allowance,
                    visit,
                ) {
                    // The artifacts of a run may lie beside its logs.
                    Err(Unreadable::Other(_) | Unreadable::Archive(_)) => {}
                    read => read?,
                }
            }
            Ok(())
        }
        // A tar file holds its members as they are.
        None | Some(ArchiveKind::Tar) => {
            if let Some(what) = other_than_text(&start) {
                return Err(Unreadable::Other(what));
            }
            Ok(visit(
                &start,
                &mut DecodeReaderBytesBuilder::new()
                    .utf8_passthru(true)
                    .build(&mut whole),
            )?)
        }
        Some(kind) => Err(Unreadable::Archive(kind)),
    }
}

fn inflate(
    input: &mut dyn Read,
    nesting: usize,
    allowance: &mut u64,
    visit: Visit,
) -> Result<(), Unreadable> {
    let given = *allowance;
    let mut limited = input.take(given);
    let outcome = open(&mut limited, nesting + 1, allowance, visit);
    *allowance = allowance.saturating_sub(given - limited.limit());
    if *allowance == 0 {
        return Err(Unreadable::TooLarge(
            "a compressed log is limited to 2 GiB".into(),
        ));
    }
    outcome
}

fn other_than_text(start: &[u8]) -> Option<FileType> {
    let is_every_other_zero = |first| {
        start.len() > 8
            && start
                .iter()
                .skip(first)
                .step_by(2)
                .take(32)
                .all(|byte| *byte == 0)
    };
    match format::sniff(start) {
        Some(crate::model::Format::Elf) => Some(FileType::ElfForLinux),
        Some(crate::model::Format::MachO) => Some(FileType::MachOForMac),
        None if PICTURES.iter().any(|magic| start.starts_with(magic)) => Some(FileType::Picture),
        None => {
            (is_every_other_zero(0) != is_every_other_zero(1)).then_some(FileType::UnmarkedUtf16)
        }
    }
}
