//! Findings for CI services: SARIF 2.1.0, and GitHub's annotations.

use serde_json::{Value, json};

use super::Style;
use super::explain::explanation;
use super::worded::Finding;
use crate::model::{Code, Name, Severity};

fn full_message(finding: &Finding) -> String {
    let causes = finding
        .distinct_causes()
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

fn uri(path: &Name) -> String {
    let scheme = if path.is_absolute() { "file://" } else { "" };
    scheme.to_owned() + &path.percent_encoded(b"/")
}

pub fn sarif(findings: &[Finding], style: &Style) -> Value {
    let mut codes: Vec<Code> = findings.iter().map(|finding| finding.code).collect();
    codes.sort();
    codes.dedup();
    let rule = |&code: &Code| {
        let text = explanation(code);
        let summary = text.split("\n\n").next().unwrap_or(text);
        json!({ "id": code, "shortDescription": { "text": summary }, "help": { "text": text, "markdown": text } })
    };
    let result = |finding: &Finding| {
        let location = |image| json!({ "physicalLocation": { "artifactLocation": { "uri": uri(&style.path(image)) } } });
        // SARIF reads braces as placeholders, and brackets as links.
        let text = full_message(finding)
            .replace('{', "{{")
            .replace('}', "}}")
            .replace("](", "\\](");
        json!({
            "ruleId": finding.code,
            "ruleIndex": codes.binary_search(&finding.code).expect("collected above"),
            "level": finding.severity,
            "message": { "text": text },
            "locations": finding.image.iter().map(location).collect::<Vec<_>>(),
        })
    };
    let rules: Vec<Value> = codes.iter().map(rule).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "dyldoc", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "results": findings.iter().map(result).collect::<Vec<_>>(),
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
    findings.iter().map(line).collect()
}
