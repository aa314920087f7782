//! Parses macOS crash reports: `.ips`, its translation into text, and the older `.crash`.
//!
//! A report contains dyld's own message, which the other parsers find as they would in a log. This
//! parser adds the process's path and architecture from the report's header. It also turns the
//! *termination reason* into an error, since a kill for a bad signature leaves no other message.

use std::ops::Range;

use regex::bytes::{Captures, Regex};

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

const MAX_REASON_BYTES: usize = 200;

/// The header of the latest report. It is kept because a log is parsed one passage at a time, and
/// the termination reason may be in a later one.
#[derive(Default)]
pub struct CrashReport {
    program: Option<Name>,
    arch: Option<Arch>,
}

/// Matches the fields of a report. The examples are from an `.ips` file and from a text report.
fn field_regex() -> &'static Regex {
    pattern! {
        // `"procPath" : "/app/tool"`, `Path: /app/tool`
        "\"", PROC_PATH, r#"" *: *"(?<json_path>[^"\n]+)|\bPath: +(?<path_start>/)"#,
        // `"cpuType" : "ARM-64"`, `Code Type: ARM-64`
        "|(?:\"", CPU_TYPE, r#"" *: *"|"#, CODE_TYPE, " +)(?<cpu>ARM-64|X86-64)",
        // The rest are termination reasons. `"namespace" : "CODESIGNING"`, `Namespace CODESIGNING`
        "|(?<signature>", CODESIGNING, r#"|Reason: +CODESIGNING|"namespace" *: *"CODESIGNING""#,
        r"|\(", SIGNATURE_INVALID, r"\))",
        // `"indicator" : "Library missing"`, `DYLD, [0x1] Library missing`
        r#"|(?:Namespace DYLD, Code \w+,? |DYLD, \[0x\w+\] |"indicator" *: *")"#,
        "(?<indicator>", LIBRARY_MISSING, "|Symbol missing|Wrong version|Wrong architecture)",
        // Any other sign that dyld ended the process: `"namespace" : "DYLD"`, `Dyld Error Message`
        "|", DYLD_ERROR, r#"|"namespace" *: *"DYLD"|Description: +DYLD,"#,
    }
}

impl CrashReport {
    /// Adds the details of the reports in `text` to `errors`, which the other parsers found in it.
    /// Returns whether `text` contains any part of a report.
    pub fn annotate(&mut self, text: &[u8], errors: &mut Vec<Located>) -> bool {
        let fields: Vec<_> = field_regex().captures_iter(text).collect();
        errors.sort_by_key(|it| it.offset);
        let mut terminations = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            if let Some(path) = field.name("json_path") {
                self.program = Some(Name::new(path.as_bytes()));
            } else if let Some(path) = field.name("path_start") {
                self.program = names::path_at(&text[path.start()..]);
            } else if let Some(cpu) = field.name("cpu") {
                let is_arm = cpu.as_bytes() == b"ARM-64";
                self.arch = Some(if is_arm { Arch::Arm64 } else { Arch::X86_64 });
            } else {
                let offset = field.get_match().start();
                let next = fields.get(index + 1);
                let end = next.map_or(text.len(), |next| next.get_match().start());
                // Only the first error belongs to this report. Later ones are from other processes.
                if let Some(error) = first_dyld_error(errors, offset..end) {
                    self.add_header_to(error);
                }
                if let Some(error) = self.termination_error(field, &text[offset..]) {
                    terminations.push(Located { offset, error });
                }
            }
        }
        errors.extend(terminations);
        !fields.is_empty()
    }

    fn add_header_to(&self, error: &mut LoggedError) {
        error.program = error.program.take().or_else(|| self.program.clone());
        error.arch = self.arch.or(error.arch);
    }

    /// Returns the error that a termination reason implies by itself. If the report also has dyld's
    /// full message, the two are merged later. `rest` is the text from the reason on.
    fn termination_error(&self, field: &Captures, rest: &[u8]) -> Option<LoggedError> {
        let mut error = LoggedError::dyld(LogKind::Library);
        if field.name("signature").is_some() {
            (error.kind, error.image) = (LogKind::Signature, self.program.clone());
            let details = pattern!(TASKGATED, "|Invalid Page|Launch Constraint Violation");
            let detail = details.find(&rest[..rest.len().min(MAX_REASON_BYTES)]);
            error.reason = detail.map(|detail| Name::new(detail.as_bytes()));
        } else {
            if field.name("indicator")?.as_bytes() == b"Symbol missing" {
                error.kind = LogKind::Symbol;
            }
            // The indicator names nothing, so it counts as a message that was cut off.
            error.cut_off = true;
        }
        self.add_header_to(&mut error);
        Some(error)
    }
}

fn first_dyld_error(sorted: &mut [Located], within: Range<usize>) -> Option<&mut LoggedError> {
    let start = sorted.partition_point(|it| it.offset < within.start);
    let end = sorted.partition_point(|it| it.offset < within.end);
    let mut errors = sorted[start..end].iter_mut().map(|it| &mut it.error);
    errors.find(|error| error.runtime == Runtime::MacOs)
}
