//! `edit`: makes exactly the changes that the user names, without simulating a load.

use std::io;
use std::path::Path;

use super::proposal::Committer;
use super::session::Session;
use super::{CommitResult, Error, Options, Problem};
use crate::model::{EditError, Name};
use crate::repair::WritePlan;
use crate::repair::install_name::Refusal;
pub use crate::repair::install_name::{Flag, Request, Warning};
use crate::vfs::Case;
use crate::write::WriteError;

/// When several processes edit one file at once, one of them succeeds in each round and the others
/// retry. So this is also the number of concurrent edits that are sure to succeed.
const MAX_ATTEMPTS: usize = 256;

pub struct EditResult {
    /// The real path of the file that was written. `None` if the edits changed nothing.
    pub written: Option<Name>,
    pub warnings: Vec<Warning>,
    pub committed: CommitResult,
}

/// If another process replaces the file meanwhile, it is read again, so that both edits apply.
pub fn edit(input: &Name, request: &Request, options: &Options) -> Result<EditResult, Error> {
    let committer = Committer::new(options);
    let description = format!("edit {request}");
    let mut attempts = 1;
    loop {
        let (plan, warnings) = plan(input, request, options)?;
        match committer.commit(&plan, &description, None) {
            Ok(committed) => {
                let written = plan.paths().next().cloned();
                return Ok(EditResult {
                    written,
                    warnings,
                    committed,
                });
            }
            Err(WriteError::ChangedSincePlan(_)) if attempts < MAX_ATTEMPTS => attempts += 1,
            Err(error) => return Problem::Write(error).fail(),
        }
    }
}

fn plan(
    input: &Name,
    request: &Request,
    options: &Options,
) -> Result<(WritePlan, Vec<Warning>), Error> {
    let mut machine = Session::without_options()?.machine;
    let real = input.as_path().canonicalize();
    let real = real.map_err(|error| Problem::CannotRead(input.clone(), error.into()))?;
    let Some(file) = machine.target.file(&Name::from_os(real), Case::Exact) else {
        return Problem::NotARegularFile(input.clone()).fail();
    };
    let output = match &options.output {
        Some(path) => real_output(path).map_err(|error| {
            let path = Name::from_os(path);
            Problem::Write(WriteError::Io { path, error })
        })?,
        None => file.path.clone(),
    };
    let planned = request.plan(&mut machine, &file, &output);
    planned.or_else(|refusal| match refusal {
        Refusal::Edit(EditError::Unreadable(why)) => Problem::CannotRead(input.clone(), why).fail(),
        _ => Problem::EditRejected(input.clone(), refusal).fail(),
    })
}

/// The real path of the output file. The file need not exist, but its directory must.
fn real_output(path: &Path) -> io::Result<Name> {
    if let Ok(real) = path.canonicalize() {
        return Ok(Name::from_os(real));
    }
    let path = Name::from_os(std::path::absolute(path)?);
    Ok(Name::from_os(path.parent().as_path().canonicalize()?).join(path.leaf()))
}
