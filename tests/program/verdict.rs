//! One verdict: status 0 only for what was checked.

mod baseline;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod linux;
mod mac;
mod unchecked;

use crate::support::{Run, items, strings};

/// Requires the verdict `unknown`, for exactly these codes, each with a way to get an answer.
#[track_caller]
fn assert_unknown(run: Run, codes: &[&str]) {
    let report = run.expect(2).json();
    assert_eq!(report["verdict"], "unknown");
    assert_eq!(
        strings(items(&report["unchecked"]), "code"),
        codes,
        "{report:#}"
    );
    for entry in items(&report["unchecked"]) {
        let mut findings = items(&report["findings"]);
        let finding = findings
            .find(|one| one["message"] == entry["reason"])
            .unwrap();
        assert_eq!(finding["image"], entry["path"]);
        assert_ne!(items(&finding["fixes"]).count(), 0, "{finding:#}");
    }
}

/// Requires status 0 without a warning.
#[track_caller]
fn assert_quiet(run: Run) -> Run {
    let run = run.expect(0);
    assert!(run.codes("warning").is_empty(), "{}", run.stdout);
    run
}
