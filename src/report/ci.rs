//! Formats findings for CI services, as SARIF 2.1.0 or as GitHub Actions annotations.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::Style;
use super::explain::{explanation, paragraphs};
use super::findings::{Mode, is_shown};
use super::worded::{WordedFinding, WordedReport};
use crate::model::{Code, Name, Severity};

/// The finding's message, followed by one line for each cause and each fix.
fn full_message(finding: &WordedFinding) -> String {
    let mut text = finding.message.clone();
    for cause in &finding.causes {
        text += &format!("\ncause[{}]: {}", cause.code, cause.message);
    }
    for fix in &finding.fixes {
        text += "\nfix: ";
        if fix.commands.is_empty() {
            text += &fix.summary;
        } else {
            text += &fix.commands.join(" && ");
        }
    }
    text
}

fn shown<'a>(findings: &'a [WordedFinding], style: &Style) -> Vec<&'a WordedFinding> {
    let is_shown = |finding: &&WordedFinding| is_shown(finding, style, Mode::Audit);
    findings.iter().filter(is_shown).collect()
}

/// A SARIF message object. Escapes braces and `](`, which SARIF treats as placeholders and links.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('{', "{{").replace('}', "}}").replace("](", "\\](") })
}

/// A SARIF location. A binary has no lines, but GitHub hides results that have no line number.
fn location(file: &Name) -> Value {
    let scheme = if file.is_absolute() { "file://" } else { "" };
    let uri = scheme.to_owned() + &file.percent_encoded(b"/");
    let region = json!({ "startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1 });
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": region } })
}

/// Identifies a finding across runs, so it must not depend on the message's wording. The form is
/// GitHub's `HASH:OCCURRENCE`.
fn fingerprint(finding: &WordedFinding, file: Option<&Name>) -> String {
    let code = Name::new(finding.code.to_string());
    let parts = [Some(&code), file, finding.dependency.as_ref()];
    let parts = parts.map(|part| part.map_or(&[][..], |name| name));
    format!("{:016x}:1", xxh3_64(&parts.join(&b'\0')))
}

/// The SARIF rule for a code, with the text from `dyldoc explain`.
fn rule(code: Code) -> Value {
    let help = explanation(code);
    let paragraphs: Vec<String> = paragraphs(code).collect();
    // GitHub allows up to 1,024 characters.
    let full = console::truncate_str(&paragraphs.join(" "), 1000, "...").into_owned();
    json!({
        "id": code,
        "shortDescription": { "text": paragraphs[0] },
        "fullDescription": { "text": full },
        "help": { "text": help, "markdown": help },
    })
}

pub fn sarif(report: &WordedReport, style: &Style) -> Value {
    let findings = shown(&report.findings, style);
    let mut codes: Vec<Code> = findings.iter().map(|finding| finding.code).collect();
    codes.sort();
    codes.dedup();
    let mut results = Vec::new();
    for finding in findings {
        let file = finding.image.as_ref().map(|image| style.path(image));
        results.push(json!({
            "ruleId": finding.code,
            "ruleIndex": codes.binary_search(&finding.code).expect("collected above"),
            "level": finding.severity,
            "message": message(&full_message(finding)),
            "locations": file.iter().map(location).collect::<Vec<_>>(),
            "partialFingerprints": {
                "primaryLocationLineHash": fingerprint(finding, file.as_ref()),
            },
        }));
    }
    let note = |text: &String| json!({ "level": "note", "message": message(text) });
    let notifications: Vec<Value> = report.assumptions.iter().map(note).collect();
    let rules: Vec<Value> = codes.into_iter().map(rule).collect();
    let driver = json!({ "name": "dyldoc", "version": env!("CARGO_PKG_VERSION"), "rules": rules });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": driver },
            "invocations": [{
                "executionSuccessful": report.unchecked.is_empty(),
                "toolExecutionNotifications": notifications,
            }],
            "results": results,
        }],
    })
}

/// One workflow command per finding: `::error file=PATH,title=CODE::MESSAGE`.
pub fn github(findings: &[WordedFinding], style: &Style) -> String {
    let mut text = String::new();
    for finding in shown(findings, style) {
        text += match finding.severity {
            Severity::Error => "::error ",
            Severity::Warning => "::warning ",
            Severity::Note => "::notice ",
        };
        if let Some(image) = &finding.image {
            text += &format!("file={},", escape_property(&style.path(image).to_string()));
        }
        let message = escape_data(&full_message(finding));
        text += &format!("title={}::{message}\n", finding.code);
    }
    text
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
