//! Reads an ELF file's dynamic symbols: its imports, and a lookup of its exports that follows the
//! loader's rules for symbol versions.

use foldhash::HashMap;
use goblin::container::Ctx;
use goblin::elf::dynamic::{DT_SYMTAB, DT_VERSYM};
use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::sym::*;
use goblin::elf::symver::{VERSYM_HIDDEN, VERSYM_VERSION};
use object::elf::gnu_hash;
use scroll::Pread;

use super::hash::HashTable;
use super::headers::Headers;
use super::relocations::{self, SymbolUse};
use crate::format::name_budget::NameBudget;
use crate::format::{damaged, until_nul};
use crate::model::elf::Elf;
use crate::model::{FileType, Image, Name, Unreadable};
use crate::vfs::Source;

/// A symbol that the loader must find in another image. Weak references are not included.
#[derive(Clone, Debug)]
pub struct ElfImport {
    pub name: Name,
    pub version: Option<Name>,
    /// The library that `DT_VERNEED` says defines `version`.
    pub file: Option<Name>,
    /// Bound at the first call, unless the process requests immediate binding.
    pub lazy: bool,
    /// Whether a copy relocation uses it, so that the image's own definition does not count.
    pub copied: bool,
    /// The GNU hash of `name`.
    hash: u32,
}

pub struct ElfSymbols {
    pub imports: Vec<ElfImport>,
    /// Whether the image's own thread-local variables need static TLS.
    pub has_static_tls: bool,
    ctx: Ctx,
    hash_table: HashTable,
    symtab: Vec<u8>,
    strings: Vec<u8>,
    /// `DT_VERSYM`, which has 2 bytes for each symbol. Empty if there is none.
    versym: Vec<u8>,
    /// The required and the defined versions, by the number that `versym` uses.
    versions: HashMap<u16, NamedVersion>,
}

struct NamedVersion {
    name: Name,
    /// For a required version, the library that has it.
    file: Option<Name>,
}

impl ElfSymbols {
    pub fn read(source: &dyn Source, image: &Image) -> Result<Self, Unreadable> {
        let elf = image.elf().ok_or(Unreadable::Other(FileType::NotElf))?;
        let headers = Headers::read_as_mapped(source)?;
        let dynamic = headers.dynamic()?;
        let hash_table = HashTable::read(&headers, &dynamic)?;
        let uses = relocations::uses(&headers, &dynamic)?;
        let count = hash_table.symbol_count().max(uses.symbol_count()) as u64;
        let read_table = |tag, width: usize, what| match dynamic.get(tag) {
            Some(address) => headers.read_table(address, count * width as u64, what),
            None => Ok(Vec::new()),
        };
        let strings = if dynamic.entries.is_empty() {
            0..0
        } else {
            headers.string_table(&dynamic)?
        };
        let mut symbols = Self {
            imports: Vec::new(),
            has_static_tls: false,
            ctx: headers.ctx,
            hash_table,
            symtab: read_table(DT_SYMTAB, headers.symbol_size(), "the symbol table")?,
            strings: headers.read_range(&strings, "the string table")?,
            versym: read_table(DT_VERSYM, 2, "the symbol versions")?,
            versions: versions_by_number(elf),
        };
        let is_own = |&index: &usize| index == 0 || symbols.symbol(index).is_some_and(is_defined);
        symbols.has_static_tls = uses.in_static_tls.iter().any(is_own);
        let mut budget = symbols.budget();
        for (index, usage) in uses.symbols {
            if let Some(import) = symbols.import(index, usage, elf.flags.bind_now)? {
                budget.spend(&import.name)?;
                symbols.imports.push(import);
            }
        }
        Ok(symbols)
    }

    fn budget(&self) -> NameBudget {
        NameBudget::for_tables(self.symtab.len() + self.strings.len())
    }

    /// Returns the symbol at `index` as an import, or `None` if the loader need not find it.
    fn import(
        &self,
        index: usize,
        usage: SymbolUse,
        bind_now: bool,
    ) -> Result<Option<ElfImport>, Unreadable> {
        let symbol = self
            .symbol(index)
            .ok_or_else(|| damaged("a relocation refers to a symbol that does not exist"))?;
        let is_elsewhere = !is_defined(symbol) || usage == SymbolUse::Copy;
        if !is_elsewhere || matches!(symbol.st_bind(), STB_LOCAL | STB_WEAK) || is_hidden(&symbol) {
            return Ok(None);
        }
        let name = self
            .name(&symbol)
            .ok_or_else(|| damaged("a symbol's name is outside the string table"))?;
        let versym = self.versym_entry(index);
        let version = versym.and_then(|entry| self.versions.get(&(entry & VERSYM_VERSION)));
        Ok(Some(ElfImport {
            name: Name::new(name),
            version: version.map(|version| version.name.clone()),
            file: version.and_then(|version| version.file.clone()),
            lazy: usage == SymbolUse::Call && !bind_now && symbol.st_type() != STT_TLS,
            copied: usage == SymbolUse::Copy,
            hash: gnu_hash(name),
        }))
    }

