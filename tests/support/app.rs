//! An app with one of everything that a seal lists.

use super::Sandbox;
use super::macho::Macho;

pub const MAIN: &str = "A.app/Contents/MacOS/A";
pub const HELPER: &str = "A.app/Contents/Helpers/H.app/Contents/MacOS/H";
pub const TOOL: &str = "A.app/Contents/MacOS/tool";
pub const KIT: &str = "A.app/Contents/Frameworks/Kit.framework/Versions/A/Kit";
pub const PLUG_IN: &str = "A.app/Contents/PlugIns/P.bundle/Contents/MacOS/P";
pub const LIBRARY: &str = "A.app/Contents/Frameworks/liba.dylib";
pub const SEAL: &str = "A.app/Contents/_CodeSignature/CodeResources";

pub fn info(executable: &str, kind: &str) -> String {
    format!(
        "<?xml version=\"1.0\"?><plist version=\"1.0\"><dict>\
         <key>CFBundleExecutable</key><string>{executable}</string>\
         <key>CFBundleIdentifier</key><string>org.example.{executable}</string>\
         <key>CFBundleName</key><string>{executable}</string>\
         <key>CFBundlePackageType</key><string>{kind}</string></dict></plist>"
    )
}

/// `A.app`, with no seal. `build` gives each binary its slices and its signature.
pub fn write(sandbox: &Sandbox, build: impl Fn(Macho) -> Vec<u8>) {
    let kit = "@rpath/Kit.framework/Versions/A/Kit";
    let main = Macho::executable().rpath("@loader_path/../Frameworks");
    for (path, image) in [
        (MAIN, main.needs(kit).needs("@rpath/liba.dylib")),
        (HELPER, Macho::executable()),
        (TOOL, Macho::executable()),
        (KIT, Macho::dylib(kit)),
        (PLUG_IN, Macho::bundle()),
        (LIBRARY, Macho::dylib("@rpath/liba.dylib")),
    ] {
        sandbox.chmod(sandbox.write(path, build(image)), 0o755);
    }
    for (path, text) in [
        ("Info.plist", info("A", "APPL")),
        ("Helpers/H.app/Contents/Info.plist", info("H", "APPL")),
        ("PlugIns/P.bundle/Contents/Info.plist", info("P", "BNDL")),
        (
            "Frameworks/Kit.framework/Versions/A/Resources/Info.plist",
            info("Kit", "FMWK"),
        ),
    ] {
        sandbox.write(format!("A.app/Contents/{path}"), text);
    }
    for path in [
        "PkgInfo",
        "Resources/icon.icns",
        "Resources/a & <b> é.txt",
        "Resources/Base.lproj/Main.nib",
        "Resources/fr.lproj/Main.strings",
        "Resources/fr.lproj/locversion.plist",
        "SharedSupport/notes.txt",
        "Frameworks/Kit.framework/Versions/A/Resources/kit.txt",
    ] {
        sandbox.write(format!("A.app/Contents/{path}"), path);
    }
    for (path, target) in [
        ("Resources/alias.icns", "icon.icns"),
        ("Frameworks/liba.1.dylib", "liba.dylib"),
        ("Frameworks/Kit.framework/Versions/Current", "A"),
        ("Frameworks/Kit.framework/Kit", "Versions/Current/Kit"),
        (
            "Frameworks/Kit.framework/Resources",
            "Versions/Current/Resources",
        ),
    ] {
        sandbox.link(format!("A.app/Contents/{path}"), target);
    }
}

/// Signed by the linker for arm64, and unsigned for Intel, as a build leaves it.
pub fn as_linked(image: Macho) -> Vec<u8> {
    use super::macho::{Arch, Signing, Universal};
    let intel = image.clone().arch(Arch::X86_64).unsigned();
    Universal::of([intel, image.signed(Signing::by_linker())]).bytes()
}
