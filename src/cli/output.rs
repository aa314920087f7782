//! Standard output and standard error.

use std::fmt::Display;
use std::io::{BufWriter, ErrorKind, IsTerminal, StdoutLock, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Error;
use crate::model::Severity;
use crate::ops::Problem;
use crate::report::Style;

/// Colour is for terminals only.
pub fn wants_color(stream: &impl IsTerminal) -> bool {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    stream.is_terminal()
        && !is_refused
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn style(verbose: bool) -> Style {
    Style {
        color: wants_color(&std::io::stdout()),
        verbose,
        ..Style::default()
    }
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

fn say(severity: Severity, message: impl Display) {
    let style = Style {
        color: wants_color(&std::io::stderr()),
        ..Style::default()
    };
    eprint(&format!(
        "dyldoc: {}: {message}\n",
        style.severe(severity, severity)
    ));
}

pub fn error(message: impl Display) {
    say(Severity::Error, message);
}

pub fn warning(message: impl Display) {
    say(Severity::Warning, message);
}

/// Shows a count of files on standard error while `work` runs, if that is a terminal.
pub fn with_progress<T>(work: impl FnOnce(&(dyn Fn(usize) + Sync)) -> T) -> T {
    if !std::io::stderr().is_terminal() {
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