    fn symbol(&self, index: usize) -> Option<Sym> {
        let at = index * Sym::size(self.ctx.container);
        self.symtab.pread_with(at, self.ctx).ok()
    }

    fn name(&self, symbol: &Sym) -> Option<&[u8]> {
        self.strings.get(symbol.st_name..).map(until_nul)
    }

    fn versym_entry(&self, index: usize) -> Option<u16> {
        self.versym.pread_with(index * 2, self.ctx.le).ok()
    }

    /// Whether glibc would bind `import` to this image. Follows `check_match` in `dl-lookup.c`.
    pub fn supplies(&self, import: &ElfImport) -> bool {
        self.defines(import, |index, _| {
            self.version_fits(index, import.version.as_ref())
        })
    }

    /// Whether musl would bind `import` to this image. It ignores the requested version, uses the
    /// symbol's default version, and does not support indirect functions.
    pub fn supplies_default_version(&self, import: &ElfImport) -> bool {
        self.defines(import, |index, symbol| {
            let entry = self.versym_entry(index).unwrap_or(0);
            symbol.st_type() != STT_GNU_IFUNC && entry & VERSYM_HIDDEN == 0
        })
    }

    /// Whether an export has the name of `import` and satisfies `fits`.
    fn defines(&self, import: &ElfImport, fits: impl Fn(usize, &Sym) -> bool) -> bool {
        self.hash_table.any(&import.name, import.hash, |index| {
            self.symbol(index).is_some_and(|symbol| {
                is_export(&symbol) && self.has_name(&symbol, &import.name) && fits(index, &symbol)
            })
        })
    }

    /// Compares a symbol's name without first searching for its end.
    fn has_name(&self, symbol: &Sym, name: &[u8]) -> bool {
        let text = self.strings.get(symbol.st_name..).unwrap_or_default();
        text.starts_with(name) && text.get(name.len()) == Some(&0)
    }

    /// Whether glibc would bind an unversioned reference to `name` to this image.
    pub fn exports(&self, name: &Name) -> bool {
        self.supplies(&ElfImport {
            name: name.clone(),
            version: None,
            file: None,
            lazy: false,
            copied: false,
            hash: gnu_hash(name),
        })
    }

    /// Whether glibc accepts the symbol at `index` for a reference to version `wanted`.
    fn version_fits(&self, index: usize, wanted: Option<&Name>) -> bool {
        let Some(entry) = self.versym_entry(index) else {
            return true;
        };
        let (number, is_default) = (entry & VERSYM_VERSION, entry & VERSYM_HIDDEN == 0);
        match (wanted, self.versions.get(&number)) {
            (Some(wanted), Some(defined)) => *wanted == defined.name,
            (Some(_), None) => is_default,
            // An unversioned reference binds to the oldest version (number 2) or to the default.
            (None, _) => number <= 2 || is_default,
        }
    }

    /// An upper bound on the length of [`Self::export_names`].
    pub fn max_export_count(&self) -> usize {
        self.hash_table.symbol_count()
    }

    pub fn export_names(&self) -> Result<Vec<&[u8]>, Unreadable> {
        let mut budget = self.budget();
        let mut names = Vec::new();
        for symbol in (0..self.max_export_count()).map_while(|index| self.symbol(index)) {
            if is_export(&symbol)
                && let Some(name) = self.name(&symbol)
            {
                budget.spend(name)?;
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Every string in the table, whether or not anything still refers to it.
    pub fn strings(&self) -> impl Iterator<Item = &[u8]> {
        self.strings.split(|&byte| byte == 0)
    }
}

fn versions_by_number(elf: &Elf) -> HashMap<u16, NamedVersion> {
    let mut versions = HashMap::default();
    for need in &elf.version_needs {
        for version in &need.versions {
            let (name, file) = (version.name.clone(), Some(need.file.clone()));
            versions.insert(version.index, NamedVersion { name, file });
        }
    }
    for version in elf.version_definitions.iter().filter(|each| !each.base) {
        let name = version.name.clone();
        versions.insert(version.index, NamedVersion { name, file: None });
    }
    versions
}

fn is_defined(symbol: Sym) -> bool {
    symbol.st_shndx != SHN_UNDEF as usize
}

fn is_hidden(symbol: &Sym) -> bool {
    let visibility = symbol.st_other & 3;
    matches!(visibility, STV_HIDDEN | STV_INTERNAL)
}

fn is_export(symbol: &Sym) -> bool {
    let has_value =
        symbol.st_value != 0 || symbol.st_shndx == SHN_ABS as usize || symbol.st_type() == STT_TLS;
    let is_code_or_data = matches!(
        symbol.st_type(),
        STT_NOTYPE | STT_OBJECT | STT_FUNC | STT_COMMON | STT_TLS | STT_GNU_IFUNC
    );
    let is_global = matches!(symbol.st_bind(), STB_GLOBAL | STB_WEAK | STB_GNU_UNIQUE);
    is_defined(*symbol) && has_value && is_code_or_data && is_global && !is_hidden(symbol)
}
