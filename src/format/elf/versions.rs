//! `DT_VERNEED` and `DT_VERDEF`: linked lists, which the loader follows to their ends whatever the counts say.

use goblin::elf::dynamic::{DT_VERDEF, DT_VERNEED};
use goblin::elf::symver::{VER_FLG_BASE, VER_FLG_WEAK, VERSYM_VERSION};
use scroll::Pread;

use super::headers::{Dynamic, Headers, Window, damaged};
use crate::model::Unreadable;
use crate::model::elf::{SymbolVersion, VersionNeed};
use crate::vfs::Source;

/// A version's index has 15 bits.
const MAX_VERSIONS: usize = 1 << 15;

pub struct NeedRecord {
    pub need: VersionNeed,
    /// Where `vn_file` is in the file, and the offset into the string table that it holds.
    pub file_field: u64,
    pub file_offset: u64,
}

pub fn needs(
    source: &dyn Source,
    headers: &Headers,
    dynamic: &Dynamic,
    strings: &mut Window,
) -> Result<Vec<NeedRecord>, Unreadable> {
    let Some(address) = dynamic.get(DT_VERNEED) else {
        return Ok(Vec::new());
    };
    let (range, order) = (
        headers.mapped(address, "the version needs")?,
        headers.ctx.le,
    );
    let mut table = Window::new(source, range.clone(), "the version needs");
    let (mut needs, mut count, mut next_need) = (Vec::new(), 0, Some(0));
    while let Some(need_at) = next_need {
        let record = table.at(need_at, 16)?;
        if record.pread_with::<u16>(0, order)? != 1 {
            return Err(damaged("unsupported version of Verneed record"));
        }
        let word = |at| record.pread_with::<u32>(at, order).map(u64::from);
        let file_offset = word(4)?;
        let mut need = VersionNeed {
            file: strings.name(file_offset)?,
            versions: Vec::new(),
        };
        let mut next_version = Some(need_at + word(8)?);
        next_need = step(need_at, word(12)?);
        while let Some(version_at) = next_version {
            let record = table.at(version_at, 16)?;
            let word = |at| record.pread_with::<u32>(at, order).map(u64::from);
            let (flags, index) = (
                record.pread_with::<u16>(4, order)?,
                record.pread_with(6, order)?,
            );
            need.versions.push(version(
                strings,
                word(8)?,
                index,
                flags & VER_FLG_WEAK,
                &mut count,
            )?);
            next_version = step(version_at, word(12)?);
        }
        needs.push(NeedRecord {
            need,
            file_field: range.start + need_at + 4,
            file_offset,
        });
    }
    Ok(needs)
}

pub fn definitions(
    source: &dyn Source,
    headers: &Headers,
    dynamic: &Dynamic,
    strings: &mut Window,
) -> Result<Vec<SymbolVersion>, Unreadable> {
    let Some(address) = dynamic.get(DT_VERDEF) else {
        return Ok(Vec::new());
    };
    let what = "the version definitions";
    let (mut table, order) = (
        Window::new(source, headers.mapped(address, what)?, what),
        headers.ctx.le,
    );
    let (mut definitions, mut count, mut next) = (Vec::new(), 0, Some(0));
    while let Some(at) = next {
        let record = table.at(at, 20)?;
        let word = |at| record.pread_with::<u32>(at, order).map(u64::from);
        let (flags, index, names_at) = (
            record.pread_with(2, order)?,
            record.pread_with(4, order)?,
            at + word(12)?,
        );
        next = step(at, word(16)?);
        let name = table.at(names_at, 4)?.pread_with::<u32>(0, order)?;
        definitions.push(version(strings, name.into(), index, flags, &mut count)?);
    }
    Ok(definitions)
}

fn step(at: u64, distance: u64) -> Option<u64> {
    (distance != 0).then_some(at + distance)
}

fn version(
    strings: &mut Window,
    name: u64,
    index: u16,
    flags: u16,
    count: &mut usize,
) -> Result<SymbolVersion, Unreadable> {
    *count += 1;
    if *count > MAX_VERSIONS {
        return Err(damaged("it lists more versions than ELF can number"));
    }
    let (weak, base) = (flags & VER_FLG_WEAK != 0, flags & VER_FLG_BASE != 0);
    Ok(SymbolVersion {
        name: strings.name(name)?,
        index: index & VERSYM_VERSION,
        weak,
        base,
    })
}
