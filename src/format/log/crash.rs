//! Crash reports: `.ips`, its translation into text, and the older `.crash`.
//!
//! dyld's own message stands in them as it does in a log. The report adds the process, and may name a kill that left
//! no message.

use bstr::ByteSlice;

use super::{Located, LogKind, LoggedError, names};
use crate::model::{Arch, Name, Runtime};

/// The head of the latest report, which may lie in an earlier passage than its ending.
#[derive(Default)]
pub struct Report {
    program: Option<Name>,
    arch: Option<Arch>,
}

impl Report {
    /// Adds what the reports in `text` say to `errors`, and tells whether it holds a part of one.
    pub fn annotate(&mut self, text: &[u8], errors: &mut Vec<Located>) -> bool {
        let fields = pattern!(
            r#""procPath" *: *"(?<path>[^"\n]+)|\bPath: +(?<line>/)"#,
            r#"|(?:"cpuType" *: *"|Code Type: +)(?<cpu>ARM-64|X86-64)"#,
            r#"|(?<signature>Namespace CODESIGNING|Reason: +CODESIGNING|"namespace" *: *"CODESIGNING"|\(Code Signature Invalid\))"#,
            r#"|(?:Namespace DYLD, Code \w+,? |DYLD, \[0x\w+\] |"indicator" *: *")"#,
            r"(?<indicator>Library missing|Symbol missing|Wrong version|Wrong architecture)",
            r#"|Dyld Error Message|"namespace" *: *"DYLD"|Description: +DYLD,"#,
        );
        let fields: Vec<_> = fields.captures_iter(text).collect();
        errors.sort_by_key(|(offset, _)| *offset);
        let mut endings = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            let offset = field.get_match().start();
            if let Some(path) = field.name("path") {
                self.program = Some(Name::new(path.as_bytes()));
            } else if let Some(path) = field.name("line") {
                self.program = names::path_at(&text[path.start()..]);
            } else if let Some(cpu) = field.name("cpu") {
                self.arch = Some(if cpu.as_bytes() == b"ARM-64" {
                    Arch::Arm64
                } else {
                    Arch::X86_64
                });
            } else {
                let end = fields
                    .get(index + 1)
                    .map_or(text.len(), |next| next.get_match().start());
                let index_of = |offset| errors.partition_point(|(at, _)| *at < offset);
                let following = index_of(offset)..index_of(end);
                // One process has one ending. What comes after it in the paste is some other process's.
                if let Some((_, error)) = errors[following]
                    .iter_mut()
                    .find(|(_, error)| error.runtime == Runtime::MacOs)
                {
                    self.describe(error);
                }
                endings.extend(
                    self.ending(field, &text[offset..])
                        .map(|error| (offset, error)),
                );
            }
        }
        errors.extend(endings);
        !fields.is_empty()
    }

    fn describe(&self, error: &mut LoggedError) {
        error.program = error.program.take().or_else(|| self.program.clone());
        error.arch = self.arch.or(error.arch);
    }

    /// The error that a report's ending amounts to by itself. A full message, if there is one, takes its place later.
    fn ending(&self, field: &regex::bytes::Captures, rest: &[u8]) -> Option<LoggedError> {
        let mut error = if field.name("signature").is_some() {
            let indicator =
                pattern!("Taskgated Invalid Signature|Invalid Page|Launch Constraint Violation");
            let reason = indicator
                .find(&rest[..rest.len().min(200)])
                .map(|found| Name::new(found.as_bytes()));
            LoggedError {
                image: self.program.clone(),
                reason,
                ..LoggedError::dyld(LogKind::Signature)
            }
        } else {
            let is_symbol = field
                .name("indicator")?
                .as_bytes()
                .starts_with_str("Symbol");
            LoggedError {
                cut_off: true,
                ..LoggedError::dyld(if is_symbol {
                    LogKind::Symbol
                } else {
                    LogKind::Library
                })
            }
        };
        self.describe(&mut error);
        Some(error)
    }
}
