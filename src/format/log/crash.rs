//! Parses macOS crash reports: `.ips`, its translation into text, and the older `.crash`.
//!
//! A report contains dyld's own message, which the other parsers find as they would in a log. This
//! parser adds the process's path and architecture from the report's header. It also turns the
//! *termination reason* into an error, since a kill for a bad signature leaves no other message.

use bstr::ByteSlice;
use regex::bytes::Captures;

use super::{Located, LogKind, LoggedError, names};
use crate::model::{Arch, Name, Runtime};

// Braces mark the substrings that a log is first scanned for. `phrases.rs` explains the notation.
phrases! {
    PROC_PATH = opening("{procPath}").scan_only();
    CPU_TYPE = opening("{cpuType}").scan_only();
    CODE_TYPE = opening("{Code Type:}").scan_only();
    CODESIGNING = opening("Namespace {CODESIGNING}");
    SIGNATURE_INVALID = opening("Code {Signature Invalid}");
    TASKGATED = plain("Taskgated Invalid Signature");
    LIBRARY_MISSING = plain("Library missing");
    DYLD_ERROR = opening("{Dyld Error} Message").scan_only();
    [opening("{DYLD, }").scan_only(), opening("{\"DYLD}").scan_only()]
}

/// The header of the latest report, which may be in an earlier passage than its termination reason.
#[derive(Default)]
pub struct CrashReport {
    program: Option<Name>,
    arch: Option<Arch>,
}

impl CrashReport {
    /// Adds the details of the reports in `text` to `errors`. Returns whether `text` contains any
    /// part of a report.
    pub fn annotate(&mut self, text: &[u8], errors: &mut Vec<Located>) -> bool {
        // The alternatives, in order, with samples from an `.ips` file and from a text report:
        // - the program: `"procPath" : "/app/tool"`, `Path: /app/tool`
        // - its architecture: `"cpuType" : "ARM-64"`, `Code Type: ARM-64`
        // - a bad signature: `"namespace" : "CODESIGNING"`, `Namespace CODESIGNING`
        // - dyld's summary: `"indicator" : "Library missing"`, `DYLD, [0x1] Library missing`
        // - any other sign that dyld ended the process: `Dyld Error Message`
        let fields = pattern! {
            "\"", PROC_PATH, r#"" *: *"(?<path>[^"\n]+)|\bPath: +(?<line>/)"#,
            "|(?:\"", CPU_TYPE, r#"" *: *"|"#, CODE_TYPE, " +)(?<cpu>ARM-64|X86-64)",
            "|(?<signature>", CODESIGNING, r#"|Reason: +CODESIGNING|"namespace" *: *"CODESIGNING""#,
            r"|\(", SIGNATURE_INVALID, r"\))",
            r#"|(?:Namespace DYLD, Code \w+,? |DYLD, \[0x\w+\] |"indicator" *: *")"#,
            "(?<indicator>", LIBRARY_MISSING, "|Symbol missing|Wrong version|Wrong architecture)",
            "|", DYLD_ERROR, r#"|"namespace" *: *"DYLD"|Description: +DYLD,"#,
        };
        let fields: Vec<_> = fields.captures_iter(text).collect();
        errors.sort_by_key(|(offset, _)| *offset);
        let mut terminations = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            let offset = field.get_match().start();
            if let Some(path) = field.name("path") {
                self.program = Some(Name::new(path.as_bytes()));
            } else if let Some(path) = field.name("line") {
                self.program = names::path_at(&text[path.start()..]);
            } else if let Some(cpu) = field.name("cpu") {
                let is_arm = cpu.as_bytes() == b"ARM-64";
                self.arch = Some(if is_arm { Arch::Arm64 } else { Arch::X86_64 });
            } else {
                let next = fields.get(index + 1);
                let end = next.map_or(text.len(), |next| next.get_match().start());
                let index_of = |offset| errors.partition_point(|(at, _)| *at < offset);
                let following = index_of(offset)..index_of(end);
                // Only the first error belongs to this report. Later ones are from other processes.
                if let Some((_, error)) = errors[following]
                    .iter_mut()
                    .find(|(_, error)| error.runtime == Runtime::MacOs)
                {
                    self.describe(error);
                }
                if let Some(error) = self.termination_error(field, &text[offset..]) {
                    terminations.push((offset, error));
                }
            }
        }
        errors.extend(terminations);
        !fields.is_empty()
    }

    /// Fills in the program and its architecture.
    fn describe(&self, error: &mut LoggedError) {
        error.program = error.program.take().or_else(|| self.program.clone());
        error.arch = self.arch.or(error.arch);
    }

    /// Returns the error that a termination reason implies by itself. If the report also has dyld's
    /// full message, `distinct` later merges the two.
    fn termination_error(&self, field: &Captures, rest: &[u8]) -> Option<LoggedError> {
        let mut error = if field.name("signature").is_some() {
            let indicator = pattern!(TASKGATED, "|Invalid Page|Launch Constraint Violation");
            // The detail follows within the same termination reason, so only 200 bytes are
            // searched.
            let found = indicator.find(&rest[..rest.len().min(200)]);
            LoggedError {
                image: self.program.clone(),
                reason: found.map(|found| Name::new(found.as_bytes())),
                ..LoggedError::dyld(LogKind::Signature)
            }
        } else {
            let indicator = field.name("indicator")?.as_bytes();
            let kind = if indicator.starts_with_str("Symbol") {
                LogKind::Symbol
            } else {
                LogKind::Library
            };
            // The summary names nothing, so it counts as a message that was cut off.
            LoggedError {
                cut_off: true,
                ..LoggedError::dyld(kind)
            }
        };
        self.describe(&mut error);
        Some(error)
    }
}
