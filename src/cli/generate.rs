//! `dyldoc generate`: prints man pages, shell completions and the JSON Schema.

use clap::CommandFactory;
use schemars::generate::SchemaSettings;

use super::{Cli, CliError, Status, output};
use crate::report::json::{self, Document};

#[derive(clap::Args)]
#[command(flatten_help = true, disable_help_subcommand = true)]
pub struct GenerateArgs {
    #[command(subcommand)]
    artifact: Artifact,
}

#[derive(clap::Subcommand)]
enum Artifact {
    /// List the man pages
    Pages,
    /// Print a man page
    Man {
        /// Name of the page, such as dyldoc-why
        #[arg(default_value = "dyldoc")]
        page: String,
    },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema for --format json
    Schema,
}

pub fn run(args: GenerateArgs) -> Result<Status, CliError> {
    let mut text = Vec::new();
    match args.artifact {
        Artifact::Pages => {
            for page in pages() {
                text.extend(format!("{}\n", page_name(&page)).bytes());
            }
        }
        Artifact::Man { page } => {
            let Some(command) = pages()
                .into_iter()
                .find(|command| page_name(command) == page)
            else {
                let why = format!("there is no page {page:?}; `dyldoc generate pages` lists them");
                return Err(why.into());
            };
            let source = concat!("dyldoc ", env!("CARGO_PKG_VERSION"));
            let man = clap_mangen::Man::new(command)
                .title(page.to_uppercase())
                .source(source);
            man.render(&mut text).expect("it is written to memory");
        }
        Artifact::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "dyldoc", &mut text)
        }
        Artifact::Schema => {
            let generator = SchemaSettings::draft2020_12()
                .for_serialize()
                .into_generator();
            text = json::render(&generator.into_root_schema_for::<Document>()).into_bytes();
        }
    }
    output::print(&String::from_utf8_lossy(&text))?;
    Ok(Status::Success)
}

/// The program and its subcommands at every depth. Each needs a page, because its parent's page
/// refers to it.
fn pages() -> Vec<clap::Command> {
    fn with_descendants(command: &clap::Command) -> Vec<clap::Command> {
        let documented = command.get_subcommands().filter(|it| !it.is_hide_set());
        std::iter::once(command.clone())
            .chain(documented.flat_map(with_descendants))
            .collect()
    }
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    with_descendants(&program)
}

fn page_name(command: &clap::Command) -> &str {
    command.get_display_name().unwrap_or(command.get_name())
}
