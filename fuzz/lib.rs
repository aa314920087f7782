//! Code shared by the fuzz targets: parsing a binary completely, and checking that edits read back.

use std::sync::Arc;

use dyldoc::fuzzing::model::macho::SignatureProblem;
use dyldoc::fuzzing::model::{Binary, Edit, Format, Image, Kind, Name, Version};
use dyldoc::fuzzing::{self, Policy, Rewritten, Source};

const NEW_NAME: &str = "/a name that is longer than the old one/libnew.1";

/// Parses the file, runs dyld's validation on it, and reads its symbols.
pub fn inspect(file: &dyn Source) -> Option<Binary> {
    let binary = fuzzing::read(file).ok()?;
    for image in &binary.images {
        assert!(image.offset + image.size <= file.len());
        for version in [Version::new(10, 11), Version::new(15, 4), Policy::NEWEST] {
            fuzzing::rejection(Policy(version), image);
        }
        let Ok(symbols) = fuzzing::read_symbols(file, image) else {
            continue;
        };
        for name in symbols
            .import_names()
            .iter()
            .chain(&symbols.export_names().unwrap_or_default())
            .take(64)
        {
            symbols.exports(name);
        }
    }
    Some(binary)
}

/// Runs [`check_edit`] with edits that grow, shrink and repair the file.
pub fn edit_in_every_way(file: &Arc<dyn Source>, binary: &Binary) {
    let first = &binary.images[0];
    let mut growing = vec![
        Edit::AddRpath("/a/new/rpath".into()),
        Edit::SetInstallName("libnamed.2".into()),
    ];
    if let Some(dependency) = first.dependencies.first() {
        growing.push(Edit::ChangeDependency {
            old: dependency.name.clone(),
            new: NEW_NAME.into(),
        });
    }
    let mut shrinking = vec![
        Edit::DropRepeatedRpaths,
        Edit::TrimCommands,
        Edit::DropOptionalCommands,
    ];
    shrinking.extend(first.rpaths.first().cloned().map(Edit::DeleteRpath));
    let repairing = match binary.format() {
        Format::MachO => vec![Edit::Resign],
        Format::Elf => vec![Edit::AddDependency(NEW_NAME.into()), Edit::AlignSegments],
    };
    for edits in [growing, shrinking, repairing] {
        check_edit(file, binary, &edits);
    }
}

/// Checks that `edits` either fail, or produce a file that has the requested names and can be
/// restored to the original.
pub fn check_edit(file: &Arc<dyn Source>, binary: &Binary, edits: &[Edit]) {
    let Ok(edited) = fuzzing::edit(&**file, binary, b"leaf", edits) else {
        return;
    };
    let inverse = edited.rewrite.inverse(file).unwrap();
    let new = Arc::new(Rewritten {
        old: file.clone(),
        rewrite: edited.rewrite,
    });
    let read_back = fuzzing::read(&*new).expect("an edited file can be read");
    assert_eq!(read_back.archs(), binary.archs());
    for (before, after) in binary.images.iter().zip(&read_back.images) {
        let mut expected = Names::of(before);
        edits.iter().for_each(|edit| expected.apply(before, edit));
        assert_eq!(Names::of(after), expected, "{edits:?}");
        check_signature(&*new, before, after, edits);
    }
    let restored = Rewritten {
        old: new,
        rewrite: inverse,
    };
    assert!(restored.head(u64::MAX).unwrap() == file.head(u64::MAX).unwrap());
}

/// A valid signature stays valid, and signing again makes any signature valid.
fn check_signature(new: &dyn Source, before: &Image, after: &Image, edits: &[Edit]) {
    let fault = |image: &Image| Some(image.macho()?.signature.as_ref()?.fault.clone());
    let must_be_valid = match fault(before) {
        None => edits.contains(&Edit::Resign) && before.macho().is_some() && before.arch.is_arm64(),
        Some(None) => true,
        Some(Some(SignatureProblem::StaleHeader)) => edits
            .iter()
            .any(|e| matches!(e, Edit::Resign | Edit::RehashHeader)),
        Some(Some(SignatureProblem::Damaged(_))) => edits.contains(&Edit::Resign),
    };
    if must_be_valid {
        assert_eq!(fault(after), Some(None), "{edits:?}");
    }
    if edits.contains(&Edit::Resign) {
        assert_eq!(fuzzing::macho::stale_pages(new, after), Ok(Vec::new()));
    }
}

/// A simple reference model of the edits, to compare the real editors with.
#[derive(Debug, PartialEq)]
struct Names {
    install_name: Option<Name>,
    /// Sorted.
    dependencies: Vec<Name>,
    rpaths: Vec<Name>,
}

impl Names {
    fn of(image: &Image) -> Self {
        let mut dependencies: Vec<_> = image
            .dependencies
            .iter()
            .map(|dependency| dependency.name.clone())
            .collect();
        dependencies.sort();
        Self {
            install_name: image.install_name.clone(),
            dependencies,
            rpaths: image.rpaths.clone(),
        }
    }

    fn apply(&mut self, image: &Image, edit: &Edit) {
        let is_elf = image.elf().is_some();
        let takes_a_name = if is_elf {
            image.kind == Kind::Library
        } else {
            image.install_name.is_some()
        };
        match edit {
            Edit::SetInstallName(name) if takes_a_name => self.install_name = Some(name.clone()),
            Edit::ChangeDependency { old, new } => {
                self.dependencies
                    .iter_mut()
                    .filter(|name| *name == old)
                    .for_each(|name| *name = new.clone());
            }
            Edit::AddDependency(name) => {
                let is_filter = |linkage: fuzzing::model::Linkage| linkage.weak || linkage.reexport;
                if !image
                    .dependencies
                    .iter()
                    .any(|known| known.name == *name && !is_filter(known.linkage))
                {
                    self.dependencies.push(name.clone());
                }
            }
            Edit::AddRpath(rpath) if !self.rpaths.contains(rpath) => {
                self.rpaths.push(rpath.clone())
            }
            Edit::DeleteRpath(rpath) => {
                if let Some(index) = self.rpaths.iter().position(|known| known == rpath) {
                    self.rpaths.remove(index);
                }
            }
            Edit::DropRepeatedRpaths => {
                let mut seen = std::collections::HashSet::new();
                self.rpaths.retain(|rpath| seen.insert(rpath.clone()));
            }
            _ => {}
        }
        self.dependencies.sort();
        // An rpath with a single empty entry cannot be stored, so the editor writes ".".
        if is_elf && self.rpaths == [Name::default()] {
            self.rpaths = vec![".".into()];
        }
    }
}
