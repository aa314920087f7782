//! What a Mach-O image imports and exports.

use std::ops::Range;

use foldhash::HashSet;
use goblin::mach::header::MH_TWOLEVEL;
use goblin::mach::symbols::{N_EXT, N_PEXT, N_STAB, N_TYPE, N_UNDF};
use object::macho::LinkeditDataCommand;
use object::read::macho::DyldChainedFixups;
use object::{LittleEndian, U32};
use scroll::{LE, Pread};

use super::bind_opcodes;
use super::trie::{self, Cursor};
use crate::format::allowance::Allowance;
use crate::format::until_nul;
use crate::model::macho::MachO;
use crate::model::{Arch, Image, Name, Unreadable};
use crate::vfs::Source;

/// The largest real tables hold some tens of megabytes.
const MAX_TABLE_SIZE: u64 = 256 << 20;
const N_WEAK_REF: u16 = 0x40;
const EXPORT_IS_REEXPORT: u64 = 0x08;

#[derive(Default)]
pub struct Symbols {
    /// The tables in which the imports' names lie. Only lazy binds have the second.
    names: [Vec<u8>; 2],
    imports: Vec<Entry>,
    trie: Vec<u8>,
    /// The exports of an image from before the trie.
    listed: HashSet<Name>,
}

/// An [`Import`] as it is kept.
struct Entry {
    table: u8,
    name: Range<u32>,
    ordinal: i32,
    weak: bool,
    lazy: bool,
}

#[derive(Clone, Copy)]
pub struct Import<'a> {
    pub name: &'a [u8],
    pub provider: Provider,
    /// Becomes null if it is missing.
    pub weak: bool,
    /// Bound at the first call.
    pub lazy: bool,
}

/// Where dyld looks for an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// An index into the image's dependencies.
    Dependency(usize),
    Itself,
    Executable,
    Flat,
    WeakDefinition,
}

impl Provider {
    pub(super) fn from_ordinal(ordinal: i64) -> Self {
        match ordinal {
            1.. => Self::Dependency(ordinal as usize - 1),
            0 => Self::Itself,
            -1 => Self::Executable,
            -3 => Self::WeakDefinition,
            _ => Self::Flat,
        }
    }

    fn ordinal(self) -> i32 {
        match self {
            Self::Dependency(index) => i32::try_from(index + 1).unwrap_or(i32::MAX),
            Self::Itself => 0,
            Self::Executable => -1,
            Self::Flat => -2,
            Self::WeakDefinition => -3,
        }
    }
}

pub enum Export<'a> {
    Here,
    /// Passed on from a dependency, where it has this name.
    From(usize, &'a [u8]),
}

impl Symbols {
    pub fn read(source: &dyn Source, image: &Image) -> Result<Self, Unreadable> {
        let macho = image.macho().expect("a Mach-O image");
        let table = |range: &Range<u64>| match range.end {
            _ if range.is_empty() => Ok(Vec::new()),
            end if end > image.size => Err(Unreadable::Damaged(
                "a table of symbols lies beyond end of file".into(),
            )),
            end if end - range.start > MAX_TABLE_SIZE => Err(Unreadable::TooLarge(
                "a table of its symbols takes more than 256 MiB".into(),
            )),
            end => Ok(source.read(image.offset + range.start..image.offset + end)?),
        };
        let tables = &macho.tables;
        let mut symbols = Self::exporting(table(&tables.exports)?);
        if !tables.chained_fixups.is_empty() {
            let fixups = table(&tables.chained_fixups)?;
            symbols.add_chained(&fixups)?;
            symbols.names[0] = fixups;
        } else if tables.compressed {
            // The weak-bind stream is left out: dyld ignores its failures.
            let binds = table(&tables.binds)?;
            symbols.add_opcodes(&binds, false)?;
            symbols.names[0] = binds;
            // In arm64e code the opcodes describe chains, which have no lazy imports.
            if !matches!(image.arch, Arch::Arm64e | Arch::Arm64eX1) {
                let binds = table(&tables.lazy_binds)?;
                symbols.add_opcodes(&binds, true)?;
                symbols.names[1] = binds;
            }
        } else {
            symbols.add_symbol_table(macho, &table(&tables.symbols)?, &table(&tables.strings)?)?;
        }
        Ok(symbols)
    }

    pub fn exporting(trie: Vec<u8>) -> Self {
        Self {
            trie,
            ..Self::default()
        }
    }

