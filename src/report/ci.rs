//! Findings for CI services: SARIF 2.1.0, and GitHub's annotations.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::Style;
use super::explain::{explanation, paragraphs};
use super::findings::is_shown;
use super::worded::{Finding, Report};
use crate::model::{Code, Name, Severity};

fn full_message(finding: &Finding) -> String {
    let causes = finding
        .causes
        .iter()
        .map(|cause| format!("cause[{}]: {}", cause.code, cause.message));
    let fixes = finding
        .fixes
        .iter()
        .map(|fix| match fix.commands.is_empty() {
            true => format!("fix: {}", fix.summary),
            false => format!("fix: {}", fix.commands.join(" && ")),
        });
    std::iter::once(finding.message.clone())
        .chain(causes)
        .chain(fixes)
        .collect::<Vec<_>>()
        .join("\n")
}

fn shown<'a>(findings: &'a [Finding], style: &Style) -> impl Iterator<Item = &'a Finding> {
    findings
        .iter()
        .filter(|finding| is_shown(finding, style, true))
}

/// SARIF reads braces as placeholders, and brackets as links.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('{', "{{").replace('}', "}}").replace("](", "\\](") })
}

fn notification(text: impl AsRef<str>) -> Value {
    json!({ "level": "note", "message": message(text.as_ref()) })
}

fn uri(path: &Name) -> String {
    let scheme = if path.is_absolute() { "file://" } else { "" };
    scheme.to_owned() + &path.percent_encoded(b"/")
}

/// A binary has no lines, but GitHub shows no result without one.
fn location(file: &Name) -> Value {
    let region = json!({ "startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1 });
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri(file) }, "region": region } })
}

/// It lets a service know a finding again in the next run, so it must not depend on the wording.
fn fingerprint(finding: &Finding, file: Option<&Name>) -> String {
    let code = Name::new(finding.code.to_string());
    let parts = [Some(&code), file, finding.dependency.as_ref()];
    let parts = parts.map(|part| part.map_or(&[][..], |name| name));
    format!("{:016x}:1", xxh3_64(&parts.join(&0)))
}

pub fn sarif(report: &Report, style: &Style) -> Value {
    let findings: Vec<&Finding> = shown(&report.findings, style).collect();
    let mut codes: Vec<Code> = findings.iter().map(|finding| finding.code).collect();
    codes.sort();
    codes.dedup();
    let rule = |&code: &Code| {
        let text = explanation(code);
        let paragraphs: Vec<String> = paragraphs(code).collect();
        // GitHub takes up to 1,024 characters.
        let (summary, full) = (
            &paragraphs[0],
            console::truncate_str(&paragraphs.join(" "), 1000, "...").into_owned(),
        );
        json!({ "id": code, "shortDescription": { "text": summary }, "fullDescription": { "text": full }, "help": { "text": text, "markdown": text } })
    };
    let result = |finding: &Finding| {
        let file = finding.image.as_ref().map(|image| style.path(image));
        json!({
            "ruleId": finding.code,
            "ruleIndex": codes.binary_search(&finding.code).expect("collected above"),
            "level": finding.severity,
            "message": message(&full_message(finding)),
            "locations": file.iter().map(location).collect::<Vec<_>>(),
            "partialFingerprints": { "primaryLocationLineHash": fingerprint(finding, file.as_ref()) },
        })
    };
    let rules: Vec<Value> = codes.iter().map(rule).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "dyldoc", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "invocations": [{
                "executionSuccessful": report.unchecked.is_empty(),
                "toolExecutionNotifications": report.assumptions.iter().map(notification).collect::<Vec<_>>(),
            }],
            "results": findings.into_iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

pub fn github(findings: &[Finding], style: &Style) -> String {
    let data = |text: &str| {
        text.replace('%', "%25")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let line = |finding: &Finding| {
        let command = if finding.severity == Severity::Note {
            "notice".into()
        } else {
            finding.severity.to_string()
        };
        let file = finding
            .image
            .as_ref()
            .map(|image| format!("file={},", property(&style.path(image).to_string())));
        format!(
            "::{command} {}title={}::{}\n",
            file.unwrap_or_default(),
            finding.code,
            data(&full_message(finding))
        )
    };
    shown(findings, style).map(line).collect()
}
