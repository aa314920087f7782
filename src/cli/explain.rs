//! `dyldoc explain`.

use super::{Error, Status, output};
use crate::model::Code;
use crate::report::explain::{self, Term};

#[derive(clap::Args)]
pub struct Args {
    /// A finding or a cause, such as origin-in-rpath, or a term, such as rpath [default: list them all]
    #[arg(value_name = "CODE", value_parser = topic)]
    topic: Option<Topic>,
}

#[derive(Clone, Copy)]
enum Topic {
    Code(Code),
    Term(Term),
}

fn topic(word: &str) -> Result<Topic, <Code as std::str::FromStr>::Err> {
    let code = word.parse().map(Topic::Code);
    code.or_else(|error| explain::term(word).map(Topic::Term).ok_or(error))
}

pub fn run(args: Args) -> Result<Status, Error> {
    let style = &output::style(false);
    output::print(&match args.topic {
        Some(Topic::Code(code)) => explain::of_code(code, style),
        Some(Topic::Term(term)) => explain::of_term(term, style),
        None => explain::index(style),
    })?;
    Ok(Status::Success)
}
