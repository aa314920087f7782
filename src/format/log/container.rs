//! Gets the text out of a saved log, which may be compressed, in a zip archive, or in UTF-16. Input
//! that is not text is rejected with an error that says what it is.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::format::{damaged, sniff, too_large};
use crate::model::{ArchiveKind, FileType, Format, Unreadable};
use crate::vfs::{decompressed, identify_archive};

/// A zip archive lists its members at its end, so it has to be held in memory.
const MAX_ZIP_SIZE: u64 = 512 << 20;
const MAX_INFLATED_SIZE: u64 = 2 << 30;
const MAX_NESTING: usize = 3;
/// Enough to identify any archive: tar has its magic number at offset 257.
const HEAD_SIZE: u64 = 512;

/// The magic numbers of PNG, JPEG, GIF and PDF, in case a screenshot is given as a log.
const PICTURES: [&[u8]; 4] = [b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF-"];

/// The callback for each text. It receives the first raw bytes, and a reader of the text in UTF-8.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &mut dyn Read) -> io::Result<()>;

/// Calls `visit` for the text in `input`, or for each text if it is a zip archive.
pub fn for_each_text(input: &mut dyn Read, visit: Visit) -> Result<(), Unreadable> {
    let mut budget = MAX_INFLATED_SIZE;
    open(input, 0, &mut budget, visit)
}

/// Calls `visit` for each text in `input`. `nesting` counts the archives around it, and `budget`
/// is how many more bytes may be decompressed.
fn open(
    input: &mut dyn Read,
    nesting: usize,
    budget: &mut u64,
    visit: Visit,
) -> Result<(), Unreadable> {
    let mut start = Vec::new();
    input.take(HEAD_SIZE).read_to_end(&mut start)?;
    let mut whole = start.as_slice().chain(input);
    match identify_archive(b"", &start) {
        Some(_) if nesting == MAX_NESTING => Err(too_large(format!(
            "it has archives nested more than {MAX_NESTING} deep"
        ))),
        Some(
            kind @ (ArchiveKind::Gzip | ArchiveKind::Xz | ArchiveKind::Bzip2 | ArchiveKind::Zstd),
        ) => {
            let mut text = decompressed(kind, io::BufReader::new(whole))
                .map_err(|_| Unreadable::Archive(kind))?;
            inflate(&mut text, nesting, budget, visit)
        }
        Some(ArchiveKind::Zip) => open_zip(&mut whole, nesting, budget, visit),
        // A tar file stores its members unchanged, so it is read as text.
        None | Some(ArchiveKind::Tar) => {
            if let Some(what) = other_than_text(&start) {
                return Err(Unreadable::Other(what));
            }
            let mut text = DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .build(&mut whole);
            Ok(visit(&start, &mut text)?)
        }
        Some(kind) => Err(Unreadable::Archive(kind)),
    }
}

fn open_zip(
    input: &mut dyn Read,
    nesting: usize,
    budget: &mut u64,
    visit: Visit,
) -> Result<(), Unreadable> {
    let mut bytes = Vec::new();
    if input.take(MAX_ZIP_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_ZIP_SIZE {
        return Err(too_large("a zip of logs is limited to 512 MiB"));
    }
    let invalid = |error: zip::result::ZipError| damaged(error.to_string());
    let mut zip = zip::ZipArchive::new(Cursor::new(bytes)).map_err(invalid)?;
    for index in 0..zip.len() {
        let mut member = zip.by_index(index).map_err(invalid)?;
        match inflate(&mut member, nesting, budget, visit) {
            // Skip build artifacts that are stored beside the logs.
            Err(Unreadable::Other(_) | Unreadable::Archive(_)) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Calls [`open`] on decompressed data, and counts its size against `budget`.
fn inflate(
    input: &mut dyn Read,
    nesting: usize,
    budget: &mut u64,
    visit: Visit,
) -> Result<(), Unreadable> {
    let given = *budget;
    let mut limited = input.take(given);
    let outcome = open(&mut limited, nesting + 1, budget, visit);
    // Archives inside this one have already taken their share of `budget`.
    *budget = budget.saturating_sub(given - limited.limit());
    if *budget == 0 {
        return Err(too_large("a compressed log is limited to 2 GiB"));
    }
    outcome
}

/// Returns the type of a file that starts with `start`, if it cannot be read as text.
fn other_than_text(start: &[u8]) -> Option<FileType> {
    match sniff(start) {
        Some(Format::Elf) => Some(FileType::ElfForLinux),
        Some(Format::MachO) => Some(FileType::MachOForMac),
        None if PICTURES.iter().any(|magic| start.starts_with(magic)) => Some(FileType::Picture),
        None if is_utf16_without_bom(start) => Some(FileType::UnmarkedUtf16),
        None => None,
    }
}

/// In UTF-16 text that is mostly ASCII, either the even or the odd bytes are zero. Only the first
/// 32 characters are examined, and a file of a few bytes is too short to tell.
fn is_utf16_without_bom(start: &[u8]) -> bool {
    let is_zero = |byte: &u8| *byte == 0;
    let are_zero = |first: usize| start[first..].iter().step_by(2).take(32).all(is_zero);
    start.len() > 8 && are_zero(0) != are_zero(1)
}