    pub fn imports(&self) -> impl Iterator<Item = Import<'_>> {
        (0..self.imports.len()).map(|index| self.import(index))
    }

    pub fn import(&self, index: usize) -> Import<'_> {
        let entry = &self.imports[index];
        let table = &self.names[usize::from(entry.table)];
        Import {
            name: &table[entry.name.start as usize..entry.name.end as usize],
            provider: Provider::from_ordinal(entry.ordinal.into()),
            weak: entry.weak,
            lazy: entry.lazy,
        }
    }

    pub fn export<'a>(&'a self, name: &'a [u8]) -> Option<Export<'a>> {
        self.export_from(trie::lookup(&self.trie, name), name)
    }

    /// For one of many names in order. A cursor serves one image only.
    pub fn next_export<'a>(
        &'a self,
        cursor: &mut Cursor<'a>,
        name: &'a [u8],
    ) -> Option<Export<'a>> {
        self.export_from(cursor.lookup(&self.trie, name), name)
    }

    fn export_from<'a>(&self, payload: Option<&'a [u8]>, name: &'a [u8]) -> Option<Export<'a>> {
        if self.trie.is_empty() {
            return self.listed.contains(name).then_some(Export::Here);
        }
        let mut payload = payload?;
        if trie::take_number(&mut payload)? & EXPORT_IS_REEXPORT == 0 {
            return Some(Export::Here);
        }
        let dependency = trie::take_number(&mut payload)?.checked_sub(1)?;
        let renamed = &payload[..memchr::memchr(0, payload)?];
        Some(Export::From(
            dependency as usize,
            if renamed.is_empty() { name } else { renamed },
        ))
    }

    /// Every export. This expands the trie, so it is for listing only.
    pub fn exports(&self) -> Result<Vec<Name>, Unreadable> {
        let mut names: Vec<Name> = self.listed.iter().cloned().collect();
        let mut command: LinkeditDataCommand<LittleEndian> =
            *object::from_bytes(&[0; 16]).expect("its size").0;
        command.cmd = U32::new(LittleEndian, object::macho::LC_DYLD_EXPORTS_TRIE);
        command.datasize = U32::new(LittleEndian, self.trie.len() as u32);
        let mut allowance = Allowance::for_tables(self.trie.len());
        for export in command
            .exports_trie(LittleEndian, &self.trie[..])?
            .filter(|_| !self.trie.is_empty())
        {
            let export = export?;
            allowance.spend(export.name())?;
            names.push(Name::new(export.name()));
        }
        Ok(names)
    }

    /// The import's name starts at `start` of a table.
    fn add(&mut self, import: Import, table: u8, start: usize) {
        self.imports.push(Entry {
            table,
            name: start as u32..(start + import.name.len()) as u32,
            ordinal: import.provider.ordinal(),
            weak: import.weak,
            lazy: import.lazy,
        });
    }

    fn add_chained(&mut self, fixups: &[u8]) -> Result<(), Unreadable> {
        let mut allowance = Allowance::for_tables(fixups.len());
        for import in DyldChainedFixups::parse(LittleEndian, fixups)?.imports(LittleEndian)? {
            let import = import?;
            allowance.spend(import.name)?;
            let provider = Provider::from_ordinal(import.dylib.0.into());
            let import = Import {
                name: import.name,
                provider,
                weak: import.weak_import,
                lazy: false,
            };
            self.add(import, 0, start_in(fixups, import.name));
        }
        Ok(())
    }

    fn add_opcodes(&mut self, stream: &[u8], lazy: bool) -> Result<(), Unreadable> {
        let mut allowance = Allowance::for_tables(stream.len());
        bind_opcodes::for_each_import(stream, lazy, |import| {
            allowance.spend(import.name)?;
            self.add(import, lazy.into(), start_in(stream, import.name));
            Ok(())
        })
    }

    fn add_symbol_table(
        &mut self,
        macho: &MachO,
        entries: &[u8],
        strings: &[u8],
    ) -> Result<(), Unreadable> {
        let mut allowance = Allowance::for_tables(entries.len() + strings.len());
        for entry in entries.chunks_exact(if macho.is_64 { 16 } else { 12 }) {
            let (kind, description) = (entry[4], entry.pread_with::<u16>(6, LE)?);
            if kind & (N_STAB | N_PEXT) != 0 || kind & N_EXT == 0 {
                continue;
            }
            let rest = strings
                .get(entry.pread_with::<u32>(0, LE)? as usize..)
                .unwrap_or_default();
            let name = until_nul(rest);
            allowance.spend(name)?;
            if kind & N_TYPE != N_UNDF {
                self.listed.insert(Name::new(name));
                continue;
            }
            let provider = match description >> 8 {
                _ if macho.flags & MH_TWOLEVEL == 0 => Provider::Flat,
                0xfe => Provider::Flat,
                0xff => Provider::Executable,
                ordinal => Provider::from_ordinal(ordinal.into()),
            };
            let import = Import {
                name,
                provider,
                weak: description & N_WEAK_REF != 0,
                lazy: description & 7 == 1,
            };
            // The strings hold every local symbol too, so they are not worth keeping.
            self.add(import, 0, self.names[0].len());
            self.names[0].extend_from_slice(name);
        }
        Ok(())
    }
}

/// Where a name that was read from `table` lies in it.
fn start_in(table: &[u8], name: &[u8]) -> usize {
    name.first()
        .and_then(|first| table.element_offset(first))
        .unwrap_or(0)
}
