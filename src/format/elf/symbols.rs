//! The dynamic symbols: what an image must find elsewhere, and whether it can supply what another must.

use foldhash::HashMap;
use goblin::container::Ctx;
use goblin::elf::dynamic::{DT_SYMTAB, DT_VERSYM};
use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::sym::*;
use goblin::elf::symver::{VERSYM_HIDDEN, VERSYM_VERSION};
use scroll::Pread;

use super::hash::{HashTable, gnu_hash};
use super::headers::{Headers, damaged, read_at};
use super::relocations::{self, Use};
use crate::format::allowance::Allowance;
use crate::format::until_nul;
use crate::model::{FileType, Image, Name, Unreadable};
use crate::vfs::Source;

/// A symbol without which the image fails. Weak references are left out.
#[derive(Clone, Debug)]
pub struct Import {
    pub name: Name,
    pub version: Option<Name>,
    /// The file whose version need holds `version`.
    pub file: Option<Name>,
    /// Bound at the first call, unless the process asks otherwise.
    pub lazy: bool,
    /// The image's own definition does not count.
    pub copied: bool,
    hash: u32,
}

pub struct Symbols {
    pub imports: Vec<Import>,
    /// Its own thread-local variables have to lie at a fixed offset in every thread.
    pub has_static_tls: bool,
    ctx: Ctx,
    hash: HashTable,
    table: Vec<u8>,
    strings: Vec<u8>,
    /// `DT_VERSYM`; empty if there is none.
    version_indices: Vec<u8>,
    /// Each version, and the file that it is needed from.
    versions: HashMap<u16, (Name, Option<Name>)>,
}

impl Symbols {
    pub fn read(source: &dyn Source, image: &Image) -> Result<Self, Unreadable> {
        let elf = image.elf().ok_or(Unreadable::Other(FileType::NotElf))?;
        let headers = Headers::read_as_mapped(source)?;
        let dynamic = headers.dynamic(source)?;
        let hash = HashTable::read(source, &headers, &dynamic)?;
        let uses = relocations::uses(source, &headers, &dynamic)?;
        let count = hash.symbol_count().max(
            uses.symbols
                .last_key_value()
                .map_or(0, |(index, _)| index + 1),
        ) as u64;
        let table = |tag, width: usize, what| match dynamic.get(tag) {
            Some(address) => headers.table(source, address, count * width as u64, what),
            None => Ok(Vec::new()),
        };
        let strings = if dynamic.entries.is_empty() {
            0..0
        } else {
            headers.strings(&dynamic)?
        };
        let defined = elf
            .version_definitions
            .iter()
            .filter(|version| !version.base)
            .map(|version| (version, None));
        let needed = elf
            .version_needs
            .iter()
            .flat_map(|need| need.versions.iter().map(|v| (v, Some(&need.file))));
        let mut symbols = Self {
            imports: Vec::new(),
            has_static_tls: false,
            ctx: headers.ctx,
            hash,
            table: table(
                DT_SYMTAB,
                Sym::size(headers.ctx.container),
                "the symbol table",
            )?,
            strings: read_at(
                source,
                strings.start,
                strings.end - strings.start,
                "the string table",
            )?,
            version_indices: table(DT_VERSYM, 2, "the symbol versions")?,
            versions: needed
                .chain(defined)
                .map(|(v, file)| (v.index, (v.name.clone(), file.cloned())))
                .collect(),
        };
        let mut allowance = symbols.allowance();
        let is_own = |&index: &usize| {
            index == 0
                || symbols
                    .symbol(index)
                    .is_some_and(|symbol| symbol.st_shndx != SHN_UNDEF as usize)
        };
        symbols.has_static_tls = uses.in_static_tls.iter().any(is_own);
        for (index, usage) in uses.symbols {
            let Some(import) = symbols.import(index, usage, elf.flags.bind_now)? else {
                continue;
            };
            allowance.spend(&import.name)?;
            symbols.imports.push(import);
        }
        Ok(symbols)
    }

    fn allowance(&self) -> Allowance {
        Allowance::for_tables(self.table.len() + self.strings.len())
    }

