//! `dyldoc generate`.

use clap::CommandFactory;
use schemars::generate::SchemaSettings;

use super::{Cli, Error, Status, output};
use crate::ops::Problem;
use crate::report::json::{self, Document};

#[derive(clap::Args)]
#[command(flatten_help = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// List the man pages
    Pages,
    /// Print a man page
    Man {
        /// A page's name, such as dyldoc-why
        #[arg(default_value = "dyldoc")]
        page: String,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of --format json
    Schema,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let mut text = Vec::new();
    match args.what {
        What::Pages => text.extend(
            pages()
                .iter()
                .flat_map(|page| format!("{}\n", name(page)).into_bytes()),
        ),
        What::Man { page } => {
            let unknown = || Error::new(Problem::NoSuchPage(page.clone()));
            let command = pages()
                .into_iter()
                .find(|command| name(command) == page)
                .ok_or_else(unknown)?;
            let source = concat!("dyldoc ", env!("CARGO_PKG_VERSION"));
            let man = clap_mangen::Man::new(command)
                .title(page.to_uppercase())
                .source(source);
            man.render(&mut text).expect("it is written to memory");
        }
        What::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "dyldoc", &mut text)
        }
        What::Schema => {
            let generator = SchemaSettings::draft2020_12()
                .for_serialize()
                .into_generator();
            text = json::render(&generator.into_root_schema_for::<Document>()).into_bytes();
        }
    }
    output::print(&String::from_utf8_lossy(&text))?;
    Ok(Status::Success)
}

/// The program and each command at any depth, since a page refers to those of its subcommands.
fn pages() -> Vec<clap::Command> {
    fn with_descendants(command: &clap::Command) -> Vec<clap::Command> {
        std::iter::once(command.clone())
            .chain(command.get_subcommands().flat_map(with_descendants))
            .collect()
    }
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    with_descendants(&program)
}

fn name(command: &clap::Command) -> &str {
    command.get_display_name().unwrap_or(command.get_name())
}
