//! A handle to the symbols of an ELF image, which the [`Machine`] reads once and caches.

use std::sync::Arc;

use crate::format::{self, elf::ElfSymbols};
use crate::loader::Machine;
use crate::model::{FileRef, FileType, Image, Node, Unreadable};

#[derive(Clone)]
pub struct SymbolTable(Arc<format::Symbols>);

impl SymbolTable {
    pub fn read(machine: &Machine, file: &FileRef, image: &Image) -> Result<Self, Unreadable> {
        image.elf().ok_or(Unreadable::Other(FileType::NotElf))?;
        machine.symbols(file, image).map(Self)
    }

    /// The table of a loaded image. `None` for an assumed library.
    pub fn of(machine: &Machine, node: &Node) -> Option<Result<Self, Unreadable>> {
        let (file, image) = (node.file.as_ref()?, node.image.as_ref()?);
        Some(Self::read(machine, file, image))
    }
}

impl std::ops::Deref for SymbolTable {
    type Target = ElfSymbols;

    fn deref(&self) -> &ElfSymbols {
        let format::Symbols::Elf(symbols) = &*self.0 else {
            unreachable!("a table is read from an ELF image")
        };
        symbols
    }
}