    fn import(
        &self,
        index: usize,
        usage: Use,
        bind_now: bool,
    ) -> Result<Option<Import>, Unreadable> {
        let symbol = self
            .symbol(index)
            .ok_or_else(|| damaged("a relocation names a symbol that is not there"))?;
        let is_elsewhere = symbol.st_shndx == SHN_UNDEF as usize || usage == Use::Copy;
        if !is_elsewhere || matches!(symbol.st_bind(), STB_LOCAL | STB_WEAK) || is_hidden(&symbol) {
            return Ok(None);
        }
        let name = self
            .name(&symbol)
            .ok_or_else(|| damaged("a symbol's name lies outside the string table"))?;
        let version = self
            .version_index(index)
            .and_then(|index| self.versions.get(&(index & VERSYM_VERSION)));
        Ok(Some(Import {
            name: Name::new(name),
            version: version.map(|(name, _)| name.clone()),
            file: version.and_then(|(_, file)| file.clone()),
            lazy: usage == Use::Call && !bind_now && symbol.st_type() != STT_TLS,
            copied: usage == Use::Copy,
            hash: gnu_hash(name),
        }))
    }

    fn symbol(&self, index: usize) -> Option<Sym> {
        self.table
            .pread_with(index * Sym::size(self.ctx.container), self.ctx)
            .ok()
    }

    fn name(&self, symbol: &Sym) -> Option<&[u8]> {
        self.strings.get(symbol.st_name..).map(until_nul)
    }

    fn version_index(&self, index: usize) -> Option<u16> {
        self.version_indices.pread_with(index * 2, self.ctx.le).ok()
    }

    /// Whether a lookup of `import` would end in this image. It follows `check_match` in glibc's `dl-lookup.c`.
    pub fn supplies(&self, import: &Import) -> bool {
        self.defines(import, |index, _| {
            self.version_fits(index, import.version.as_ref())
        })
    }

    /// The same for a loader that knows neither versions nor indirect functions, and takes a name's default version.
    pub fn supplies_by_default(&self, import: &Import) -> bool {
        self.defines(import, |index, symbol| {
            symbol.st_type() != STT_GNU_IFUNC
                && self
                    .version_index(index)
                    .is_none_or(|entry| entry & VERSYM_HIDDEN == 0)
        })
    }

    fn defines(&self, import: &Import, fits: impl Fn(usize, &Sym) -> bool) -> bool {
        let is_named = |symbol: &Sym| {
            let rest = self
                .strings
                .get(symbol.st_name..)
                .and_then(|text| text.strip_prefix(&*import.name));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        };
        self.hash.any(&import.name, import.hash, |index| {
            self.symbol(index).is_some_and(|symbol| {
                is_export(&symbol) && is_named(&symbol) && fits(index, &symbol)
            })
        })
    }

    /// Whether a reference to `name` without a version would end in this image.
    pub fn exports(&self, name: &Name) -> bool {
        let hash = gnu_hash(name);
        self.supplies(&Import {
            name: name.clone(),
            version: None,
            file: None,
            lazy: false,
            copied: false,
            hash,
        })
    }

    fn version_fits(&self, index: usize, wanted: Option<&Name>) -> bool {
        let Some(entry) = self.version_index(index) else {
            return true;
        };
        let (number, is_default) = (entry & VERSYM_VERSION, entry & VERSYM_HIDDEN == 0);
        match (wanted, self.versions.get(&number)) {
            (Some(wanted), Some((defined, _))) => wanted == defined,
            (Some(_), None) => is_default,
            // A client from before the library had versions gets the oldest, or else the default.
            (None, _) => number <= 2 || is_default,
        }
    }

    /// An upper bound on the length of [`Self::export_names`].
    pub fn export_bound(&self) -> usize {
        self.hash.symbol_count()
    }

    pub fn export_names(&self) -> Result<Vec<&[u8]>, Unreadable> {
        let mut allowance = self.allowance();
        let symbols = (0..self.export_bound()).map_while(|index| self.symbol(index));
        let names = symbols
            .filter(is_export)
            .filter_map(|symbol| self.name(&symbol));
        names
            .map(|name| allowance.spend(name).map(|()| name))
            .collect()
    }

    /// Every string in the table, whether or not anything still refers to it.
    pub fn strings(&self) -> impl Iterator<Item = &[u8]> {
        self.strings.split(|&byte| byte == 0)
    }
}

fn is_hidden(symbol: &Sym) -> bool {
    matches!(symbol.st_other & 3, STV_HIDDEN | STV_INTERNAL)
}

fn is_export(symbol: &Sym) -> bool {
    let has_value =
        symbol.st_value != 0 || symbol.st_shndx == SHN_ABS as usize || symbol.st_type() == STT_TLS;
    symbol.st_shndx != SHN_UNDEF as usize
        && has_value
        && !is_hidden(symbol)
        && matches!(symbol.st_bind(), STB_GLOBAL | STB_WEAK | STB_GNU_UNIQUE)
        && matches!(
            symbol.st_type(),
            STT_NOTYPE | STT_OBJECT | STT_FUNC | STT_COMMON | STT_TLS | STT_GNU_IFUNC
        )
}
