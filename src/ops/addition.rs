//! Parses and validates the values of `bundle --add`.

use std::ffi::OsStr;

use bstr::ByteSlice;

use super::session::Session;
use super::{Error, Problem};
use crate::diagnose::audit;
use crate::model::Name;
use crate::package::app;
use crate::repair::Addition;

/// Reads one `--add SRC[:DEST]`. `top` is the real path of the package.
pub fn read(session: &mut Session, top: &Name, given: &OsStr) -> Result<Addition, Error> {
    let whole = Name::from_os(given);
    // An existing path that contains a colon is all SRC.
    let (local, destination) = match whole.rsplit_once_str(":") {
        Some((source, destination)) if !whole.as_path().exists() => {
            (Name::new(source), Some(Name::new(destination)))
        }
        _ => (whole, None),
    };
    let path = session.target_path(local.as_path())?;
    let directory = session.machine.target.dir(&path);
    let is_directory = directory.is_some();
    let (source, binaries) = match directory {
        Some(real) if top.is_under(&real) => return Problem::ContainsPackage(local).fail(),
        Some(real) => {
            for file in audit::damaged_in(&session.machine, &real) {
                let read = session.machine.subject(&file);
                read.map_err(|why| Error::unread(file, why))?;
            }
            let binaries = audit::binaries_reached_in(&session.machine, &real);
            (real, binaries)
        }
        None => {
            let library = session.loadable(local.as_path())?;
            (library.file.path.clone(), vec![library])
        }
    };
    if source.is_under(top) {
        return Problem::AlreadyInPackage(local).fail();
    }
    let (target, name) = (&session.machine.target, path.normalized().leaf());
    let mut new_path = None;
    if let Some(destination) = destination {
        let mut real = session.real_path(&top.join(&destination));
        if destination.is_absolute() || !real.is_under(top) {
            return Problem::OutsidePackage(destination).fail();
        }
        // The contents of a plain directory are copied into DEST. A library or a bundle is copied
        // into it under its own name.
        let keeps_its_name = !is_directory || app::main_binary(target, &source).is_some();
        if keeps_its_name && real.leaf() != name {
            real = real.join(&name);
        }
        new_path = Some(real);
    }
    Ok(Addition {
        source,
        name,
        destination: new_path,
        is_directory,
        binaries,
    })
}
