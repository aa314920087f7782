//! `show`: reads a binary's headers and symbols, without simulating a load.

use std::path::Path;
use std::sync::Arc;

use super::session::Session;
use super::{Error, Problem};
use crate::loader::{Machine, Subject};
use crate::model::{Binary, Name, Unreadable};

#[derive(Debug)]
pub struct ShownBinary {
    /// The real path.
    pub path: Name,
    pub binary: Arc<Binary>,
    /// One entry for each architecture (slice), or none if symbols were not requested.
    pub symbols: Vec<SymbolLists>,
}

/// A slice's symbol names, sorted and without duplicates.
#[derive(Debug)]
pub struct SymbolLists {
    pub imports: Vec<Name>,
    pub exports: Vec<Name>,
}

pub fn show(file: &Path, with_symbols: bool) -> Result<ShownBinary, Error> {
    let mut session = Session::without_options()?;
    let subject = session.read_binary(file)?;
    let mut symbols = Vec::new();
    if with_symbols {
        symbols = read_symbols(&session.machine, &subject)
            .map_err(|why| Problem::CannotRead(Name::from_os(file), why))?;
    }
    Ok(ShownBinary {
        path: subject.file.path,
        binary: subject.binary,
        symbols,
    })
}

fn read_symbols(machine: &Machine, subject: &Subject) -> Result<Vec<SymbolLists>, Unreadable> {
    let mut lists = Vec::new();
    for image in &subject.binary.images {
        let symbols = machine.symbols(&subject.file, image)?;
        lists.push(SymbolLists {
            imports: sorted(symbols.import_names()),
            exports: sorted(symbols.export_names()?),
        });
    }
    Ok(lists)
}

fn sorted(mut names: Vec<Name>) -> Vec<Name> {
    names.sort();
    names.dedup();
    names
}
