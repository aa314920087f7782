//! `edit`: exactly the changes that the user names, with no simulation.

use std::io;
use std::path::Path;

use super::proposal::Recorder;
use super::session::Session;
use super::{Error, Options, Problem, Remark};
use crate::model::Name;
use crate::repair::Plan;
pub use crate::repair::install_name::{Flag, Request, Warning};
use crate::vfs::Case;
use crate::write::WriteError;

/// Each round of a race has a winner, so this many edits of one file can be started at once.
const MOST_ATTEMPTS: usize = 256;

pub struct Edited {
    pub warnings: Vec<Warning>,
    pub remarks: Vec<Remark>,
}

/// A file that another run replaces meanwhile is read again, so that both edits land.
pub fn edit(input: &Name, request: &Request, options: &Options) -> Result<Edited, Error> {
    let recorder = Recorder::new(options);
    let description = format!("edit {request}");
    let mut attempts = 1;
    loop {
        let (plan, warnings) = plan(input, request, options)?;
        match recorder.commit(&plan, &description, None) {
            Ok(committed) => {
                return Ok(Edited {
                    warnings,
                    remarks: committed.remarks,
                });
            }
            Err(WriteError::Changed(_)) if attempts < MOST_ATTEMPTS => attempts += 1,
            Err(error) => return Err(Error::writing(error)),
        }
    }
}

fn plan(input: &Name, request: &Request, options: &Options) -> Result<(Plan, Vec<Warning>), Error> {
    let mut machine = Session::new(&Options {
        clean_env: true,
        ..Options::default()
    })?
    .machine;
    let real = input.as_path().canonicalize();
    let real = real.map_err(|error| Error::new(Problem::Unread(input.clone(), error.into())))?;
    let Some(file) = machine.target.file(&Name::from_os(real), Case::Exact) else {
        return Problem::NotARegularFile(input.clone()).fail();
    };
    let output = match &options.output {
        Some(path) => real_output(path).map_err(|error| {
            Error::writing(WriteError::Io {
                path: Name::from_os(path),
                error,
            })
        })?,
        None => file.path.clone(),
    };
    let planned = request.plan(&mut machine, &file, &output);
    planned.map_err(|refusal| Error::new(Problem::EditRefused(input.clone(), refusal)))
}

/// The real path of a file that need not exist, in a directory that must.
fn real_output(path: &Path) -> io::Result<Name> {
    if let Ok(real) = path.canonicalize() {
        return Ok(Name::from_os(real));
    }
    let path = Name::from_os(std::path::absolute(path)?);
    Ok(Name::from_os(path.parent().as_path().canonicalize()?).join(path.leaf()))
}
