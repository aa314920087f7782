//! Findings for the faults that only ELF has: hidden libraries, symbol versions, alignment and the interpreter.

use bstr::ByteSlice;
use foldhash::HashSet;

use super::Doctor;
use crate::loader;
use crate::loader::ldso::{LAST_TO_CHECK_P_ALIGN, Table, is_part_of_glibc, release_of};
use crate::model::elf::{
    Fault, FaultKind, Misalignment, PAGE_SIZE, Segment, VersionNeed, split_version,
};
use crate::model::*;
use crate::target::Case;

/// Each costs a search of the folders nearby.
const MAX_STRAYS: usize = 64;

pub fn findings(doctor: &Doctor, graph: &Graph, supplied: &[bool]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for faults in graph
        .elf_faults
        .chunk_by(|a, b| a.image == b.image)
        .filter(|faults| !supplied[faults[0].image])
    {
        let patient = Patient {
            doctor,
            graph,
            id: faults[0].image,
            node: &graph.nodes[faults[0].image],
        };
        let is_orphan = |fault: &Fault| matches!(fault.kind, FaultKind::OrphanedNeed { .. });
        let names = if faults.iter().any(is_orphan) {
            patient.stray_names()
        } else {
            Vec::new()
        };
        let strays: Vec<Finding> = names.iter().map(|name| patient.stray(name)).collect();
        // The orphaned needs are the evidence for the strays, so the last chance to restore those is together.
        let available = names
            .iter()
            .zip(&strays)
            .filter(|(name, stray)| !stray.found.is_empty() || doctor.scope.excludes(name));
        let restore = |name: &Name| Change::Edit {
            file: patient.node.path.clone(),
            edit: Edit::AddDependency(name.clone()),
        };
        let restorations: Vec<Change> = available.map(|(name, _)| restore(name)).collect();
        for fault in faults {
            if matches!(&fault.kind, FaultKind::MissingVersions { file, .. } if doctor.scope.excludes(file))
            {
                continue;
            }
            let mut finding = patient.finding(fault);
            if let Some(alone) = finding
                .remedies
                .first()
                .filter(|_| is_orphan(fault) && !restorations.is_empty())
            {
                let changes = [&alone.changes[..], &restorations].concat();
                finding.remedies.insert(
                    0,
                    Remedy {
                        changes,
                        ..alone.clone()
                    },
                );
            }
            findings.push(finding);
        }
        findings.extend(strays);
    }
    findings
}

/// One image at fault.
struct Patient<'a> {
    doctor: &'a Doctor<'a>,
    graph: &'a Graph,
    id: NodeId,
    node: &'a Node,
}

fn listed<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    const SHOWN: usize = 4;
    let names: Vec<String> = names.into_iter().map(Name::to_string).collect();
    match names.len().checked_sub(SHOWN) {
        None | Some(0) => names.join(", "),
        Some(more) => format!("{} and {more} more", names[..SHOWN].join(", ")),
    }
}

