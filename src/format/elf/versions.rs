//! Reads the symbol version tables: required versions (`DT_VERNEED`) and defined ones
//! (`DT_VERDEF`).
//!
//! Both are linked lists. Like the loader, this module follows the links to the end, and ignores
//! `DT_VERNEEDNUM` and `DT_VERDEFNUM`.

use goblin::elf::dynamic::{DT_VERDEF, DT_VERNEED};
use goblin::elf::symver::{VER_FLG_BASE, VER_FLG_WEAK, VERSYM_VERSION};
use object::elf::{Verdef, Vernaux, Verneed};
use object::{Endianness, U32};

use super::headers::{Dynamic, Headers};
use super::table_reader::TableReader;
use crate::format::damaged;
use crate::model::Unreadable;
use crate::model::elf::{SymbolVersion, VersionNeed};

/// A version's index has 15 bits.
const MAX_VERSIONS: usize = 1 << 15;
const VN_FILE_OFFSET: u64 = std::mem::offset_of!(Verneed<Endianness>, vn_file) as u64;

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
    headers: &Headers,
    dynamic: &Dynamic,
    strings: &mut TableReader,
) -> Result<Vec<NeedRecord>, Unreadable> {
    let Some(address) = dynamic.get(DT_VERNEED) else {
        return Ok(Vec::new());
    };
    let what = "the symbol version requirements";
    let range = headers.rest_of_mapping(address, what)?;
    let mut table = TableReader::new(headers, range.clone(), what);
    let order = byte_order(headers);
    let (mut needs, mut version_count, mut next_need) = (Vec::new(), 0, Some(0));
    while let Some(need_at) = next_need {
        let record: Verneed<Endianness> = read_record(&mut table, need_at)?;
        if record.vn_version.get(order) != 1 {
            return Err(damaged("unsupported version of Verneed record"));
        }
        let vn_file_value = record.vn_file.get(order).into();
        let (file, mut versions) = (strings.name(vn_file_value)?, Vec::new());
        let mut next_aux = Some(need_at + u64::from(record.vn_aux.get(order)));
        while let Some(aux_at) = next_aux {
            let aux: Vernaux<Endianness> = read_record(&mut table, aux_at)?;
            version_count += 1;
            check_count(version_count)?;
            versions.push(SymbolVersion {
                name: strings.name(aux.vna_name.get(order).into())?,
                index: aux.vna_other.get(order).0 & VERSYM_VERSION,
                weak: aux.vna_flags.get(order).0 & VER_FLG_WEAK != 0,
                base: false,
            });
            next_aux = next_offset(aux_at, aux.vna_next.get(order));
        }
        needs.push(NeedRecord {
            need: VersionNeed { file, versions },
            vn_file_position: range.start + need_at + VN_FILE_OFFSET,
            vn_file_value,
        });
        next_need = next_offset(need_at, record.vn_next.get(order));
    }
    Ok(needs)
}

/// Reads `DT_VERDEF`: the symbol versions that this file defines.
pub fn definitions(
    headers: &Headers,
    dynamic: &Dynamic,
    strings: &mut TableReader,
) -> Result<Vec<SymbolVersion>, Unreadable> {
    let Some(address) = dynamic.get(DT_VERDEF) else {
        return Ok(Vec::new());
    };
    let what = "the version definitions";
    let mut table = TableReader::new(headers, headers.rest_of_mapping(address, what)?, what);
    let order = byte_order(headers);
    let (mut definitions, mut next) = (Vec::new(), Some(0));
    while let Some(at) = next {
        let record: Verdef<Endianness> = read_record(&mut table, at)?;
        // The first `Verdaux` starts with the offset of the version's name.
        let aux_at = at + u64::from(record.vd_aux.get(order));
        let vda_name: U32<Endianness> = read_record(&mut table, aux_at)?;
        check_count(definitions.len() + 1)?;
        definitions.push(SymbolVersion {
            name: strings.name(vda_name.get(order).into())?,
            index: record.vd_ndx.get(order).0 & VERSYM_VERSION,
            weak: record.vd_flags.get(order).0 & VER_FLG_WEAK != 0,
            base: record.vd_flags.get(order).0 & VER_FLG_BASE != 0,
        });
        next = next_offset(at, record.vd_next.get(order));
    }
    Ok(definitions)
}

fn byte_order(headers: &Headers) -> Endianness {
    match headers.ctx.le {
        scroll::Endian::Little => Endianness::Little,
        scroll::Endian::Big => Endianness::Big,
    }
}

fn read_record<T: object::Pod>(table: &mut TableReader, at: u64) -> Result<T, Unreadable> {
    let bytes = table.at(at, size_of::<T>() as u64)?;
    Ok(*object::from_bytes(bytes).expect("the size is checked").0)
}

/// The offset of the next record. A distance of 0 ends the list.
fn next_offset(at: u64, distance: u32) -> Option<u64> {
    (distance != 0).then_some(at + u64::from(distance))
}

fn check_count(versions: usize) -> Result<(), Unreadable> {
    if versions > MAX_VERSIONS {
        return Err(damaged("it has more symbol versions than ELF allows"));
    }
    Ok(())
}
