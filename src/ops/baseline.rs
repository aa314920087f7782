//! Baseline files, which list the findings that a project has accepted.
//!
//! Each line holds a finding's severity, code, file, library and symbol, separated by tabs, and the
//! lines are sorted. A line contains no message text, no path above the checked directories and no
//! wheel version, so it still matches in another checkout or release. For example:
//!
//! ```text
//! error  library-not-loaded  bin/tool  libz.so.1
//! ```

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;

use super::Error;
use super::config::invalid_file;
use crate::diagnose::audit::Inventory;
use crate::model::{Assumption, Code, Finding, Issue, Name, PlatformMismatch, Report, Severity};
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
        let opened = std::fs::File::open(file).map_err(|error| Error::config_io(file, error))?;
        let read = DecodeReaderBytes::new(opened.take(MAX_SIZE)).read_to_string(&mut text);
        read.map_err(|error| Error::config_io(file, error))?;
        // U+FEFF is the byte order mark that some editors add.
        let text = text.trim_start_matches('\u{feff}');
        let mut lines = BTreeSet::new();
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let code = line.split('\t').nth(1).unwrap_or_default();
            if code.parse::<Code>().is_err() {
                let why = "this line is not a valid baseline entry; \
                    create a baseline with `dyldoc check --write-baseline`";
                return Err(invalid_file(file, Some(number), why));
            }
            lines.insert(line.to_owned());
        }
        let file = Name::from_os(file);
        Ok(Self { file, lines })
    }

    /// Writes the report's findings to `file`. Fails if the file exists and is not a baseline.
    pub fn write(file: &Path, report: &Report, inventory: &Inventory) -> Result<Self, Error> {
        if file.exists() {
            Self::read(file)?;
        }
        let base = common_dir(inventory);
        let mut lines = BTreeSet::new();
        for finding in &report.findings {
            lines.extend(baseline_lines(finding, &base));
        }
        let mut text = HEADER.to_owned();
        text.extend(lines.iter().map(|line| format!("{line}\n")));
        write::replace_file(file, text.as_bytes())
            .map_err(|error| Error::config_io(file, error))?;
        let file = Name::from_os(file);
        Ok(Self { file, lines })
    }

    /// Removes the accepted findings from `report`, and notes how many lines no longer match any.
    pub fn apply(self, report: &mut Report, inventory: &Inventory) {
        let base = common_dir(inventory);
        let mut seen = BTreeSet::new();
        let mut known = 0;
        report.findings.retain(|finding| {
            let lines = baseline_lines(finding, &base);
            let is_known = !lines.is_empty() && lines.iter().all(|line| self.lines.contains(line));
            known += usize::from(is_known);
            seen.extend(lines);
            !is_known
        });
        report.assumptions.push(Assumption::Baseline {
            stale: self.lines.difference(&seen).count(),
            file: self.file,
            known,
        });
    }
}

/// The deepest directory that contains every checked path. A baseline's paths are relative to it.
fn common_dir(inventory: &Inventory) -> Name {
    // `named` are the single files, and `trees` the directories and opened archives.
    let mut dirs: Vec<Name> = inventory.named.iter().map(Name::parent).collect();
    for tree in &inventory.trees {
        let mut others = inventory.trees.iter().filter(|other| *other != tree);
        if others.any(|other| tree.is_under(other)) {
            continue;
        }
        if inventory.archives.contains(tree) {
            dirs.push(tree.parent());
        } else {
            dirs.push(tree.clone());
        }
    }
    let mut candidates = dirs.iter().take(1).flat_map(Name::self_and_ancestors);
    let common = candidates.find(|base| dirs.iter().all(|dir| dir.is_under(base)));
    common.unwrap_or("/".into())
}

/// The baseline lines for a finding. Each missing symbol has its own line, so that one more missing
/// symbol counts as a new finding. Notes have no lines.
fn baseline_lines(finding: &Finding, base: &Name) -> Vec<String> {
    let severity = match finding.severity() {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => return Vec::new(),
    };
    let file: Name = match &finding.image {
        Some(path) if path == base => ".".into(),
        Some(path) => match path.inside(base) {
            Some(relative) => without_versions(&relative),
            None => path.leaf(),
        },
        None => "-".into(),
    };
    let library = match &finding.dependency {
        Some(name) if name.is_absolute() => name.leaf(),
        name => name.clone().unwrap_or("-".into()),
    };
    // File systems differ in how they normalize Unicode names.
    let (code, file) = (finding.code(), file.decomposed());
    let prefix = format!("{severity}\t{code}\t{file}\t{library}");
    // The needed OS version takes the symbol's place, so that a still newer one is a new finding.
    if let Issue::DeclaredPlatformMismatch(PlatformMismatch::Newer { needs, .. }, _) =
        &finding.issue
    {
        return vec![format!("{prefix}\t{needs}")];
    }
    if finding.symbols.is_empty() {
        return vec![prefix];
    }
    let symbols = finding.symbols.iter();
    symbols.map(|name| format!("{prefix}\t{name}")).collect()
}

/// Removes the version from the name of each wheel in `path`.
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
