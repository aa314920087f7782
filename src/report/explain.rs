//! The text of `dyldoc explain`: help for each code and term.
//!
//! It is embedded from the manual, so that the two cannot disagree. `docs/codes.md` has a `###`
//! section for each code. `docs/terms.md` has a table row for each term, with its name, its aliases
//! and its meaning. The error messages in the headings of `docs/troubleshooting.md` are aliases of
//! the first code that each entry links to.

use std::sync::LazyLock;

use regex::Regex;

use super::Style;
use crate::model::Code;

const CODES: &str = include_str!("../../docs/codes.md");
const TERMS: &str = include_str!("../../docs/terms.md");
const TROUBLESHOOTING: &str = include_str!("../../docs/troubleshooting.md");

/// The Markdown under the code's heading. Its first paragraph is a summary.
pub fn explanation(code: Code) -> &'static str {
    let Some((_, rest)) = CODES.split_once(&format!("\n### {code}\n")) else {
        return "";
    };
    rest.split("\n##").next().unwrap_or_default().trim()
}

/// The paragraphs of an [`explanation`], each on one line.
pub fn paragraphs(code: Code) -> impl Iterator<Item = String> {
    let paragraphs = explanation(code).split("\n\n");
    paragraphs.map(|lines| lines.replace('\n', " "))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    Code(Code),
    Term(Term),
}

/// A row of the table of terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term {
    name: &'static str,
    /// Separated by commas. An alias that ends in `*` matches any ending.
    aliases: &'static str,
    meaning: &'static str,
}

fn terms() -> impl Iterator<Item = Term> {
    let rows = TERMS.lines().filter(|line| line.starts_with("| "));
    // The first row is the table's heading.
    rows.skip(1).filter_map(|row| {
        let mut cells = row.split('|').skip(1).map(str::trim);
        Some(Term {
            name: cells.next()?.trim_matches('`'),
            aliases: cells.next()?,
            meaning: cells.next()?,
        })
    })
}

/// Every code, term and alias, with the topic that it names.
fn all_names() -> Vec<(&'static str, Topic)> {
    let mut names = Vec::new();
    for &code in Code::ALL {
        names.push((code.as_str(), Topic::Code(code)));
    }
    for term in terms() {
        names.push((term.name, Topic::Term(term)));
        for alias in term.aliases.split_terminator(", ") {
            names.push((alias.trim_matches('`'), Topic::Term(term)));
        }
    }
    for entry in TROUBLESHOOTING.split("\n### ").skip(1) {
        let heading = entry.lines().next().unwrap_or_default();
        let link = entry.split("codes.md#").nth(1).unwrap_or_default();
        let mut codes = Code::ALL.iter();
        if let Some(&code) = codes.find(|code| link.starts_with(&format!("{code})"))) {
            let messages = heading.split(", ");
            names.extend(messages.map(|message| (message, Topic::Code(code))));
        }
    }
    names
}

/// Only the letters and digits, in lowercase, so that `Install Name` equals `install_name`.
fn normalize(name: &str) -> String {
    name.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "")
}

fn is_plural_of(word: &str, singular: &str) -> bool {
    match singular.strip_suffix('y') {
        Some(stem) => word.strip_prefix(stem) == Some("ies"),
        None => matches!(word.strip_prefix(singular), Some("s" | "es")),
    }
}

/// Whether `alias` is a wildcard such as `GLIBC_*` that matches `query`.
fn matches_wildcard(query: &str, alias: &str) -> bool {
    let Some(prefix) = alias.strip_suffix('*') else {
        return false;
    };
    let unify = |text: &str| text.to_lowercase().replace(['-', ' '], "_");
    unify(query).starts_with(&unify(prefix))
}

/// Finds the topic that `query` names. An exact name wins over a plural, and that over a wildcard.
pub fn find(query: &str) -> Option<Topic> {
    // Reports print a code as `error[CODE]` or `cause[CODE]`, which people paste.
    let query = match query.split_once('[') {
        Some((_, code)) => code,
        None => query.trim(),
    };
    let word = normalize(query);
    let names = all_names();
    let all = || names.iter();
    let exact = all().filter(|(name, _)| normalize(name) == word);
    let plural = all().filter(|(name, _)| is_plural_of(&word, &normalize(name)));
    let wildcard = all().filter(|(name, _)| matches_wildcard(query, name));
    let (_, topic) = exact.chain(plural).chain(wildcard).next()?;
    Some(*topic)
}

/// The error for a query that [`find`] does not know. It suggests the most similar name.
pub fn not_found(query: &str) -> String {
    let word = normalize(query);
    let names = all_names().into_iter().map(|(name, _)| name);
    let nearest = names.min_by_key(|name| strsim::levenshtein(&normalize(name), &word));
    let nearest = nearest.expect("there are codes");
    format!(
        "unknown code or term {query:?}. Did you mean {nearest}? `dyldoc explain` lists them all"
    )
}

/// The topic's name and its full text.
pub fn describe(topic: Topic, style: &Style) -> String {
    let (name, body) = match topic {
        Topic::Code(code) => (code.as_str(), paragraphs(code).collect()),
        Topic::Term(term) => (term.name, vec![format!("{}.", term.meaning)]),
    };
    let mut text = format!("{}\n", style.bold(name));
    for paragraph in body {
        text.push('\n');
        text += &style.prose(&without_links(&paragraph), 0);
    }
    text
}

/// Every code with its summary, and the names of the terms.
pub fn index(style: &Style) -> String {
    const CODE_WIDTH: usize = 23;
    let mut text = String::new();
    for &code in Code::ALL {
        let summary = paragraphs(code).next().unwrap_or_default();
        let code = style.bold(format!("{code:CODE_WIDTH$}"));
        text += &style.prose(&format!("{code} {summary}"), CODE_WIDTH + 1);
    }
    let names: Vec<&str> = terms().map(|term| term.name).collect();
    text.push('\n');
    text + &style.paragraph(&format!("Terms: {}.", names.join(", ")))
}

/// Replaces each `[text](url)` with its text.
fn without_links(markdown: &str) -> String {
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[(?<text>[^\]]+)\]\([^)]+\)").expect("a valid pattern"));
    LINK.replace_all(markdown, "$text").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_is_explained_once() {
        for &code in Code::ALL {
            assert!(
                explanation(code).contains("\n\n"),
                "{code} needs a summary and a body"
            );
        }
        assert_eq!(CODES.matches("\n### ").count(), Code::ALL.len());
    }

    #[test]
    fn a_loader_message_finds_its_code() {
        for (message, code) in [
            ("undefined symbol", Code::SymbolNotFound),
            ("cannot open shared object file", Code::LibraryNotLoaded),
            ("bad CPU type in executable", Code::WrongArch),
        ] {
            assert_eq!(find(message), Some(Topic::Code(code)), "{message}");
        }
    }

    #[test]
    fn no_name_is_hidden_by_another_topic() {
        for (name, topic) in all_names() {
            let query = name.replace('*', "1.0");
            assert_eq!(find(&query), Some(topic), "{name}");
        }
    }
}
