//! The text of every message, with one file for each kind of value.
//!
//! Causes are full sentences. Headlines, advice, notes and errors start in lowercase and have no
//! final period, like compiler diagnostics. Use the terms in Apple's and GNU's manuals, state the
//! problem before the action, and mark a guess with "most likely" or "may".
//!
//! In the code, but never in a message, the *client* is the file that needs a library, and the
//! *host* is the program that loads a plugin.
//!
//! Wrap a long literal with `\`, because rustfmt skips any expression that has an overlong line.

pub mod advice;
pub mod bazel;
mod builds;
pub mod causes;
pub mod changes;
pub mod editing;
mod errors;
pub mod evidence;
pub mod installing;
pub mod issues;
pub mod logged;
pub mod names;
pub mod notes;
mod nouns;
mod obstacles;
pub mod plans;
pub mod requirements;
mod seals;
pub mod search;
pub mod shell;
pub mod symbols;
mod writing;

use std::fmt::Display;

use crate::loader;
use crate::model::{Name, Runtime};

/// `1 file`, `2 files`, `3 libraries`.
pub fn plural(count: usize, noun: &str) -> String {
    match (count, noun.strip_suffix("ry")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ries"),
        (_, None) => format!("{count} {noun}s"),
    }
}

/// `a, b and c`. A long list ends in `and N more`.
pub fn list<T: Display>(items: &[T]) -> String {
    const MAX_WORDS: usize = 5;
    let mut words: Vec<String> = items.iter().take(MAX_WORDS).map(T::to_string).collect();
    if items.len() > MAX_WORDS {
        let shown = MAX_WORDS - 1;
        words[shown] = format!("{} more", items.len() - shown);
    }
    match words.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

/// `a, b, c`, for versions or architectures. A long list ends in `and N more`.
fn series<T: Display>(items: &[T]) -> String {
    const SHOWN: usize = 4;
    let words: Vec<String> = items.iter().take(SHOWN).map(T::to_string).collect();
    match items.len().saturating_sub(SHOWN) {
        0 => words.join(", "),
        more => format!("{} and {more} more", words.join(", ")),
    }
}

/// `a, b, c`, never shortened.
fn full_list(names: &[Name]) -> String {
    let names: Vec<String> = names.iter().map(Name::to_string).collect();
    names.join(", ")
}

/// The chain of images that loaded a library: `app -> libqt.dylib -> libz.dylib`.
pub fn route(images: &[Name]) -> String {
    const MAX_NAMES: usize = 8;
    const KEPT_AT_EACH_END: usize = 3;
    let mut names: Vec<String> = images.iter().map(|path| path.leaf().to_string()).collect();
    if names.len() > MAX_NAMES {
        names.splice(
            KEPT_AT_EACH_END..names.len() - KEPT_AT_EACH_END,
            ["...".into()],
        );
    }
    names.join(" -> ")
}

/// Formats `value` with `clause`, or returns an empty string for `None`.
fn optional<T>(value: Option<T>, clause: impl FnOnce(T) -> String) -> String {
    value.map(clause).unwrap_or_default()
}

/// `macOS`, `glibc` or `musl`.
fn system_name(runtime: Runtime) -> &'static str {
    loader::for_runtime(runtime).constants().runtime
}

/// What messages call the dynamic loader, such as `dyld`.
fn loader_name(runtime: Runtime) -> &'static str {
    loader::for_runtime(runtime).constants().loader
}

/// `@loader_path` or `$ORIGIN`.
fn origin_token(runtime: Runtime) -> &'static str {
    loader::for_runtime(runtime).constants().origin
}
