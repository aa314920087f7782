//! The tip for a flag that belongs to another command.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, Error};

/// Names the commands that have the refused flag. Clap's own tip is the flag that is spelt most like it, which sends
/// someone who typed `fix --import` to `--portable`.
pub fn name_owners(mut error: Error, program: &Command) -> Error {
    let flag = match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, Some(ContextValue::String(flag))) => flag.clone(),
        _ => return error,
    };
    let owners: Vec<String> = program
        .get_subcommands()
        .filter(|command| has_flag(command, &flag))
        .map(|command| format!("'dyldoc {}'", command.get_name()))
        .collect();
    if !owners.is_empty() {
        let tip = format!("'{flag}' is a flag of {}", owners.join(", "));
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
        // The usage line repeats the guess.
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
    }
    error
}

fn has_flag(command: &Command, flag: &str) -> bool {
    command
        .get_arguments()
        .filter_map(|argument| argument.get_long())
        .any(|name| flag.strip_prefix("--") == Some(name))
}
