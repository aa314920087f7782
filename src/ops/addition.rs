//! Parses and validates the values of `bundle --add SRC[:DEST]`, which ships a library or directory
//! that nothing links against. The *package* is the app, wheel or directory being bundled.

use std::ffi::OsStr;

use bstr::ByteSlice;

use super::session::Session;
use super::{Error, Problem};
use crate::diagnose::audit;
use crate::model::Name;
use crate::package::app;
use crate::repair::Addition;

/// Reads one `SRC[:DEST]`. `package` is the real path of the package.
pub fn read(session: &mut Session, package: &Name, value: &OsStr) -> Result<Addition, Error> {
    let (src, dest) = split(Name::from_os(value));
    let path = session.target_path(src.as_path())?;
    let directory = session.machine.target.dir(&path);
    let is_directory = directory.is_some();
    let (source, binaries) = match directory {
        Some(dir) if package.is_under(&dir) => return Problem::AddSrcContainsPackage(src).fail(),
        Some(dir) => {
            // Reading a damaged binary gives the error to report.
            for file in audit::damaged_in(&session.machine, &dir) {
                let read = session.machine.subject(&file);
                read.map_err(|why| Problem::CannotRead(file, why))?;
            }
            let binaries = audit::binaries_reached_in(&session.machine, &dir);
            (dir, binaries)
        }
        None => {
            let library = session.read_loadable(src.as_path())?;
            (library.file.path.clone(), vec![library])
        }
    };
    if source.is_under(package) {
        return Problem::AddSrcInPackage(src).fail();
    }
    let (target, name) = (&session.machine.target, path.normalized().leaf());
    let mut destination = None;
    if let Some(dest) = dest {
        let mut real = session.real_path(&package.join(&dest));
        if dest.is_absolute() || !real.is_under(package) {
            return Problem::AddDestOutsidePackage(dest).fail();
        }
        // The contents of a plain directory are copied into DEST. A library or a bundle is copied
        // into it under its own name.
        let keeps_its_name = !is_directory || app::main_binary(target, &source).is_some();
        if keeps_its_name && real.leaf() != name {
            real = real.join(&name);
        }
        destination = Some(real);
    }
    Ok(Addition {
        source,
        name,
        destination,
        is_directory,
        binaries,
    })
}

/// Splits `SRC[:DEST]`. An existing path that contains a colon is all SRC.
fn split(value: Name) -> (Name, Option<Name>) {
    match value.rsplit_once_str(":") {
        Some((src, dest)) if !value.as_path().exists() => (Name::new(src), Some(Name::new(dest))),
        _ => (value, None),
    }
}
