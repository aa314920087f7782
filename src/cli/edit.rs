//! `dyldoc edit`. The program also runs this command when it is invoked as `install_name_tool`.

use std::ffi::{OsStr, OsString};

use super::{CliError, Status, descriptors, output};
use crate::model::Name;
use crate::ops::Options;
use crate::ops::edit::{self, Flag, Request};
use crate::report::words::{editing, plans};

const USAGE: &str = "dyldoc edit [-id NAME] [-change OLD NEW]... [-rpath OLD NEW]... [-add_rpath \
                     PATH]... [-delete_rpath PATH]... [OPTIONS] FILE";

const FLAGS_HELP: &str = "\
Flags may be repeated and given in any order. Each flag matches names as they were before any edit:
  -id NAME            Set a library's install name
  -change OLD NEW     Change the name of a dependency
  -rpath OLD NEW      Change an rpath, keeping its position in the search order
  -add_rpath PATH     Add an rpath after the existing ones
  -delete_rpath PATH  Delete an rpath

As with install_name_tool, the exit status is 0 on success and 1 on any failure.";

// clap does not support long options with one dash. It parses up to the first of those, and
// `EditCommand::parse` parses the rest.
#[derive(clap::Args, Default)]
#[command(override_usage = USAGE, after_help = FLAGS_HELP)]
pub struct EditArgs {
    /// Write the result to FILE, and leave the input unchanged
    #[arg(short, long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    output: Option<OsString>,
    /// Recompute the whole code signature, replacing a damaged one, and sign unsigned arm64 code
    #[arg(long)]
    resign: bool,
    /// Do not record the change for `dyldoc undo`
    #[arg(long)]
    no_journal: bool,
    /// Mach-O or ELF file to edit, and the flags below
    #[arg(value_name = "FILE", trailing_var_arg = true, allow_hyphen_values = true, value_hint = clap::ValueHint::FilePath)]
    words: Vec<OsString>,
    // Set when running as `install_name_tool`, which rejects ELF files.
    #[arg(skip)]
    macho_only: bool,
}

/// A fully parsed command line.
struct EditCommand {
    request: Request,
    input: Name,
    options: Options,
}

/// Also accepts a cross toolchain's prefix, as in `arm64-apple-darwin-install_name_tool`.
pub fn is_install_name_tool(program: &OsStr) -> bool {
    let leaf = Name::from_os(program).leaf();
    leaf == "install_name_tool" || leaf.ends_with(b"-install_name_tool")
}

pub fn run_as_install_name_tool(words: Vec<OsString>) -> Result<Status, CliError> {
    run(EditArgs {
        words,
        macho_only: true,
        ..EditArgs::default()
    })
}

pub fn run(args: EditArgs) -> Result<Status, CliError> {
    if let Err(error) = parse_and_edit(args) {
        output::error(error);
        return Ok(Status::Failure);
    }
    Ok(Status::Success)
}

fn parse_and_edit(args: EditArgs) -> Result<(), CliError> {
    let command = EditCommand::parse(args).map_err(|why| format!("{why}\n\nUsage: {USAGE}"))?;
    descriptors::allow_many_open_files();
    let result = edit::edit(&command.input, &command.request, &command.options)?;
    for warning in &result.warnings {
        output::warning(editing::warning(warning, &command.input));
    }
    for remark in &result.committed.remarks {
        output::warning(plans::remark(remark));
    }
    Ok(())
}

impl EditCommand {
    fn parse(args: EditArgs) -> Result<Self, String> {
        let mut request = Request::default();
        (request.resign, request.macho_only) = (args.resign, args.macho_only);
        let mut options = Options {
            output: args.output.map(Into::into),
            no_journal: args.no_journal,
            ..Options::default()
        };
        let mut inputs = Vec::new();
        let mut words = args.words.into_iter().map(Name::from_os);
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or(format!("{word} requires an argument"));
            let mut add = |flag| request.add(flag).map_err(|conflict| conflict.to_string());
            match &*word {
                b"-id" => add(Flag::Id(value()?))?,
                b"-change" => {
                    let (old, new) = (value()?, value()?);
                    add(Flag::Change { old, new })?
                }
                b"-rpath" => {
                    let (old, new) = (value()?, value()?);
                    add(Flag::Rpath { old, new })?
                }
                b"-add_rpath" => add(Flag::AddRpath(value()?))?,
                b"-delete_rpath" => add(Flag::DeleteRpath(value()?))?,
                b"-o" | b"--output" => options.output = Some(value()?.as_path().into()),
                b"--resign" => request.resign = true,
                b"--no-journal" => options.no_journal = true,
                other => match other.strip_prefix(b"--output=") {
                    Some(path) => options.output = Some(Name::new(path).as_path().into()),
                    None => inputs.push(word),
                },
            }
        }
        // As in Apple's tool, a file name may start with a dash.
        let unknown_flag = inputs.iter().find(|word| word.starts_with(b"-"));
        match (&inputs[..], unknown_flag) {
            ([input], _) if !request.is_empty() => Ok(Self {
                request,
                input: input.clone(),
                options,
            }),
            (_, Some(flag)) => Err(format!("unknown flag {flag}")),
            ([], _) => Err("no file was given".into()),
            ([input], _) => Err(format!("no edits were given for {input}")),
            ([first, second, ..], _) => Err(format!(
                "only one file can be edited, not both {first} and {second}"
            )),
        }
    }
}
