//! Reads what a Mach-O image imports and exports.
//!
//! Imports come from the newest kind of table that the image has: chained fixups, bind opcodes, or
//! the symbol table. Exports come from the export trie, or in old images from the symbol table.

use std::ops::Range;

use foldhash::HashSet;
use goblin::mach::exports::EXPORT_SYMBOL_FLAGS_REEXPORT;
use goblin::mach::header::MH_TWOLEVEL;
use goblin::mach::symbols::*;
use object::macho::LinkeditDataCommand;
use object::read::macho::DyldChainedFixups;
use object::{LittleEndian, U32};
use scroll::{LE, Pread};

use super::bind_opcodes::{self, Binding};
use super::trie::{self, Cursor};
use super::{macho_of, nlist_size};
use crate::format::name_budget::NameBudget;
use crate::format::{damaged, too_large, until_nul};
use crate::model::macho::MachO;
use crate::model::{Arch, Image, Name, Unreadable};
use crate::vfs::Source;

/// The largest real tables hold some tens of megabytes.
const MAX_TABLE_SIZE: u64 = 256 << 20;
// Special library ordinals in the symbol table, from `<mach-o/nlist.h>`.
const DYNAMIC_LOOKUP_ORDINAL: u16 = 0xfe;
const EXECUTABLE_ORDINAL: u16 = 0xff;
/// The mask for this field of `n_desc`, as in `<mach-o/nlist.h>`. goblin's is wider.
const REFERENCE_TYPE: u16 = 7;

#[derive(Default)]
pub struct MachOSymbols {
    imports: Vec<StoredImport>,
    /// The buffers that hold the names of the eager and of the lazy imports, in that order.
    names: [Vec<u8>; 2],
    trie: Vec<u8>,
    /// The exports of an image that has no export trie.
    symtab_exports: HashSet<Name>,
}

/// The compact form of a [`MachOImport`].
struct StoredImport {
    /// A range of `MachOSymbols::names[lazy]`.
    name: Range<u32>,
    ordinal: i32,
    weak: bool,
    lazy: bool,
}

#[derive(Clone, Copy)]
pub struct MachOImport<'a> {
    pub name: &'a [u8],
    pub provider: ImportSource,
    /// Becomes null if it is missing.
    pub weak: bool,
    /// Bound at the first call.
    pub lazy: bool,
}

/// Where dyld looks for an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImportSource {
    /// An index into the image's dependencies.
    Dependency(usize),
    Itself,
    /// The main executable, for a plugin linked with `-bundle_loader`.
    Executable,
    /// Every loaded image, in load order.
    Flat,
    /// Every image that has weak definitions.
    WeakDefinition,
}

impl ImportSource {
    /// Decodes a *library ordinal*: a dependency's position counting from 1, or one of the
    /// `BIND_SPECIAL_DYLIB_*` values, which are zero or negative.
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

#[derive(PartialEq)]
pub enum Export<'a> {
    /// Defined in this image.
    Here,
    /// Re-exported from the dependency with this index, where it has this name.
    From(usize, &'a [u8]),
}

impl MachOSymbols {
    pub fn read(source: &dyn Source, image: &Image) -> Result<Self, Unreadable> {
        let macho = macho_of(image);
        let table = |range| read_table(source, image, range);
        let tables = &macho.tables;
        let mut symbols = Self::exporting(table(&tables.exports)?);
        if !tables.chained_fixups.is_empty() {
            symbols.add_chained(table(&tables.chained_fixups)?)?;
        } else if tables.compressed {
            // "Compressed" is Apple's word for the opcode tables of `LC_DYLD_INFO`.
            // The weak-bind stream is left out: dyld ignores its failures.
            symbols.add_opcodes(table(&tables.binds)?, Binding::Eager)?;
            // In arm64e code the opcodes describe chains, which have no lazy imports.
            if !matches!(image.arch, Arch::Arm64e | Arch::Arm64eX1) {
                symbols.add_opcodes(table(&tables.lazy_binds)?, Binding::Lazy)?;
            }
        } else {
            symbols.add_symbol_table(macho, &table(&tables.symbols)?, &table(&tables.strings)?)?;
        }
        Ok(symbols)
    }

    /// Symbols with the given export trie and no imports.
    pub fn exporting(trie: Vec<u8>) -> Self {
        Self {
            trie,
            ..Self::default()
        }
    }

    pub fn imports(&self) -> impl Iterator<Item = MachOImport<'_>> {
        (0..self.imports.len()).map(|index| self.import(index))
    }

