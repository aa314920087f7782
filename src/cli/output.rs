//! Writes to standard output and standard error, and handles `--color` and `--quiet`.

use std::fmt::Display;
use std::io::{BufWriter, ErrorKind, IsTerminal, StdoutLock, Write};
use std::sync::OnceLock;
use std::time::Duration;

use clap::ColorChoice;
use console::Term;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::options::OutputFormat;
use super::{CliError, Status};
use crate::model::Severity;
use crate::ops::Diagnosis;
use crate::report::json::{Document, GraphEntries};
use crate::report::{Style, diagnosis, worded};

// The output options that every command takes. A doc comment here would replace the help text.
#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// When to use color; auto uses it on a terminal unless NO_COLOR is set
    #[arg(long, global = true, value_name = "WHEN", value_enum, default_value_t)]
    color: ColorChoice,
    /// Print errors only
    #[arg(short, long, global = true)]
    quiet: bool,
}

static SETTINGS: OnceLock<OutputArgs> = OnceLock::new();

impl OutputArgs {
    /// Makes these the settings for the rest of the process.
    pub fn install(self) {
        SETTINGS.get_or_init(|| self);
    }
}

pub fn is_quiet() -> bool {
    SETTINGS.get().is_some_and(|settings| settings.quiet)
}

/// Output to a file or pipe is neither colored nor wrapped, unless `--color` or `COLUMNS` says so.
fn style_for(stream: &Term) -> Style {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let color = match SETTINGS.get().copied().unwrap_or_default().color {
        ColorChoice::Always => true,
        ColorChoice::Never => false,
        ColorChoice::Auto => {
            stream.is_term() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
        }
    };
    let columns = variable("COLUMNS").parse().ok();
    let columns = columns.filter(|&columns| columns > 0);
    Style {
        color,
        quiet: is_quiet(),
        width: columns.or_else(|| stream.size_checked().map(|(_, columns)| columns.into())),
        ..Style::default()
    }
}

pub fn style() -> Style {
    style_for(&Term::stdout())
}

pub fn error_style() -> Style {
    style_for(&Term::stderr())
}

/// Writes to standard output. A closed pipe is not an error, and does not change the exit status.
fn to_stdout(
    write: impl FnOnce(&mut BufWriter<StdoutLock>) -> std::io::Result<()>,
) -> Result<(), CliError> {
    let mut stdout = BufWriter::with_capacity(64 << 10, std::io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

pub fn print(text: &str) -> Result<(), CliError> {
    to_stdout(|stdout| stdout.write_all(text.as_bytes()))
}

/// Streams the JSON, so that the whole text is never in memory.
pub fn print_json(value: &impl serde::Serialize) -> Result<(), CliError> {
    to_stdout(|stdout| {
        serde_json::to_writer_pretty(&mut *stdout, value)?;
        stdout.write_all(b"\n")
    })
}

/// Prints the result of `why` or `tree`, and returns the exit status.
pub fn print_diagnosis(
    result: &Diagnosis,
    format: OutputFormat,
    style: &Style,
) -> Result<Status, CliError> {
    let report = worded::WordedReport::new(&result.report, &style.shell);
    match format {
        OutputFormat::Human => print(&diagnosis::human(result, &report, style)),
        OutputFormat::Json => {
            print_json(&Document::new(&report).with_graph(&GraphEntries::new(&result.answer)))
        }
    }?;
    Ok(Status::from(&result.report))
}

pub fn eprint_diagnosis(result: &Diagnosis, style: &Style) {
    let report = worded::WordedReport::new(&result.report, &style.shell);
    eprint(&diagnosis::human(result, &report, style));
}

/// Errors are ignored, because there is nowhere left to report them.
pub fn eprint(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Prints a confirmation, unless `--quiet` was given.
pub fn confirm(text: &str) -> Result<(), CliError> {
    if is_quiet() { Ok(()) } else { print(text) }
}

/// Prints a message to standard error. Only the first line is wrapped, because later lines may be
/// commands. The `#` flag makes an error include its cause.
fn print_message(severity: Severity, message: impl Display) {
    let style = error_style();
    // The severity both picks the color and is the text.
    let label = style.color_for(severity, severity);
    let text = format!("dyldoc: {label}: {message:#}\n");
    let (first, rest) = text.split_once('\n').expect("the text ends in a newline");
    eprint(&(style.paragraph(first) + rest));
}

pub fn error(message: impl Display) {
    print_message(Severity::Error, message);
}

pub fn warning(message: impl Display) {
    if !is_quiet() {
        print_message(Severity::Warning, message);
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
