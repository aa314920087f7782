//! The plug-ins without which a shipped library cannot work. No load command names them.

use super::Tree;
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::LibraryName;

/// The constructors that open Qt's platform plug-in, and abort without one.
const QT_APPLICATIONS: [&str; 2] = ["_ZN15QGuiApplicationC", "_ZN12QApplicationC"];

fn is_qt_gui(path: &Name) -> bool {
    let stem = LibraryName::parse(&path.leaf()).stem;
    ["QtGui", "libQt5Gui", "libQt6Gui"]
        .iter()
        .any(|own| stem.eq_ignore_ascii_case(own.as_bytes()))
}

/// One finding for each program that uses QtGui, in a tree that ships it without a platform plug-in.
pub fn missing(tree: &Tree, machine: &Machine) -> Vec<Finding> {
    let files = &tree.inventory.binaries;
    let paths = || files.iter().map(|file| &file.file.path);
    if tree.question != Question::Portable
        || !paths().any(|path| is_qt_gui(path) && !tree.has_fixed_place(path))
        || paths()
            .any(|path| path.parent().leaf() == "platforms" && path.leaf().starts_with(b"libq"))
    {
        return Vec::new();
    }
    let is_client = |file: &&Subject| {
        let mut needs = file.binary.images[0].dependencies.iter();
        file.binary.kind() == Kind::Executable
            && (needs.any(|need| is_qt_gui(&need.name))
                || machine.imports_any(file, &QT_APPLICATIONS))
    };
    let finding = |program: &Subject| {
        let is_opened = machine.imports_any(program, &QT_APPLICATIONS);
        Finding::new(
            tree.question,
            Issue::NoQtPlatformPlugin { is_opened },
            &program.file.path,
        )
        .advising(Advice::ShipQtPlatformPlugin(program.binary.format()))
    };
    files.iter().filter(is_client).map(finding).collect()
}
