//! Which symbols the relocations name. The loader looks up no others, so an undefined symbol alone proves nothing.

use std::collections::{BTreeMap, BTreeSet};

use goblin::elf::dynamic::*;
use goblin::elf::header::{
    EM_386, EM_AARCH64, EM_ARM, EM_LOONGARCH, EM_MIPS, EM_PPC, EM_PPC64, EM_RISCV,
};
use goblin::elf::header::{EM_S390, EM_X86_64};
use goblin::elf::reloc::{R_AARCH64_COPY, R_ARM_COPY, R_RISCV_COPY, R_X86_64_COPY};
use scroll::Pread;

use super::headers::{Dynamic, Headers, Window};
use crate::model::Unreadable;
use crate::vfs::Source;

/// The most demanding last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// Through the PLT, which may be bound at the first call.
    Call,
    Address,
    /// A program's own copy of a library's variable, which is defined in the program and still has to be found.
    Copy,
}

#[derive(Default)]
pub struct Uses {
    /// By index in the symbol table.
    pub symbols: BTreeMap<usize, Use>,
    /// The thread-local symbols that are addressed by a fixed offset. Index 0 stands for the file's own variables.
    pub in_static_tls: BTreeSet<usize>,
}

/// The kinds of relocation that ask for an offset from the thread pointer.
fn thread_offsets(machine: u16) -> &'static [u32] {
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

pub fn uses(source: &dyn Source, headers: &Headers, dynamic: &Dynamic) -> Result<Uses, Unreadable> {
    let mut uses = Uses::default();
    let thread_offsets = thread_offsets(headers.header.e_machine);
    let copy = match headers.header.e_machine {
        // MIPS binds through its GOT, and packs its relocations differently.
        EM_MIPS => return Ok(uses),
        EM_X86_64 | EM_386 => Some(R_X86_64_COPY),
        EM_AARCH64 => Some(R_AARCH64_COPY),
        EM_ARM => Some(R_ARM_COPY),
        EM_RISCV | EM_LOONGARCH => Some(R_RISCV_COPY),
        EM_PPC | EM_PPC64 => Some(19),
        EM_S390 => Some(9),
        _ => None,
    };
    let (word, order) = (headers.ctx.size() as u64, headers.ctx.le);
    let plt_words = if dynamic.get(DT_PLTREL) == Some(DT_REL) {
        2
    } else {
        3
    };
    // The leading relative relocations, most of a large table, name no symbol.
    let tables = [
        (
            DT_RELA,
            DT_RELASZ,
            3,
            dynamic.get(DT_RELACOUNT),
            Use::Address,
        ),
        (DT_REL, DT_RELSZ, 2, dynamic.get(DT_RELCOUNT), Use::Address),
        (DT_JMPREL, DT_PLTRELSZ, plt_words, None, Use::Call),
    ];
    for (tag, size_tag, words, relative, usual) in tables {
        let (Some(address), Some(mut len)) = (dynamic.get(tag), dynamic.get(size_tag)) else {
            continue;
        };
        // Some linkers count the PLT's relocations into the table before them.
        let plt = dynamic
            .get(DT_JMPREL)
            .filter(|_| tag != DT_JMPREL)
            .and_then(|plt| plt.checked_sub(address));
        if let Some(plt) = plt.filter(|plt| len.checked_sub(*plt) == dynamic.get(DT_PLTRELSZ)) {
            len = len.min(plt);
        }
        let what = "the relocations";
        let mut table = Window::new(source, headers.locate(address, len, what)?, what);
        for index in relative.unwrap_or(0)..len / (words * word) {
            let info = table.at((index * words + 1) * word, word)?;
            let (symbol, kind) = match word {
                8 => info
                    .pread_with::<u64>(0, order)
                    .map(|info| ((info >> 32) as u32, info as u32))?,
                _ => info
                    .pread_with::<u32>(0, order)
                    .map(|info| (info >> 8, info & 0xff))?,
            };
            if thread_offsets.contains(&kind) {
                uses.in_static_tls.insert(symbol as usize);
            }
            if symbol != 0 && kind != 0 {
                let this = if Some(kind) == copy { Use::Copy } else { usual };
                uses.symbols
                    .entry(symbol as usize)
                    .and_modify(|known: &mut Use| *known = this.max(*known))
                    .or_insert(this);
            }
        }
    }
    Ok(uses)
}
