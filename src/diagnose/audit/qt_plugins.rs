//! Checks that a tree that ships QtGui also ships a Qt platform plug-in. Qt opens the plug-in with
//! `dlopen`, so no simulated load would notice that it is missing.

use super::AuditedTree;
use crate::model::*;
use crate::package::LibraryName;

/// How the mangled constructors of `QGuiApplication` and `QApplication` start. They open Qt's
/// platform plug-in, such as `platforms/libqxcb.so`, and abort without one.
const QT_APPLICATIONS: [&str; 2] = ["_ZN15QGuiApplicationC", "_ZN12QApplicationC"];

fn is_qt_gui(path: &Name) -> bool {
    let stem = LibraryName::parse(&path.leaf()).stem;
    ["QtGui", "libQt5Gui", "libQt6Gui"]
        .iter()
        .any(|known| stem.eq_ignore_ascii_case(known.as_bytes()))
}

fn is_platform_plugin(path: &Name) -> bool {
    path.parent().leaf() == "platforms" && path.leaf().starts_with(b"libq")
}

/// Returns one finding for each program that uses QtGui, if the plug-in is missing.
pub fn check(tree: &AuditedTree) -> Vec<Finding> {
    if tree.question != Question::Portable {
        return Vec::new();
    }
    let mut paths = tree.inventory.paths();
    let ships_qt_gui = paths.any(|path| is_qt_gui(path) && !tree.has_fixed_location(path));
    if !ships_qt_gui || tree.inventory.paths().any(is_platform_plugin) {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for program in &tree.inventory.binaries {
        if program.binary.kind() != Kind::Executable {
            continue;
        }
        let is_opened = tree.machine.imports_any(program, &QT_APPLICATIONS);
        if is_opened || program.binary.images[0].dependency_names().any(is_qt_gui) {
            let issue = Issue::NoQtPlatformPlugin { is_opened };
            let advice = Advice::ShipQtPlatformPlugin(program.binary.format());
            let finding = Finding::new(tree.question, issue, &program.file.path);
            findings.push(finding.with_advice(advice));
        }
    }
    findings
}
