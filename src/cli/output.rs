//! Standard output and standard error.

use std::fmt::Display;
use std::io::{BufWriter, ErrorKind, IsTerminal, StdoutLock, Write};
use std::sync::OnceLock;
use std::time::Duration;

use clap::ColorChoice;
use console::Term;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Error;
use crate::model::Severity;
use crate::ops::Problem;
use crate::report::Style;

/// The options of every command that say how to print.
#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Manner {
    /// When to use colour; auto means on a terminal, unless NO_COLOR is set
    #[arg(long, global = true, value_name = "WHEN", value_enum, default_value_t)]
    color: ColorChoice,
    /// Tell only of errors
    #[arg(short, long, global = true)]
    quiet: bool,
}

static MANNER: OnceLock<Manner> = OnceLock::new();

impl Manner {
    pub fn adopt(self) {
        MANNER.get_or_init(|| self);
    }
}

pub fn is_quiet() -> bool {
    MANNER.get().is_some_and(|manner| manner.quiet)
}

/// Text that goes to a file or a pipe has no colour and is not wrapped, unless the user asks.
fn style_for(stream: &Term) -> Style {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let color = match MANNER.get().copied().unwrap_or_default().color {
        ColorChoice::Always => true,
        ColorChoice::Never => false,
        ColorChoice::Auto => {
            stream.is_term() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
        }
    };
    let columns = variable("COLUMNS")
        .parse()
        .ok()
        .filter(|&columns| columns > 0);
    Style {
        color,
        quiet: is_quiet(),
        width: columns.or_else(|| stream.size_checked().map(|(_, columns)| columns.into())),
        ..Style::default()
    }
}

pub fn style(verbose: bool) -> Style {
    Style {
        verbose,
        ..style_for(&Term::stdout())
    }
}

pub fn error_style() -> Style {
    style_for(&Term::stderr())
}

/// A reader that has gone away is no error, and does not change the verdict.
fn write(
    write: impl FnOnce(&mut BufWriter<StdoutLock>) -> std::io::Result<()>,
) -> Result<(), Error> {
    let mut stdout = BufWriter::with_capacity(64 << 10, std::io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Problem::Output(error).fail(),
        _ => Ok(()),
    }
}

pub fn print(text: &str) -> Result<(), Error> {
    write(|stdout| stdout.write_all(text.as_bytes()))
}

/// It is never in memory as a whole.
pub fn print_json(value: &impl serde::Serialize) -> Result<(), Error> {
    write(|stdout| {
        serde_json::to_writer_pretty(&mut *stdout, value)?;
        stdout.write_all(b"\n")
    })
}

/// If standard error fails, there is nowhere left to say so.
pub fn eprint(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Says what was done, unless the user wants to hear only of errors.
pub fn confirm(text: &str) -> Result<(), Error> {
    if is_quiet() { Ok(()) } else { print(text) }
}

/// Lines after the first are commands.
fn say(severity: Severity, message: impl Display) {
    let style = error_style();
    let text = format!("dyldoc: {}: {message}\n", style.severe(severity, severity));
    let (first, rest) = text.split_once('\n').expect("it ends in one");
    eprint(&(style.prose(first, 2) + rest));
}

pub fn error(message: impl Display) {
    say(Severity::Error, message);
}

pub fn warning(message: impl Display) {
    if !is_quiet() {
        say(Severity::Warning, message);
    }
}

/// Shows a count of files on standard error while `work` runs, if that is a terminal.
pub fn with_progress<T>(work: impl FnOnce(&(dyn Fn(usize) + Sync)) -> T) -> T {
    if is_quiet() || !std::io::stderr().is_terminal() {
        return work(&|_| {});
    }
    let style =
        ProgressStyle::with_template("{spinner} {human_pos} files").expect("a valid template");
    let bar = ProgressBar::new_spinner()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    work(&|count| bar.inc(count as u64))
}
