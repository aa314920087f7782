//! Keeps one of each error. A copy that was cut off, or a trace of the same search, is no second error.

use std::ops::ControlFlow;

use foldhash::HashSet;

use super::{LogKind, LoggedError};
use crate::model::Name;

/// Nobody reads more errors than this, and the two limits bound the memory.
const MOST_ERRORS: usize = 1000;
const MOST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Distinct {
    errors: Vec<LoggedError>,
    bytes: usize,
}

impl Distinct {
    /// Breaks when there is no room for `new`.
    pub fn add(&mut self, mut new: LoggedError) -> ControlFlow<()> {
        let mut seen = HashSet::default();
        new.tried.retain(|candidate| seen.insert(candidate.clone()));
        let same = self.errors.iter().position(|old| covers(old, &new));
        match same.or_else(|| self.errors.iter().position(|old| covers(&new, old))) {
            Some(index) => {
                let old = &mut self.errors[index];
                self.bytes -= size(old);
                merge(old, new, self.bytes < MOST_BYTES / 2);
                self.bytes += size(old);
            }
            None if self.errors.len() == MOST_ERRORS => return ControlFlow::Break(()),
            None => {
                self.bytes += size(&new);
                self.errors.push(new);
            }
        }
        if self.bytes > MOST_BYTES {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    pub fn into_vec(self) -> Vec<LoggedError> {
        self.errors
    }
}

/// Whether `part` tells of the same failure as `whole`, and names nothing more.
fn covers(whole: &LoggedError, part: &LoggedError) -> bool {
    let same_fault = whole.kind == part.kind
        || matches!(
            (whole.kind, part.kind),
            (LogKind::Library, LogKind::Searched) | (LogKind::Signature, LogKind::Killed)
        );
    let agrees = |whole: &Option<Name>, named: &Option<Name>| match (whole, named) {
        (Some(whole), Some(named)) if part.cut_off => {
            whole == named
                || is_stump(named, whole)
                || whole
                    .strip_suffix(&**named)
                    .is_some_and(|dir| dir.ends_with(b"/"))
        }
        _ => named.is_none() || whole == named,
    };
    same_fault
        && whole.runtime == part.runtime
        && agrees(&whole.dependency, &part.dependency)
        && agrees(&whole.image, &part.image)
        && (whole.kind == LogKind::SecondClass || agrees(&whole.symbol, &part.symbol))
        && !contradicts(whole, part)
}

/// Whether two whole messages give different reasons. Their findings will be joined, with a cause from each.
fn contradicts(a: &LoggedError, b: &LoggedError) -> bool {
    let differ = |(a, b): (&Name, &Name)| !a.starts_with(b) && !b.starts_with(a);
    matches!(a.kind, LogKind::Library | LogKind::Malformed)
        && a.reason.as_ref().zip(b.reason.as_ref()).is_some_and(differ)
}

fn is_stump(stump: &Name, whole: &Name) -> bool {
    whole.starts_with(stump) && !super::names::is_library(stump)
}

/// Keeps the fuller of the two, and adds what only the other has.
fn merge(kept: &mut LoggedError, mut other: LoggedError, has_room: bool) {
    if !covers(kept, &other) || is_abridged(kept, &other) && covers(&other, kept) {
        std::mem::swap(kept, &mut other);
    }
    let may_add = kept.kind == other.kind && !other.cut_off && !is_abridged(&other, kept);
    kept.program = kept.program.take().or(other.program);
    kept.opened = kept.opened.take().or(other.opened);
    kept.arch = kept.arch.or(other.arch);
    kept.import = kept.import.take().or(other.import);
    if kept.meaning == super::Meaning::Other {
        kept.meaning = other.meaning;
    }
    kept.paired_by_order &= other.paired_by_order;
    if may_add {
        kept.reason = kept.reason.take().or(other.reason);
        // Each run may search other temporary directories. Only a file that was found and refused is news.
        let news: Vec<_> = other
            .tried
            .into_iter()
            .filter(|candidate| has_room && !candidate.is_absent())
            .collect();
        let known: HashSet<_> = kept
            .tried
            .iter()
            .map(|candidate| candidate.reason.clone())
            .collect();
        let room = MOST_ERRORS.saturating_sub(kept.tried.len());
        kept.tried.extend(
            news.into_iter()
                .filter(|candidate| !known.contains(&candidate.reason))
                .take(room),
        );
    }
}

/// Whether `short` could be `long` with its end lost, which the text does not always show.
fn is_abridged(short: &LoggedError, long: &LoggedError) -> bool {
    let begins = |short: &Name, long: &Name| long.starts_with(short);
    let mut candidates = short.tried.iter().zip(&long.tried);
    let agrees = candidates
        .all(|(short, long)| short.path == long.path && begins(&short.reason, &long.reason))
        && short
            .reason
            .as_ref()
            .is_none_or(|short| long.reason.as_ref().is_some_and(|long| begins(short, long)));
    (agrees || short.cut_off) && size(short) < size(long) || short.cut_off && !long.cut_off
}

fn size(error: &LoggedError) -> usize {
    let names = [
        &error.image,
        &error.dependency,
        &error.symbol,
        &error.program,
        &error.opened,
        &error.reason,
    ];
    let candidates = error.tried.iter().map(|tried| {
        tried.path.len()
            + tried.reason.len()
            + tried.rule.as_ref().map_or(0, |rule| rule.len())
            + 2 * size_of_val(tried)
    });
    names
        .into_iter()
        .flatten()
        .map(|name| name.len())
        .chain(candidates)
        .sum()
}
