//! Reads the symbol version tables: required versions (`DT_VERNEED`) and defined ones
//! (`DT_VERDEF`).
//!
//! Both are linked lists. Like the loader, this module follows the links to the end, and ignores
//! `DT_VERNEEDNUM` and `DT_VERDEFNUM`.

use goblin::elf::dynamic::{DT_VERDEF, DT_VERNEED};
use goblin::elf::symver::{VER_FLG_BASE, VER_FLG_WEAK, VERSYM_VERSION};
use scroll::Pread;

use super::headers::{Dynamic, Headers, TableReader};
use crate::format::damaged;
use crate::model::Unreadable;
use crate::model::elf::{SymbolVersion, VersionNeed};
use crate::vfs::Source;

/// A version's index has 15 bits.
const MAX_VERSIONS: usize = 1 << 15;

/// One `Verneed` record: the versions required from one library.
pub struct NeedRecord {
    pub need: VersionNeed,
    /// The offset of the `vn_file` field in the ELF file.
    pub vn_file_position: u64,
    /// The offset of the library's name in the string table.
    pub vn_file_value: u64,
}

/// Reads `DT_VERNEED`: for each library, the symbol versions that this file requires from it.
pub fn needs(
    source: &dyn Source,
    headers: &Headers,
    dynamic: &Dynamic,
    strings: &mut TableReader,
) -> Result<Vec<NeedRecord>, Unreadable> {
    let Some(address) = dynamic.get(DT_VERNEED) else {
        return Ok(Vec::new());
    };
    let range = headers.mapped(address, "the symbol version requirements")?;
    let order = headers.ctx.le;
    let mut table = TableReader::new(source, range.clone(), "the symbol version requirements");
    let (mut needs, mut count, mut next_need) = (Vec::new(), 0, Some(0));
    while let Some(need_at) = next_need {
        // Verneed: vn_version at 0, vn_file at 4, vn_aux at 8, vn_next at 12.
        let record = table.at(need_at, 16)?;
        if record.pread_with::<u16>(0, order)? != 1 {
            return Err(damaged("unsupported version of Verneed record"));
        }
        let word = |at| record.pread_with::<u32>(at, order).map(u64::from);
        let vn_file_value = word(4)?;
        let mut need = VersionNeed {
            file: strings.name(vn_file_value)?,
            versions: Vec::new(),
        };
        let mut next_version = Some(need_at + word(8)?);
        next_need = next_offset(need_at, word(12)?);
        while let Some(version_at) = next_version {
            // Vernaux: vna_flags at 4, vna_other (the index) at 6, vna_name at 8, vna_next at 12.
            let record = table.at(version_at, 16)?;
            let word = |at| record.pread_with::<u32>(at, order).map(u64::from);
            let flags = record.pread_with::<u16>(4, order)? & VER_FLG_WEAK;
            let index = record.pread_with(6, order)?;
            let version = version(strings, word(8)?, index, flags, &mut count)?;
            need.versions.push(version);
            next_version = next_offset(version_at, word(12)?);
        }
        needs.push(NeedRecord {
            need,
            vn_file_position: range.start + need_at + 4,
            vn_file_value,
        });
    }
    Ok(needs)
}

/// Reads `DT_VERDEF`: the symbol versions that this file defines.
pub fn definitions(
    source: &dyn Source,
    headers: &Headers,
    dynamic: &Dynamic,
    strings: &mut TableReader,
) -> Result<Vec<SymbolVersion>, Unreadable> {
    let Some(address) = dynamic.get(DT_VERDEF) else {
        return Ok(Vec::new());
    };
    let mut table = headers.reader(source, address, "the version definitions")?;
    let order = headers.ctx.le;
    let (mut definitions, mut count, mut next) = (Vec::new(), 0, Some(0));
    while let Some(at) = next {
        // Verdef: vd_flags at 2, vd_ndx at 4, vd_aux at 12, vd_next at 16.
        let record = table.at(at, 20)?;
        let word = |at| record.pread_with::<u32>(at, order).map(u64::from);
        let flags = record.pread_with(2, order)?;
        let index = record.pread_with(4, order)?;
        let names_at = at + word(12)?;
        next = next_offset(at, word(16)?);
        let name_offset = table.at(names_at, 4)?.pread_with::<u32>(0, order)?;
        definitions.push(version(
            strings,
            name_offset.into(),
            index,
            flags,
            &mut count,
        )?);
    }
    Ok(definitions)
}

/// The offset of the next record. A distance of 0 ends the list.
fn next_offset(at: u64, distance: u64) -> Option<u64> {
    (distance != 0).then_some(at + distance)
}

/// Builds one version, and counts it against `MAX_VERSIONS`.
fn version(
    strings: &mut TableReader,
    name_offset: u64,
    index: u16,
    flags: u16,
    count: &mut usize,
) -> Result<SymbolVersion, Unreadable> {
    *count += 1;
    if *count > MAX_VERSIONS {
        return Err(damaged("it has more symbol versions than ELF allows"));
    }
    let (weak, base) = (flags & VER_FLG_WEAK != 0, flags & VER_FLG_BASE != 0);
    Ok(SymbolVersion {
        name: strings.name(name_offset)?,
        index: index & VERSYM_VERSION,
        weak,
        base,
    })
}
