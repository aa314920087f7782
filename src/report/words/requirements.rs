//! The oldest system that runs something, and what that means in the names that people know.

use super::symbols::readable;
use super::terms;
use crate::model::{Demand, Name, Requirement};

/// `None` for the version that a file was simply built with. `symbols` are the imports behind it.
pub fn demand(demand: &Demand, symbols: &[Name]) -> Option<String> {
    Some(match (demand, symbols.first()) {
        (Demand::BuildVersion, _) => return None,
        (Demand::SymbolVersion(version), Some(symbol)) => {
            format!("{version} for {}", readable(symbol))
        }
        (Demand::SymbolVersion(name) | Demand::Library(name) | Demand::Symbol(name), _) => {
            name.to_string()
        }
        (Demand::PackedRelocations, _) => "DT_RELR".into(),
        (Demand::SoftFloat, _) => "Arm's soft-float ABI".into(),
        (Demand::X86Level(level), _) => format!("an x86-64-v{level} CPU"),
    })
}

/// `macOS`, `iOS`, `glibc`.
pub fn system(requirement: &Requirement) -> String {
    requirement
        .platform
        .map_or(terms(requirement.runtime).runtime.into(), |platform| {
            platform.to_string()
        })
}

/// `image` is the path to show for the file that sets it.
pub fn runs_on(requirement: &Requirement, image: &Name) -> String {
    use super::optional;

    let Requirement {
        arch,
        version,
        x86_level,
        ..
    } = requirement;
    let meaning = match requirement.platform {
        Some(_) => " and later".into(),
        None => format!(": {}", distributions(requirement)),
    };
    let level = optional(*x86_level, |level| format!(" level v{level}"));
    let why = optional(demand(&requirement.demand, &[]), |demand| {
        format!("{demand} in ")
    });
    let others = match requirement.files - 1 {
        0 => String::new(),
        count => format!(" and {}", super::plural(count, "other file")),
    };
    format!(
        "runs on {} {version}{meaning} ({arch}{level}; minimum set by {why}{image}{others})",
        system(requirement)
    )
}

/// The first release of each distribution that has the C library. Ubuntu's are those with long support.
fn distributions(requirement: &Requirement) -> String {
    type Releases = &'static [(&'static str, &'static str)];
    const DEBIAN: Releases = &[
        ("7", "2.13"),
        ("8", "2.19"),
        ("9", "2.24"),
        ("10", "2.28"),
        ("11", "2.31"),
        ("12", "2.36"),
        ("13", "2.41"),
    ];
    const UBUNTU: Releases = &[
        ("12.04", "2.15"),
        ("14.04", "2.19"),
        ("16.04", "2.23"),
        ("18.04", "2.27"),
        ("20.04", "2.31"),
        ("22.04", "2.35"),
        ("24.04", "2.39"),
        ("26.04", "2.43"),
    ];
    const RHEL: Releases = &[
        ("5", "2.5"),
        ("6", "2.12"),
        ("7", "2.17"),
        ("8", "2.28"),
        ("9", "2.34"),
        ("10", "2.39"),
    ];
    const ALPINE: Releases = &[
        ("3.0", "1.1.0"),
        ("3.13", "1.2.2"),
        ("3.16", "1.2.3"),
        ("3.18", "1.2.4"),
        ("3.20", "1.2.5"),
    ];

    let (distributions, others): (&[(&str, Releases)], _) = match requirement.runtime.is_alpines() {
        true => (&[("Alpine", ALPINE)], "Debian, Ubuntu or RHEL"),
        false => (
            &[("Debian", DEBIAN), ("Ubuntu", UBUNTU), ("RHEL", RHEL)],
            "Alpine",
        ),
    };
    let first = |(name, releases): &(&str, Releases)| {
        let has_it = |libc: &str| libc.parse().is_ok_and(|libc| requirement.version <= libc);
        Some(format!(
            "{name} {}",
            releases.iter().find(|(_, libc)| has_it(libc))?.0
        ))
    };
    match distributions
        .iter()
        .filter_map(first)
        .collect::<Vec<_>>()
        .join(", ")
    {
        none if none.is_empty() => format!("only the newest distributions; not {others}"),
        some => format!("{some} and later; not {others}"),
    }
}
