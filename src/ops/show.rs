//! `show`: what a file says about itself.

use std::path::Path;
use std::sync::Arc;

use super::session::Session;
use super::{Error, Options, Problem};
use crate::model::{Binary, Name, Unreadable};

pub struct Shown {
    /// The real path.
    pub path: Name,
    pub binary: Arc<Binary>,
    /// Empty, or one entry for each slice.
    pub symbols: Vec<SymbolLists>,
}

/// A slice's symbols, sorted.
pub struct SymbolLists {
    pub imports: Vec<Name>,
    pub exports: Vec<Name>,
}

pub fn show(file: &Path, with_symbols: bool) -> Result<Shown, Error> {
    let mut session = Session::new(&Options {
        clean_env: true,
        ..Options::default()
    })?;
    let subject = session.subject(file)?;
    let lists = subject
        .binary
        .images
        .iter()
        .filter(|_| with_symbols)
        .map(|image| {
            let symbols = session.machine.symbols(&subject.file, image)?;
            Ok(SymbolLists {
                imports: sorted(symbols.import_names()),
                exports: sorted(symbols.export_names()?),
            })
        });
    match lists.collect::<Result<_, Unreadable>>() {
        Ok(symbols) => Ok(Shown {
            path: subject.file.path,
            binary: subject.binary,
            symbols,
        }),
        Err(why) => Problem::Unread(Name::from_os(file), why).fail(),
    }
}

fn sorted(mut names: Vec<Name>) -> Vec<Name> {
    names.sort();
    names.dedup();
    names
}
