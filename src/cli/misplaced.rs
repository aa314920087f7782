//! Improves clap's error for a flag that belongs to another subcommand.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, Error};

/// Makes the error name the subcommands that do take the flag. clap would suggest the flag with the
/// most similar spelling instead, such as `--portable` for `fix --import`.
pub fn suggest_commands(mut error: Error, mut program: Command) -> Error {
    let flag = match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, Some(ContextValue::String(flag))) => flag.clone(),
        _ => return error,
    };
    program.build();
    let owners: Vec<String> = program
        .get_subcommands()
        .filter(|command| !command.is_hide_set() && has_flag(command, &flag))
        .map(|command| format!("'dyldoc {}'", command.get_name()))
        .collect();
    if !owners.is_empty() {
        let tip = format!("'{flag}' is a flag of {}", owners.join(", "));
        let tip = ContextValue::StyledStrs(vec![tip.into()]);
        error.insert(ContextKind::Suggested, tip);
        // Remove clap's own suggestion, and the usage line that repeats it.
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
    }
    error
}

fn has_flag(command: &Command, flag: &str) -> bool {
    let mut names = command.get_arguments().filter_map(clap::Arg::get_long);
    names.any(|name| flag.strip_prefix("--") == Some(name))
}
