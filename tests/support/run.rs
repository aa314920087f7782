//! The status and output of a command that has ended, and assertions about them.

use std::process::Command;

use serde_json::Value;

use super::json::strings;

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}{}", self.stdout, self.stderr))
    }

    /// The findings of one severity, from JSON output.
    #[track_caller]
    pub fn findings(&self, severity: &str) -> Vec<Value> {
        self.json()["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|f| f["severity"] == severity)
            .cloned()
            .collect()
    }

    /// The codes of the findings of one severity.
    #[track_caller]
    pub fn codes(&self, severity: &str) -> Vec<String> {
        let findings = self.findings(severity);
        strings(&findings, "code")
            .into_iter()
            .map(String::from)
            .collect()
    }

    /// The one finding of a severity, which must have this code.
    #[track_caller]
    pub fn only(&self, severity: &str, code: &str) -> Value {
        assert_eq!(self.codes(severity), [code], "{}", self.stdout);
        self.findings(severity).remove(0)
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in\n{text}");
    }
}