impl Patient<'_> {
    fn finding(&self, fault: &Fault) -> Finding {
        let severity = if fault.fatal {
            Severity::Error
        } else {
            Severity::Warning
        };
        let finding = match &fault.kind {
            FaultKind::OrphanedNeed {
                need,
                loaded,
                search,
            } => self.orphan(fault, need, loaded.as_ref(), search),
            FaultKind::MissingVersions {
                file,
                library,
                missing,
                present,
                by_release,
            } => self.versions(file, library, missing, present, *by_release),
            FaultKind::Misaligned(segments) => self.misaligned(fault, segments),
            FaultKind::Interpreter { attempt, standard } => {
                self.interpreter(attempt, standard.as_ref())
            }
        };
        Finding {
            severity,
            loader_message: fault.loader_message.clone(),
            ..finding
        }
    }

    /// `predicate` reads on from the file's name.
    fn about(&self, code: Code, dependency: Option<&Name>, predicate: String) -> Finding {
        let message = format!("{} {predicate}", self.node.path.leaf());
        Finding::new(Severity::Note, code, message).about(&self.node.path, dependency)
    }

    fn by_hand(&self, summary: &str, edit: Edit) -> Fix {
        Fix::described_edit(
            summary,
            Change::Edit {
                file: self.node.path.clone(),
                edit,
            },
        )
    }

    fn tried(&self, attempts: &[Attempt]) -> Vec<Tried> {
        let told = |Attempt {
                        path,
                        rule,
                        outcome,
                        ..
                    }: &Attempt| Tried {
            path: path.clone(),
            rule: self.graph.describe(rule),
            outcome: outcome.to_string(),
        };
        attempts.iter().map(told).collect()
    }

    fn symbols(&self) -> Option<Table> {
        Table::of(self.doctor.machine, self.node)?.ok()
    }

    fn orphan(
        &self,
        fault: &Fault,
        need: &VersionNeed,
        loaded: Option<&Name>,
        search: &[Attempt],
    ) -> Finding {
        let name = &need.file;
        let is_listed = self
            .graph
            .edges_of(self.id)
            .iter()
            .any(|edge| edge.dependency.name == *name);
        let predicate = match is_listed {
            true => format!("needs versions of {name}, but a version need cannot hold a $ token"),
            false => format!("needs versions of {name}, but has no DT_NEEDED entry for it"),
        };
        let mut finding = self.about(Code::OrphanedVersionNeed, Some(name), predicate);
        finding.notes.push(match (loaded, &fault.loader_message) {
            (Some(_), _) => {
                "it loads only while something else asks for that library first, by that name"
                    .into()
            }
            (None, Some(_)) => {
                "the loader stops at the assertion `needed != NULL', and names no library".into()
            }
            (None, None) => {
                "this glibc is built without assertions, so the loader crashes without a word"
                    .into()
            }
        });
        if is_listed {
            finding.fixes.push(Fix::source(
                "give the library a plain DT_SONAME, and put the token in a run path",
            ));
            return finding;
        }
        let found = |path: &Name, remark: &str| Found {
            path: path.clone(),
            remark: remark.into(),
        };
        match (
            loaded,
            search
                .last()
                .filter(|attempt| attempt.outcome.is_accepted()),
        ) {
            (Some(path), _) => finding.found.push(found(path, "loaded by something else")),
            (None, Some(Attempt { path, rule, .. })) => {
                let remark = format!("the loader would find it: {}", self.graph.describe(rule));
                finding.found.push(found(path, &remark));
            }
            (None, None) => {
                finding.tried = self.tried(search);
                match self.doctor.locate(self.graph, self.id, name) {
                    Some(path) => finding
                        .found
                        .push(found(&path, "not on the loader's search path")),
                    None => finding.causes.push(Cause::new(
                        Code::NotInstalled,
                        format!("{name} cannot be found."),
                    )),
                }
            }
        }
        finding.fixes.push(self.by_hand(
            "restore the DT_NEEDED entry",
            Edit::AddDependency(name.clone()),
        ));
        finding.fixes.push(Fix::source(
            "keep the entry instead of using patchelf --remove-needed; \
             `auditwheel repair --exclude` and `dyldoc check --exclude` accept libraries that users supply",
        ));
        finding.remedies.push(Remedy::edit(
            &self.node.path,
            Edit::AddDependency(name.clone()),
        ));
        finding
    }

    /// The library names in the string table that nothing refers to. Removing a `DT_NEEDED` entry leaves one behind.
    fn stray_names(&self) -> Vec<Name> {
        let (Some(table), Some(image)) = (self.symbols(), &self.node.image) else {
            return Vec::new();
        };
        let Some(elf) = image.elf() else {
            return Vec::new();
        };
        let versions = elf
            .version_needs
            .iter()
            .flat_map(|need| &need.versions)
            .chain(&elf.version_definitions);
        let in_use = (image.dependencies.iter().map(|dependency| &dependency.name))
            .chain(&image.install_name)
            .chain(elf.version_needs.iter().map(|need| &need.file))
            .chain(versions.map(|version| &version.name));
        // A renamed library leaves its old name behind too: auditwheel makes libx.so.1 into libx-0a1b2c3d.so.1.
        let mut stems = HashSet::default();
        for leaf in in_use.map(Name::leaf).chain([self.node.path.leaf()]) {
            let stem = library_stem(&leaf).unwrap_or(&leaf);
            stems.extend([
                Name::new(stem),
                Name::new(stem.rsplit_once_str("-").map_or(stem, |(front, _)| front)),
            ]);
        }
        let is_stray =
            |text: &&[u8]| library_stem(text).is_some_and(|stem| stems.insert(Name::new(stem)));
        table
            .strings()
            .filter(is_stray)
            .take(MAX_STRAYS)
            .map(Name::new)
            .collect()
    }

    fn stray(&self, name: &Name) -> Finding {
        let predicate = format!("seems to have had its DT_NEEDED entry for {name} removed too");
        let mut finding = self.about(Code::OrphanedVersionNeed, Some(name), predicate);
        finding
            .notes
            .push("the name is still in the string table, where nothing refers to it".into());
        finding.fixes.push(self.by_hand(
            "restore the DT_NEEDED entry",
            Edit::AddDependency(name.clone()),
        ));
        let Some(path) = self.doctor.locate(self.graph, self.id, name) else {
            return finding;
        };
        let supplied = self.unbound_supplied_by(&path).unwrap_or(0);
        finding.found.push(Found {
            path,
            remark: format!("has {supplied} of the symbols that nothing else supplies"),
        });
        finding
    }

    fn unbound_supplied_by(&self, path: &Name) -> Option<usize> {
        let file = self.doctor.machine.target.file(path, Case::Exact)?;
        let library = Table::read(
            self.doctor.machine,
            &file,
            &self.doctor.machine.binary(&file).ok()?.images[0],
        )
        .ok()?;
        let unbound = self
            .graph
            .unbound
            .iter()
            .filter(|unbound| unbound.client == self.id);
        let unbound: HashSet<&Name> = unbound.map(|unbound| &unbound.symbol).collect();
        let own = self.symbols()?;
        Some(
            own.imports
                .iter()
                .filter(|import| unbound.contains(&import.name) && library.supplies(import))
                .count(),
        )
    }

    fn versions(
        &self,
        file: &Name,
        library: &Name,
        missing: &[Name],
        present: &[Name],
        release: Option<Version>,
    ) -> Finding {
        let mut missing: Vec<&Name> = missing.iter().collect();
        missing.sort_by_cached_key(|name| {
            std::cmp::Reverse((release_of(name), split_version(name).1))
        });
        let (wanted, (family, numbers)) = (missing[0], split_version(missing[0]));
        let family = if release_of(wanted).is_some() {
            b"GLIBC_"
        } else {
            family
        };
        let kin = present
            .iter()
            .filter(|name| split_version(name).0 == family);
        let newest = kin.max_by_key(|name| split_version(name).1);
        let has = match (release, newest) {
            (Some(release), _) => format!("but the target is glibc {release}"),
            (None, Some(newest)) => format!("whose newest is {newest}"),
            (None, None) if present.is_empty() => "which has no symbol versions".into(),
            (None, None) => format!("which has only {}", listed(present)),
        };
        let mut finding = self.about(
            Code::VersionNotFound,
            Some(file),
            format!("needs {wanted} of {file}, {has}"),
        );
        let is_older =
            release.is_some() || newest.is_some_and(|newest| split_version(newest).1 < numbers);
        let cause = match is_older {
            true => format!("It was linked against a newer {file} than the one that is loaded."),
            false => format!(
                "It was linked against a different build of {file} than the one that is loaded."
            ),
        };
        finding
            .causes
            .push(Cause::new(Code::IncompatibleVersion, cause));
        if release.is_none() {
            finding.found.push(Found {
                path: library.clone(),
                remark: format!("loaded; lacks {}", listed(missing.clone())),
            });
        }
        let missing: HashSet<&Name> = missing.into_iter().collect();
        if let Some(table) = self.symbols() {
            let imports = table
                .imports
                .iter()
                .filter(|import| import.file.as_ref() == Some(file));
            let affected = imports.filter(|import| {
                import
                    .version
                    .as_ref()
                    .is_some_and(|name| missing.contains(name))
            });
            finding.symbols = affected.map(|import| import.name.clone()).collect();
            finding.symbol = finding.symbols.first().cloned();
        }
        finding.fixes = match release_of(wanted).filter(|_| is_part_of_glibc(file)) {
            Some(since) => vec![
                Fix::advice(format!("run it on a system with glibc {since} or later")),
                Fix::source(
                    "build on the oldest system that it must run on, such as a manylinux image",
                ),
            ],
            None if loader::is_system(Format::Elf, library) => vec![
                Fix::advice(format!("install a {file} that has {wanted}")),
                Fix::source(format!(
                    "link against the {file} that it will run with, or ship the newer one"
                )),
            ],
            None => vec![
                Fix::advice(format!(
                    "replace {library}, or put a {file} that has {wanted} ahead of it in the search"
                )),
                Fix::source(format!("link against the {file} that it will run with")),
            ],
        };
        finding
    }

    fn misaligned(&self, fault: &Fault, segments: &[(Segment, Misalignment)]) -> Finding {
        let describe = |&(
            Segment {
                index,
                offset,
                address,
                align,
            },
            how,
        ): &(Segment, Misalignment)| {
            let differ = format!("offset {offset:#x} and address {address:#x} disagree modulo");
            format!("program header {index} (PT_LOAD): ")
                + &match how {
                    Misalignment::WithinPage => format!("{differ} the page size, {PAGE_SIZE:#x}"),
                    Misalignment::WithinAlign => format!("{differ} p_align, {align:#x}"),
                    Misalignment::SmallAlign => {
                        format!("p_align, {align:#x}, is not a multiple of the page size")
                    }
                }
        };
        let (worst, how) = segments[0];
        let refusers = match how {
            Misalignment::WithinPage if self.graph.context.executable == Some(self.id) => {
                "the kernel refuses".into()
            }
            Misalignment::WithinPage => "every glibc refuses".into(),
            _ => format!("glibc {LAST_TO_CHECK_P_ALIGN} and older refuse"),
        };
        let predicate = format!(
            "has a misaligned segment, number {}, which {refusers}",
            worst.index
        );
        let mut finding = self.about(Code::MisalignedSegment, None, predicate);
        finding.notes.extend(segments.iter().take(8).map(describe));
        if !fault.fatal {
            finding.notes.push(format!(
                "the target's glibc, {}, accepts it",
                self.graph.context.version
            ));
        }
        finding.fixes.push(Fix::source(
            "if patchelf 0.18.0 edited this file, use 0.17.2 or 0.19.2 instead",
        ));
        finding
            .remedies
            .push(Remedy::edit(&self.node.path, Edit::AlignSegments));
        finding
    }

    fn interpreter(&self, attempt: &Attempt, standard: Option<&Name>) -> Finding {
        let path = &attempt.path;
        let code = if matches!(attempt.outcome, Outcome::Outside(_)) {
            Code::NotPortable
        } else {
            Code::LibraryNotLoaded
        };
        let mut finding = self.about(
            code,
            Some(path),
            format!("cannot start without its interpreter, {path}"),
        );
        finding.tried = self.tried(std::slice::from_ref(attempt));
        finding
            .notes
            .push("a shell reports this as if the program itself were missing".into());
        match standard.filter(|&standard| standard != path) {
            Some(standard) => {
                let cause = "PT_INTERP names the loader of the machine that built it.";
                finding.causes.push(Cause::new(Code::StalePath, cause));
                finding.found.push(Found {
                    path: standard.clone(),
                    remark: "the target's own loader".into(),
                });
                let edit = Edit::ChangeDependency {
                    old: path.clone(),
                    new: standard.clone(),
                };
                finding
                    .fixes
                    .push(self.by_hand("use the target's loader", edit.clone()));
                finding.remedies.push(Remedy::edit(&self.node.path, edit));
            }
            None => {
                let arch = self.graph.context.arch;
                finding.causes.push(Cause::new(
                    Code::NotInstalled,
                    format!("The target has no glibc loader for {arch}."),
                ));
                finding.fixes.push(Fix::advice(format!(
                    "install glibc for {arch}, or use a base image that has it"
                )));
                finding.fixes.push(Fix::source(
                    "build for the target's own C library, or link statically",
                ));
            }
        }
        finding
    }
}

/// `libx` for `libx.so` and `libx.so.1.2`; `None` for text of any other shape.
fn library_stem(text: &[u8]) -> Option<&[u8]> {
    let (stem, version) = text.rsplit_once_str(".so")?;
    let is_plain = stem
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-+.".contains(byte));
    let is_version = version.first().is_none_or(|&first| first == b'.')
        && version.iter().all(|b| b".0123456789".contains(b));
    (stem.starts_with(b"lib") && is_plain && is_version).then_some(stem)
}
