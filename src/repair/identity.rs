//! Compares binaries by their code, ignoring the parts that a repair edits.

use std::ops::Range;

use crate::format::{self, elf, macho};
use crate::loader::Machine;
use crate::model::{Binary, FileRef, Image, Name, Unreadable};
use crate::vfs::Source;

/// Whether two files differ at most in their names, rpaths and signatures.
pub fn is_same_code(machine: &Machine, a: &FileRef, b: &FileRef) -> bool {
    machine.target.same_content(a, b)
        || code_hash(machine, a).is_some_and(|hash| Some(hash) == code_hash(machine, b))
}

/// Like [`is_same_code`], for two paths. False unless both are binaries.
pub fn is_same_library(machine: &Machine, a: &Name, b: &Name) -> bool {
    match (machine.subject(a), machine.subject(b)) {
        (Ok(a), Ok(b)) => is_same_code(machine, &a.file, &b.file),
        _ => false,
    }
}

/// Like [`is_same_code`], for `content` that is not in a file yet.
pub fn has_code_of(machine: &Machine, file: &FileRef, content: &dyn Source) -> bool {
    let binary = format::read(content).ok();
    let hash = binary.and_then(|binary| hash_of(content, &binary));
    hash.is_some() && hash == code_hash(machine, file)
}

/// Whether every signature of a Mach-O file still matches its code.
pub fn is_undamaged(machine: &Machine, path: &Name) -> Result<bool, Unreadable> {
    let subject = machine.subject(path)?;
    let source = machine.target.open(&subject.file)?;
    for image in &subject.binary.images {
        let signature = image.signature();
        if signature.is_some_and(|signature| signature.fault.is_some())
            || macho::has_stale_blob(&*source, image)?
            || !macho::stale_pages(&*source, image)?.is_empty()
        {
            return Ok(false);
        }
    }
    Ok(true)
}

fn code_hash(machine: &Machine, file: &FileRef) -> Option<u128> {
    let source = machine.target.open(file).ok()?;
    hash_of(&*source, &*machine.binary(file).ok()?)
}

/// Hashes the code of all slices. `None` if there is none, or the file is malformed.
fn hash_of(source: &dyn Source, binary: &Binary) -> Option<u128> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let images = binary.images.iter();
    let ranges: Vec<Range<u64>> = images.flat_map(|image| code_of(source, image)).collect();
    // Sections that overlap could add up to far more than the file.
    let total = ranges.iter().fold(0, |sum: u64, range| {
        sum.saturating_add(range.end.saturating_sub(range.start))
    });
    if total == 0 || total > source.len() {
        return None;
    }
    for range in ranges {
        let visit = &mut |bytes: &[u8]| {
            hasher.update(bytes);
            Ok(())
        };
        source.stream(range, visit).ok()?;
    }
    Some(hasher.digest128())
}

/// The byte ranges of a slice that edits leave alone. In Mach-O that is everything between the
/// header padding and the signature.
fn code_of(source: &dyn Source, image: &Image) -> Vec<Range<u64>> {
    let Some(macho) = image.macho() else {
        return elf::code_and_data(source);
    };
    const MACH_HEADER_64_SIZE: u64 = 32;
    let start = MACH_HEADER_64_SIZE + u64::from(macho.commands_size) + macho.header_padding;
    let end = if macho.tables.signature.is_empty() {
        image.size
    } else {
        macho.tables.signature.start
    };
    std::iter::once(image.offset + start..image.offset + end).collect()
}
