//! Finds the symbols that dynamic relocations refer to. The loader looks up only those, so an
//! undefined symbol that no relocation uses is not an import.

use std::collections::{BTreeMap, BTreeSet};

use goblin::elf::dynamic::*;
use goblin::elf::header::*;
use goblin::elf::reloc::{R_AARCH64_COPY, R_ARM_COPY, R_RISCV_COPY, R_X86_64_COPY};
use scroll::Pread;

use super::headers::{Dynamic, Headers, TableReader};
use crate::model::Unreadable;
use crate::vfs::Source;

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

/// The relocation types for an offset from the thread pointer (`R_*_TPOFF`, `R_*_TPREL`).
fn static_tls_types(machine: u16) -> &'static [u32] {
    match machine {
        EM_X86_64 => &[18],
        EM_386 => &[14, 37],
        EM_AARCH64 => &[1030],
        EM_ARM => &[19],
        EM_RISCV | EM_LOONGARCH => &[10, 11],
        EM_PPC | EM_PPC64 => &[73],
        EM_S390 => &[56],
        _ => &[],
    }
}

/// Scans `DT_RELA`, `DT_REL` and `DT_JMPREL`.
pub fn uses(
    source: &dyn Source,
    headers: &Headers,
    dynamic: &Dynamic,
) -> Result<SymbolUses, Unreadable> {
    let mut uses = SymbolUses::default();
    let static_tls_types = static_tls_types(headers.header.e_machine);
    let copy = match headers.header.e_machine {
        // MIPS binds through its GOT, and packs its relocations differently.
        EM_MIPS => return Ok(uses),
        EM_X86_64 | EM_386 => Some(R_X86_64_COPY),
        EM_AARCH64 => Some(R_AARCH64_COPY),
        EM_ARM => Some(R_ARM_COPY),
        EM_RISCV | EM_LOONGARCH => Some(R_RISCV_COPY),
        EM_PPC | EM_PPC64 => Some(19), // R_PPC_COPY
        EM_S390 => Some(9),            // R_390_COPY
        _ => None,
    };
    let (word, order) = (headers.ctx.size() as u64, headers.ctx.le);
    let plt_has_addends = dynamic.get(DT_PLTREL) != Some(DT_REL);
    // For each table: the tags of its address and size, whether its entries have addends, and the
    // number of leading relative relocations (most of a large table, and without symbols).
    let tables = [
        (DT_RELA, DT_RELASZ, true, dynamic.get(DT_RELACOUNT)),
        (DT_REL, DT_RELSZ, false, dynamic.get(DT_RELCOUNT)),
        (DT_JMPREL, DT_PLTRELSZ, plt_has_addends, None),
    ];
    for (tag, size_tag, has_addends, relative) in tables {
        // An entry is `r_offset`, `r_info` and perhaps `r_addend`, of one word each.
        let words = if has_addends { 3 } else { 2 };
        let (Some(address), Some(mut len)) = (dynamic.get(tag), dynamic.get(size_tag)) else {
            continue;
        };
        // Some linkers include the PLT relocations in the size of the table before them.
        if tag != DT_JMPREL
            && let Some(plt_address) = dynamic.get(DT_JMPREL)
            && let Some(plt) = plt_address.checked_sub(address)
            && len.checked_sub(plt) == dynamic.get(DT_PLTRELSZ)
        {
            len = len.min(plt);
        }
        let what = "the relocations";
        let mut table = TableReader::new(source, headers.locate(address, len, what)?, what);
        for index in relative.unwrap_or(0)..len / (words * word) {
            let info = table.at((index * words + 1) * word, word)?;
            let (symbol, kind) = if word == 8 {
                let r_info: u64 = info.pread_with(0, order)?;
                ((r_info >> 32) as u32, r_info as u32)
            } else {
                let r_info: u32 = info.pread_with(0, order)?;
                (r_info >> 8, r_info & 0xff)
            };
            if static_tls_types.contains(&kind) {
                uses.in_static_tls.insert(symbol as usize);
            }
            // Symbol 0 means no symbol, and type 0 is `R_*_NONE`.
            if symbol != 0 && kind != 0 {
                let usage = match tag {
                    _ if Some(kind) == copy => SymbolUse::Copy,
                    DT_JMPREL => SymbolUse::Call,
                    _ => SymbolUse::Address,
                };
                let known = uses.symbols.entry(symbol as usize).or_insert(usage);
                *known = usage.max(*known);
            }
        }
    }
    Ok(uses)
}
