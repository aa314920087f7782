//! Finds the symbols that dynamic relocations refer to. The loader looks up only those, so an
//! undefined symbol that no relocation uses is not an import.

use std::collections::{BTreeMap, BTreeSet};

use goblin::elf::dynamic::*;
use goblin::elf::header::*;
use goblin::elf::reloc::*;
use scroll::Pread;

use super::headers::{Dynamic, Headers};
use super::table_reader::TableReader;
use crate::model::Unreadable;

const R_390_COPY: u32 = 9;
const R_390_TLS_TPOFF: u32 = 56;

/// How relocations use a symbol. If there are several uses, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolUse {
    /// Through the PLT, which may be bound at the first call.
    Call,
    /// Its address is needed at load time.
    Address,
    /// A copy relocation. The executable defines the symbol, but the loader must still find the
    /// library's definition to copy its value.
    Copy,
}

#[derive(Default)]
pub struct SymbolUses {
    /// By index in the symbol table.
    pub symbols: BTreeMap<usize, SymbolUse>,
    /// The thread-local symbols that use static TLS. Index 0 stands for the file's own variables.
    pub in_static_tls: BTreeSet<usize>,
}

impl SymbolUses {
    /// One more than the highest symbol index in use.
    pub fn symbol_count(&self) -> usize {
        let last = self.symbols.last_key_value();
        last.map_or(0, |(index, _)| index + 1)
    }
}

/// Scans `DT_RELA`, `DT_REL` and `DT_JMPREL`.
pub fn uses(headers: &Headers, dynamic: &Dynamic) -> Result<SymbolUses, Unreadable> {
    let (mut uses, machine) = (SymbolUses::default(), headers.header.e_machine);
    // MIPS binds through its GOT, and packs its relocations differently.
    if machine == EM_MIPS {
        return Ok(uses);
    }
    let (copy_type, static_tls_types) = (copy_type(machine), static_tls_types(machine));
    let word = headers.ctx.size() as u64;
    for tag in [DT_RELA, DT_REL, DT_JMPREL] {
        let (Some(address), Some(len)) = (dynamic.get(tag), table_len(dynamic, tag)) else {
            continue;
        };
        let what = "the relocations";
        let mut table = TableReader::new(headers, headers.locate(address, len, what)?, what);
        // An entry is `r_offset`, `r_info` and in RELA form `r_addend`, of one word each.
        let is_rel = tag == DT_REL || (tag == DT_JMPREL && dynamic.get(DT_PLTREL) == Some(DT_REL));
        let entry_size = if is_rel { 2 * word } else { 3 * word };
        // Most of a large table is relative relocations, which come first and have no symbols.
        let relative_count = match tag {
            DT_RELA => dynamic.get(DT_RELACOUNT),
            DT_REL => dynamic.get(DT_RELCOUNT),
            _ => None,
        };
        for index in relative_count.unwrap_or(0)..len / entry_size {
            let info = table.at(index * entry_size + word, word)?;
            let (symbol, kind) = if word == 8 {
                let r_info = info.pread_with(0, headers.ctx.le)?;
                (reloc64::r_sym(r_info), reloc64::r_type(r_info))
            } else {
                let r_info = info.pread_with(0, headers.ctx.le)?;
                (reloc32::r_sym(r_info), reloc32::r_type(r_info))
            };
            if static_tls_types.contains(&kind) {
                uses.in_static_tls.insert(symbol as usize);
            }
            // Symbol 0 means no symbol, and type 0 is `R_*_NONE`.
            if symbol != 0 && kind != 0 {
                let usage = match tag {
                    _ if Some(kind) == copy_type => SymbolUse::Copy,
                    DT_JMPREL => SymbolUse::Call,
                    _ => SymbolUse::Address,
                };
                let greatest = uses.symbols.entry(symbol as usize).or_insert(usage);
                *greatest = usage.max(*greatest);
            }
        }
    }
    Ok(uses)
}

/// The size of the relocation table that `tag` points to.
fn table_len(dynamic: &Dynamic, tag: u64) -> Option<u64> {
    let len = match tag {
        DT_RELA => dynamic.get(DT_RELASZ)?,
        DT_REL => dynamic.get(DT_RELSZ)?,
        _ => return dynamic.get(DT_PLTRELSZ),
    };
    // Some linkers include the PLT relocations in the size of the table before them.
    if let Some(plt_address) = dynamic.get(DT_JMPREL)
        && let Some(before_plt) = plt_address.checked_sub(dynamic.get(tag)?)
        && len.checked_sub(before_plt) == dynamic.get(DT_PLTRELSZ)
    {
        return Some(len.min(before_plt));
    }
    Some(len)
}

fn copy_type(machine: u16) -> Option<u32> {
    match machine {
        EM_X86_64 | EM_386 => Some(R_X86_64_COPY),
        EM_AARCH64 => Some(R_AARCH64_COPY),
        EM_ARM => Some(R_ARM_COPY),
        EM_RISCV | EM_LOONGARCH => Some(R_RISCV_COPY),
        EM_PPC | EM_PPC64 => Some(R_PPC_COPY),
        EM_S390 => Some(R_390_COPY),
        _ => None,
    }
}

/// The relocation types for an offset from the thread pointer.
fn static_tls_types(machine: u16) -> &'static [u32] {
    match machine {
        EM_X86_64 => &[R_X86_64_TPOFF64],
        EM_386 => &[R_386_TLS_TPOFF, R_386_TLS_TPOFF32],
        EM_AARCH64 => &[R_AARCH64_TLS_TPREL],
        EM_ARM => &[R_ARM_TLS_TPOFF32],
        EM_RISCV | EM_LOONGARCH => &[R_RISCV_TLS_TPREL32, R_RISCV_TLS_TPREL64],
        EM_PPC | EM_PPC64 => &[R_PPC64_TPREL64],
        EM_S390 => &[R_390_TLS_TPOFF],
        _ => &[],
    }
}
