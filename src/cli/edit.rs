//! `dyldoc edit`, which is also the whole program under the name `install_name_tool`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use super::{Error, Status, output};
use crate::model::Name;
use crate::repair::install_name::{Flag, Request};
use crate::repair::{self, Journal, WriteError};
use crate::target::{Case, Target};

const USAGE: &str = "dyldoc edit [-id NAME] [-change OLD NEW]... [-rpath OLD NEW]... [-add_rpath PATH]... \
                     [-delete_rpath PATH]... [OPTIONS] FILE";

const FLAGS_HELP: &str = "\
Flags, in any order and number. All act on the names that the file had at the start:
  -id NAME            Set a library's install name
  -change OLD NEW     Rename a dependency
  -rpath OLD NEW      Change an rpath, in its place in the search order
  -add_rpath PATH     Add an rpath after the others
  -delete_rpath PATH  Delete an rpath

The exit status is install_name_tool's: 0, or 1 for any failure.";

/// Each round of a race has a winner, so this many edits of one file can be started at once.
const MOST_ATTEMPTS: usize = 256;

/// clap has no options with one dash and a long name. It reads up to the first of those, and `take` reads the rest.
#[derive(clap::Args, Default)]
#[command(override_usage = USAGE, after_help = FLAGS_HELP)]
pub struct Args {
    /// Write a copy, and leave the input alone
    #[arg(short, long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    output: Option<OsString>,
    /// Renew every hash, replace a damaged signature, and sign unsigned arm64 slices
    #[arg(long)]
    resign: bool,
    /// Keep no record for `dyldoc undo`
    #[arg(long)]
    no_journal: bool,
    /// The Mach-O or ELF file, and install_name_tool's flags
    #[arg(value_name = "FILE", trailing_var_arg = true, allow_hyphen_values = true, value_hint = clap::ValueHint::FilePath)]
    words: Vec<OsString>,
    #[arg(skip)]
    macho_only: bool,
}

struct Job {
    request: Request,
    input: Name,
    output: Option<Name>,
    journals: bool,
}

/// Toolchains put their target first: `arm64-apple-darwin-install_name_tool`.
pub fn is_install_name_tool(program: &OsStr) -> bool {
    let leaf = Name::from_os(program).leaf();
    leaf == "install_name_tool" || leaf.ends_with(b"-install_name_tool")
}

pub fn run_as_install_name_tool(words: Vec<OsString>) -> Result<Status, Error> {
    run(Args {
        words,
        macho_only: true,
        ..Args::default()
    })
}

pub fn run(args: Args) -> Result<Status, Error> {
    let job = Job::take(args).map_err(|complaint| format!("{complaint}\n\nUsage: {USAGE}"));
    Ok(match job.and_then(|job| job.carry_out()) {
        Ok(warnings) => {
            warnings.iter().for_each(output::warning);
            Status::Success
        }
        Err(message) => {
            output::error(message);
            Status::Failure
        }
    })
}

impl Job {
    fn take(args: Args) -> Result<Self, String> {
        let mut request = Request::default();
        (request.resign, request.macho_only) = (args.resign, args.macho_only);
        let (mut output, mut journals) = (args.output.map(Name::from_os), !args.no_journal);
        let mut inputs = Vec::new();
        let mut words = args.words.into_iter().map(Name::from_os);
        while let Some(word) = words.next() {
            let mut value = || {
                words
                    .next()
                    .ok_or_else(|| format!("{word} lacks an argument"))
            };
            match &*word {
                b"-id" => request.add(Flag::Id(value()?))?,
                b"-change" => request.add(Flag::Change {
                    old: value()?,
                    new: value()?,
                })?,
                b"-rpath" => request.add(Flag::Rpath {
                    old: value()?,
                    new: value()?,
                })?,
                b"-add_rpath" => request.add(Flag::AddRpath(value()?))?,
                b"-delete_rpath" => request.add(Flag::DeleteRpath(value()?))?,
                b"-o" | b"--output" => output = Some(value()?),
                b"--resign" => request.resign = true,
                b"--no-journal" => journals = false,
                other => match other.strip_prefix(b"--output=") {
                    Some(path) => output = Some(Name::new(path)),
                    None => inputs.push(word),
                },
            }
        }
        // As with Apple's tool, a file's name may start with a dash.
        match (
            &inputs[..],
            inputs.iter().find(|word| word.starts_with(b"-")),
        ) {
            ([input], _) if !request.is_empty() => Ok(Self {
                request,
                input: input.clone(),
                output,
                journals,
            }),
            (_, Some(flag)) => Err(format!("there is no flag {flag}")),
            ([], _) => Err("no file is named".into()),
            ([input], _) => Err(format!("no change to {input} is asked for")),
            ([first, second, ..], _) => Err(format!(
                "only one file can be edited, not both {first} and {second}"
            )),
        }
    }

    /// Returns the warnings. A file that another run replaces meanwhile is read again, so that both edits land.
    fn carry_out(&self) -> Result<Vec<String>, String> {
        let journal = self.journals.then(Journal::in_state_folder).flatten();
        let description = format!("edit {}", self.request);
        let mut attempts = 1;
        loop {
            let (target, mut warnings) = self.plan()?;
            match repair::commit(&target, journal.as_ref(), &description) {
                Err(WriteError::Changed(_)) if attempts < MOST_ATTEMPTS => attempts += 1,
                Err(error) => return Err(error.to_string()),
                Ok(receipt) => {
                    warnings.extend(receipt.notes);
                    if self.journals && journal.is_none() && target.planned().next().is_some() {
                        warnings.push(
                            "`dyldoc undo` cannot take this back: there is no state folder.".into(),
                        );
                    }
                    return Ok(warnings);
                }
            }
        }
    }

    fn plan(&self) -> Result<(Target, Vec<String>), String> {
        let input = &self.input;
        let unreadable = |error: io::Error| format!("{input} cannot be read: {error}");
        let mut target = Target::new("/".as_ref()).map_err(unreadable)?;
        let real = Name::from_os(input.as_path().canonicalize().map_err(unreadable)?);
        let file = target
            .file(&real, Case::Exact)
            .ok_or_else(|| format!("{input} is not a regular file"))?;
        let output = match &self.output {
            Some(path) => real_output(path.as_path())
                .map_err(|error| format!("{path} cannot be written: {error}"))?,
            None => file.path.clone(),
        };
        let warnings = self.request.plan(&mut target, &file, &output, input);
        Ok((
            target,
            warnings.map_err(|refusal| format!("{input} {refusal}"))?,
        ))
    }
}

/// The real path of a file that need not exist, in a folder that must.
fn real_output(path: &Path) -> io::Result<Name> {
    let in_folder = |_| -> io::Result<_> {
        let path = Name::from_os(std::path::absolute(path)?);
        Ok(path
            .parent()
            .as_path()
            .canonicalize()?
            .join(path.leaf().as_path()))
    };
    path.canonicalize().or_else(in_folder).map(Name::from_os)
}
