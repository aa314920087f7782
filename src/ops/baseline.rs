//! A baseline: the findings that a project has accepted, as sorted lines of text.
//!
//! A line has a finding's severity, code, file, library and symbol, with tabs between them. It holds no wording, no
//! path above the checked directories and no version of a wheel, so it stays true in another checkout or release.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;

use super::{Error, Problem};
use crate::diagnose::audit::Inventory;
use crate::model::{Assumption, Code, Finding, Issue, Misfit, Name, Report, Severity};
use crate::package::{self, wheel};
use crate::write;

const HEADER: &str = "# The findings that `dyldoc check --baseline` accepts: severity, code, file, library, symbol.\n";
const MAX_SIZE: u64 = 256 << 20;

pub struct Baseline {
    file: Name,
    lines: BTreeSet<String>,
}

impl Baseline {
    pub fn read(file: &Path) -> Result<Self, Error> {
        let mut text = String::new();
        std::fs::File::open(file)
            .and_then(|opened| {
                DecodeReaderBytes::new(opened.take(MAX_SIZE)).read_to_string(&mut text)
            })
            .map_err(|error| unusable(file, None, error.to_string()))?;
        let mut lines = BTreeSet::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim))
        {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if line
                .split('\t')
                .nth(1)
                .is_none_or(|code| code.parse::<Code>().is_err())
            {
                let why = "it is no finding; `dyldoc check --write-baseline` writes a baseline";
                return Err(unusable(file, Some(number), why.into()));
            }
            lines.insert(line.to_owned());
        }
        let file = Name::from_os(file);
        Ok(Self { file, lines })
    }

    /// Only an earlier baseline is replaced.
    pub fn write(file: &Path, report: &Report, inventory: &Inventory) -> Result<Self, Error> {
        if file.exists() {
            Self::read(file)?;
        }
        let base = base_of(inventory);
        let lines: BTreeSet<String> = report
            .findings
            .iter()
            .flat_map(|finding| lines_of(finding, &base))
            .collect();
        let text = lines
            .iter()
            .fold(HEADER.to_owned(), |text, line| text + line + "\n");
        write::replace_file(file, text.as_bytes())
            .map_err(|error| unusable(file, None, error.to_string()))?;
        let file = Name::from_os(file);
        Ok(Self { file, lines })
    }

    /// Takes the findings that it lists out of a report.
    pub fn apply(self, report: &mut Report, inventory: &Inventory) {
        let (base, mut met, mut known) = (base_of(inventory), BTreeSet::new(), 0);
        report.findings.retain(|finding| {
            let lines = lines_of(finding, &base);
            let is_known = !lines.is_empty() && lines.iter().all(|line| self.lines.contains(line));
            known += usize::from(is_known);
            met.extend(lines);
            !is_known
        });
        report.assumptions.push(Assumption::Baseline {
            stale: self.lines.difference(&met).count(),
            file: self.file,
            known,
        });
    }
}

/// The directory that holds all that was named.
fn base_of(inventory: &Inventory) -> Name {
    let directory_of = |top: &Name| {
        if inventory.archives.contains(top) {
            top.parent()
        } else {
            top.clone()
        }
    };
    let outer = inventory.trees.iter().filter(|top| {
        !inventory
            .trees
            .iter()
            .any(|other| other != *top && top.is_under(other))
    });
    let directories: Vec<Name> = outer
        .map(directory_of)
        .chain(inventory.named.iter().map(Name::parent))
        .collect();
    let mut above = directories
        .first()
        .into_iter()
        .flat_map(Name::and_ancestors);
    above
        .find(|base| directories.iter().all(|directory| directory.is_under(base)))
        .unwrap_or("/".into())
}

/// One for each symbol, so that a further one is new. A note has none.
fn lines_of(finding: &Finding, base: &Name) -> Vec<String> {
    let severity = match finding.severity() {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => return Vec::new(),
    };
    let file: Name = match &finding.image {
        Some(path) if path == base => ".".into(),
        Some(path) => path
            .inside(base)
            .map_or(path.leaf(), |inside| without_versions(&inside)),
        None => "-".into(),
    };
    let library = match &finding.dependency {
        Some(name) if name.is_absolute() => name.leaf(),
        name => name.clone().unwrap_or("-".into()),
    };
    let start = format!(
        "{severity}\t{}\t{}\t{library}",
        finding.code(),
        file.decomposed()
    );
    if let Issue::BrokenPromise(Misfit::Newer { needs, .. }, _) = &finding.issue {
        return vec![format!("{start}\t{needs}")];
    }
    if finding.symbols.is_empty() {
        return vec![start];
    }
    finding
        .symbols
        .iter()
        .map(|symbol| format!("{start}\t{symbol}"))
        .collect()
}

fn without_versions(path: &Name) -> Name {
    let parts = path.components().map(Name::new);
    let parts = parts.map(|part| {
        if package::is_packed(&part) {
            wheel::without_version(&part)
        } else {
            part
        }
    });
    Name::new(bstr::join("/", parts))
}

fn unusable(file: &Path, line: Option<usize>, why: String) -> Error {
    let file = Name::from_os(file);
    Error::new(Problem::BadConfig {
        file,
        line,
        why: Name::new(why),
    })
}