    pub fn import(&self, index: usize) -> MachOImport<'_> {
        let entry = &self.imports[index];
        let names = &self.names[usize::from(entry.lazy)];
        MachOImport {
            name: &names[entry.name.start as usize..entry.name.end as usize],
            provider: ImportSource::from_ordinal(entry.ordinal.into()),
            weak: entry.weak,
            lazy: entry.lazy,
        }
    }

    pub fn export<'a>(&'a self, name: &'a [u8]) -> Option<Export<'a>> {
        self.decode_export(trie::lookup(&self.trie, name), name)
    }

    /// Like [`Self::export`], but faster for names in sorted order. Use one cursor per image.
    pub fn next_export<'a>(
        &'a self,
        cursor: &mut Cursor<'a>,
        name: &'a [u8],
    ) -> Option<Export<'a>> {
        self.decode_export(cursor.lookup(&self.trie, name), name)
    }

    /// Decodes the trie's `payload` for `name`.
    fn decode_export<'a>(&self, payload: Option<&'a [u8]>, name: &'a [u8]) -> Option<Export<'a>> {
        if self.trie.is_empty() {
            return self.symtab_exports.contains(name).then_some(Export::Here);
        }
        let mut payload = payload?;
        // The payload starts with flags. A re-export goes on with its library's ordinal and its
        // name there, which is empty if it is the same.
        if trie::read_uleb128(&mut payload)? & EXPORT_SYMBOL_FLAGS_REEXPORT == 0 {
            return Some(Export::Here);
        }
        let dependency = trie::read_uleb128(&mut payload)?.checked_sub(1)?;
        let renamed = &payload[..memchr::memchr(0, payload)?];
        let name = if renamed.is_empty() { name } else { renamed };
        Some(Export::From(dependency as usize, name))
    }

    /// Lists every export. This expands the trie, so use [`Self::export`] to look up a name.
    pub fn exports(&self) -> Result<Vec<Name>, Unreadable> {
        let mut names: Vec<Name> = self.symtab_exports.iter().cloned().collect();
        if self.trie.is_empty() {
            return Ok(names);
        }
        // The `object` crate parses a trie only through a load command, so make one up.
        let mut command: LinkeditDataCommand<LittleEndian> =
            *object::from_bytes(&[0; 16]).expect("its size").0;
        command.cmd = U32::new(LittleEndian, object::macho::LC_DYLD_EXPORTS_TRIE);
        command.datasize = U32::new(LittleEndian, self.trie.len() as u32);
        let mut budget = NameBudget::for_tables(self.trie.len());
        for export in command.exports_trie(LittleEndian, &self.trie[..])? {
            let export = export?;
            budget.spend(export.name())?;
            names.push(Name::new(export.name()));
        }
        Ok(names)
    }

    /// Adds an import whose name is at offset `start` in its buffer of names.
    fn add(&mut self, import: MachOImport, start: usize) {
        self.imports.push(StoredImport {
            name: start as u32..(start + import.name.len()) as u32,
            ordinal: import.provider.ordinal(),
            weak: import.weak,
            lazy: import.lazy,
        });
    }

    fn add_chained(&mut self, fixups: Vec<u8>) -> Result<(), Unreadable> {
        let mut budget = NameBudget::for_tables(fixups.len());
        for import in DyldChainedFixups::parse(LittleEndian, &fixups)?.imports(LittleEndian)? {
            let import = import?;
            budget.spend(import.name)?;
            let import = MachOImport {
                name: import.name,
                provider: ImportSource::from_ordinal(import.dylib.0.into()),
                weak: import.weak_import,
                lazy: false,
            };
            self.add(import, start_in(&fixups, import.name));
        }
        self.names[Binding::Eager as usize] = fixups;
        Ok(())
    }

    fn add_opcodes(&mut self, stream: Vec<u8>, binding: Binding) -> Result<(), Unreadable> {
        let mut budget = NameBudget::for_tables(stream.len());
        bind_opcodes::for_each_import(&stream, binding, |import| {
            budget.spend(import.name)?;
            self.add(import, start_in(&stream, import.name));
            Ok(())
        })?;
        self.names[binding as usize] = stream;
        Ok(())
    }

    fn add_symbol_table(
        &mut self,
        macho: &MachO,
        entries: &[u8],
        strings: &[u8],
    ) -> Result<(), Unreadable> {
        let mut budget = NameBudget::for_tables(entries.len() + strings.len());
        for entry in entries.chunks_exact(nlist_size(macho)) {
            // These fields are the same in an `nlist_64`.
            let nlist: Nlist32 = entry.pread_with(0, LE)?;
            let (n_strx, n_type, n_desc) = (nlist.n_strx as usize, nlist.n_type, nlist.n_desc);
            // Skip debugging, private and local symbols.
            if n_type & (N_STAB | N_PEXT) != 0 || n_type & N_EXT == 0 {
                continue;
            }
            let name = until_nul(strings.get(n_strx..).unwrap_or_default());
            budget.spend(name)?;
            if n_type & N_TYPE != N_UNDF {
                self.symtab_exports.insert(Name::new(name));
                continue;
            }
            // The high byte is the library ordinal, but only with a two-level namespace.
            let provider = match n_desc >> 8 {
                _ if macho.flags & MH_TWOLEVEL == 0 => ImportSource::Flat,
                DYNAMIC_LOOKUP_ORDINAL => ImportSource::Flat,
                EXECUTABLE_ORDINAL => ImportSource::Executable,
                ordinal => ImportSource::from_ordinal(ordinal.into()),
            };
            let import = MachOImport {
                name,
                provider,
                weak: n_desc & N_WEAK_REF != 0,
                lazy: n_desc & REFERENCE_TYPE == REFERENCE_FLAG_UNDEFINED_LAZY,
            };
            // Copy only the name. The string table also holds every local symbol, and can be large.
            let names = &mut self.names[usize::from(import.lazy)];
            let start = names.len();
            names.extend_from_slice(name);
            self.add(import, start);
        }
        Ok(())
    }
}

/// Reads the table at `range`, which is relative to the start of `image`.
fn read_table(
    source: &dyn Source,
    image: &Image,
    range: &Range<u64>,
) -> Result<Vec<u8>, Unreadable> {
    if range.is_empty() {
        return Ok(Vec::new());
    }
    if range.end > image.size {
        return Err(damaged("a symbol table extends beyond end of file"));
    }
    if range.end - range.start > MAX_TABLE_SIZE {
        return Err(too_large("one of its symbol tables is larger than 256 MiB"));
    }
    Ok(source.read(image.offset + range.start..image.offset + range.end)?)
}

/// The offset of `name`, a subslice of `table`, within `table`.
fn start_in(table: &[u8], name: &[u8]) -> usize {
    let start = name.first().and_then(|first| table.element_offset(first));
    start.unwrap_or(0)
}
