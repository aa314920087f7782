//! Apple's strict rules for a bundle's layout and for the rules of its seal.

use super::*;
use crate::support::skip;

const FRAMEWORK: &str = "A.app/Contents/Frameworks/Kit.framework";

/// A seal that lists nothing. It has the rules that a bundle without resources needs, and `more`.
pub fn empty_seal(more: &str) -> String {
    format!(
        "<plist><dict><key>files</key><dict/><key>rules</key><dict/><key>files2</key><dict/>\
         <key>rules2</key><dict><key>^.*</key><true/><key>^Info\\.plist$</key>\
         <dict><key>omit</key><true/><key>weight</key><real>20</real></dict>{more}</dict></dict></plist>"
    )
}

/// A change to the layout of an app. Paths count from the app, and `Kit` stands for its framework.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    File(&'static str, u32),
    Link(&'static str, &'static str),
    Fifo(&'static str),
    Remove(&'static str),
    /// Moves something, and leaves a link with this text in its place.
    Divert(&'static str, &'static str),
}

impl Change {
    pub fn apply(self, sandbox: &Sandbox) {
        let full = |path: &str| match path.strip_prefix("Kit/") {
            Some(inner) => sandbox.path(FRAMEWORK).join(inner),
            None => sandbox.path("A.app").join(path),
        };
        match self {
            Self::File(path, mode) => sandbox.chmod(sandbox.write(full(path), "x"), mode),
            Self::Link(path, text) => {
                if full(path).is_symlink() {
                    fs::remove_file(full(path)).unwrap();
                }
                sandbox.link(full(path), text);
            }
            Self::Fifo(path) => drop(Run::of(Command::new("mkfifo").arg(full(path))).expect(0)),
            Self::Remove(path) => fs::remove_file(full(path)).unwrap(),
            Self::Divert(path, text) => {
                fs::rename(full(path), full(path).with_file_name(text)).unwrap();
                sandbox.link(full(path), text);
            }
        }
    }
}

/// Each with what dyldoc and the verifier say of it.
#[rustfmt::skip]
pub const REFUSED: [(Change, &str, &str); 21] = {
    use Change::*;
    [
        (File("README", 0o644), "README is in a location that the signature cannot", "README is not sealed"),
        (File("module.map", 0o644), "module.map is in a location that the signature cannot", "module.map is not sealed"),
        (File(".DS_Store", 0o755), ".DS_Store is in a location that the signature cannot", ".DS_Store is not sealed"),
        (File("Kit/Icon\r", 0o644), "is in a location that the signature cannot", "is not sealed"),
        (File("Kit/Versions/notes", 0o644), "notes should be a directory", "not a version"),
        (Link("Kit/Versions/B", "A"), "B should be a directory", "not a version"),
        (Link("Kit/Versions/Current", "../Versions/A"), "a symlink to a version directory", "does not name a version"),
        (Remove("Kit/Versions/Current"), "a symlink to a version directory", "no current version"),
        (Link("Kit/Resources", "../Kit.framework/Versions/A/Resources"), "link to Versions/Current/Resources", "the current version"),
        (Remove("Kit/Versions/A/Resources/Info.plist"), "Info.plist is missing", "has no Info.plist"),
        (Divert("Contents/Info.plist", "Other.plist"), "Info.plist should be a regular file", "not a regular file"),
        (Divert("Contents/MacOS/A", "B"), "that are regular files", "not a regular file"),
        (Divert("Contents", "Real"), "Contents should be a directory", "not a directory"),
        (Fifo("Contents/Resources/pipe"), "pipe should be a regular file", "special file"),
        (Link("Contents/Resources/.DS_Store", "icon.icns"), ".DS_Store should be a regular file", "link named"),
        (Link("Contents/_CodeSignature/CodeLink", "CodeResources"), "CodeLink should be a regular file", "not a regular file"),
        (Link("Contents/Resources/alias.icns", "absent"), "is broken", "leads"),
        (Link("Contents/Resources/alias.icns", "../.."), "outside the bundle", "leads"),
        (Link("Contents/Resources/alias.icns", "/System/../etc"), "outside the bundle", "leads"),
        (Link("Contents/Resources/alias.icns", "../Info.plist"), "that the signature does not cover", "leads"),
        (Link("Contents/Resources/alias.icns", "../PkgInfo"), "that the signature does not cover", "leads"),
    ]
};

#[track_caller]
pub fn assert_refused(sandbox: &Sandbox, check: &str, verifier: &str) {
    if tool("python3").is_some() {
        let mut script = Command::new(project("scripts/verify-seal.py"));
        let verdict = Run::of(script.arg(sandbox.path("A.app"))).expect(1);
        assert_says(&verdict.stderr, &[verifier]);
    }
    assert_says(&complaints(sandbox, "A.app"), &[check]);
}

#[test]
fn each_fault_of_layout_is_reported() {
    let sealed = sealed_app();
    for (change, check, verifier) in REFUSED {
        let sandbox = Sandbox::new();
        sandbox.copy(sealed.path("A.app"), "A.app");
        change.apply(&sandbox);
        assert_refused(&sandbox, check, verifier);
    }
}

#[test]
fn no_seal_is_written_over_a_fault_of_layout() {
    for (change, reason, _) in REFUSED {
        let sandbox = Sandbox::new();
        app::write(&sandbox, app::as_linked);
        change.apply(&sandbox);
        let run = sandbox.run(["bundle", "A.app"]);
        assert_says(
            &(run.stdout + &run.stderr),
            &["could not be re-signed", reason],
        );
        assert!(!sandbox.path(SEAL).exists(), "{change:?}");
    }
}

#[test]
fn what_strict_validation_tolerates_is_sealed() {
    use Change::*;
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    for change in [
        File(".DS_Store", 0o644),
        File("Icon\r", 0o644),
        File("Kit/module.map", 0o644),
        File("Kit/Versions/.DS_Store", 0o644),
        Link("Kit/Resources", "./Versions/A/Resources"),
        Link("Kit/Headers", "Versions/Current/Headers"),
        Link(
            "Kit/Versions/A/Resources/icon",
            "../../../../../Resources/icon.icns",
        ),
        Link("Contents/Resources/program", "../MacOS/A"),
        Link("Contents/Resources/fonts", "/System/Library/Fonts"),
        Link("Contents/CodeResources", "_CodeSignature/CodeResources"),
    ] {
        change.apply(&sandbox);
    }
    sandbox.run(["bundle", "A.app"]).expect(0);
    judge(&sandbox, "scripts/verify-seal.py", "A.app", 0);
    assert_eq!(complaints(&sandbox, "A.app"), "");
}

/// The judges compare a link's text with the seal first, so these links have to be sealed.
#[test]
fn a_sealed_link_is_refused_for_where_it_leads() {
    for (text, check, verifier) in [
        ("absent", "is broken", "leads nowhere"),
        ("..", "outside the bundle", "out of the bundle"),
        ("/System/../etc", "outside the bundle", "out of the bundle"),
        ("Info.plist", "the signature does not cover", "not sealed"),
        (
            "_CodeSignature/CodeResources",
            "the signature does not cover",
            "not sealed",
        ),
    ] {
        let entry = format!(
            "files2</key><dict><key>link</key><dict><key>symlink</key><string>{text}</string></dict></dict>"
        );
        let sandbox = app_sealed_with(&empty_seal("").replace("files2</key><dict/>", &entry));
        sandbox.link("A.app/Contents/link", text);
        assert_refused(&sandbox, check, verifier);
    }
}

pub fn app_sealed_with(seal: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let info = app::info("A", "APPL");
    let signing = Signing::ad_hoc().sealing(info.as_bytes(), seal.as_bytes());
    sandbox.write(MAIN, Macho::executable().signed(signing).bytes());
    sandbox.write("A.app/Contents/Info.plist", info);
    sandbox.write(SEAL, seal);
    sandbox
}

#[test]
fn an_obsolete_seal_is_reported_and_made_anew() {
    assert_sealed(&app_sealed_with(&empty_seal("")), "A.app");
    let omit = "<key>^Headers/</key><dict><key>omit</key><true/></dict>";
    for (seal, check, verifier) in [
        (empty_seal(omit), "omits ^Headers/", "weak"),
        (
            empty_seal("<key>^Docs/</key><false/>"),
            "omits ^Docs/",
            "weak",
        ),
        (
            empty_seal("").replace("^.*", "^Resources/"),
            "cover every file",
            "weak",
        ),
        (
            empty_seal("").replace("2</key>", "3</key>"),
            "version 1",
            "version 1",
        ),
    ] {
        for words in [&["bundle", "A.app"][..], &["fix", "--resign", "A.app"]] {
            let sandbox = app_sealed_with(&seal);
            assert_refused(&sandbox, check, verifier);
            // A new seal approves the files that the old one left out.
            assert_says(
                &sandbox.run(["fix", "A.app"]).stdout,
                &["nothing to change"],
            );
            sandbox.run(words).expect(0);
            assert_sealed(&sandbox, "A.app");
        }
    }
}

#[test]
fn a_stray_file_in_the_signature_dir_is_removed_and_the_signature_stays() {
    let sandbox = sealed_app();
    sandbox.write("A.app/Contents/_CodeSignature/CodeSignature", "");
    assert_sealed(&sandbox, "A.app");
    let main = sandbox.read(MAIN);
    sandbox.write("A.app/Contents/_CodeSignature/CodeDirectory", "old");
    assert_refused(
        &sandbox,
        "CodeDirectory is in a location",
        "more than the seal",
    );
    assert_says(
        &sandbox.run(["bundle", "A.app"]).expect(0).stdout,
        &["CodeDirectory", "removed"],
    );
    assert_sealed(&sandbox, "A.app");
    assert!(sandbox.read(MAIN) == main);
}

#[test]
fn a_fault_deep_inside_a_seal_that_holds_stops_the_outer_seal() {
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    let inner = format!("{FRAMEWORK}/Versions/A/Helpers/H.app");
    sandbox.copy(sandbox.path("A.app/Contents/Helpers/H.app"), &inner);
    sandbox.run(["bundle", "A.app"]).expect(0);
    let seal = sandbox.read(SEAL);
    sandbox.write(format!("{inner}/README"), "");
    sandbox.write("A.app/Contents/Resources/new", "");
    assert_says(
        &sandbox.run(["bundle", "A.app"]).stdout,
        &["in H.app, README"],
    );
    assert!(sandbox.read(SEAL) == seal);
}

#[test]
fn a_copied_framework_gets_the_info_plist_that_it_lacks() {
    let sandbox = Sandbox::new();
    let library = sandbox
        .path("Foo.framework/Versions/A/Foo")
        .display()
        .to_string();
    sandbox.write(&library, app::as_linked(Macho::dylib(&library)));
    sandbox.link("Foo.framework/Versions/Current", "A");
    sandbox.link("Foo.framework/Foo", "Versions/Current/Foo");
    sandbox.write(MAIN, app::as_linked(Macho::executable().needs(&library)));
    sandbox.write("A.app/Contents/Info.plist", app::info("A", "APPL"));
    let before = snapshot(&sandbox.dir);
    for (words, app) in [
        (&["bundle", "-v", "A.app"][..], "A.app"),
        (&["bundle", "-v", "A.app", "-o", "B.app"], "B.app"),
    ] {
        assert_says(
            &sandbox.run(words).expect(0).stdout,
            &["this minimal Info.plist"],
        );
        assert_sealed(&sandbox, app);
        sandbox.run(["undo"]).expect(0);
        assert!(snapshot(&sandbox.dir) == before);
    }
}

#[test]
fn finder_information_and_resource_forks_are_refused() {
    let prefix = if cfg!(target_os = "linux") {
        "user."
    } else {
        ""
    };
    for (path, attribute) in [
        ("A.app", "com.apple.FinderInfo"),
        (MAIN, "com.apple.ResourceFork"),
        (FRAMEWORK, "com.apple.FinderInfo"),
        ("A.app/Contents/Resources/icon.icns", "com.apple.FinderInfo"),
    ] {
        let sandbox = sealed_app();
        if xattr::set(sandbox.path(path), format!("{prefix}{attribute}"), &[1; 32]).is_err() {
            skip::<()>("a volume with extended attributes");
            return;
        }
        assert_refused(&sandbox, attribute, "forbidden attribute");
        let loose = Macho::executable().signed(Signing::by_team("TEAM"));
        xattr::set(
            sandbox.write("tool", loose.bytes()),
            format!("{prefix}{attribute}"),
            &[1; 32],
        )
        .unwrap();
        strict_files::assert_refused(&sandbox, "tool", "forbidden attribute", attribute);
        fs::remove_dir_all(sandbox.path(SEAL).parent().unwrap()).unwrap();
        for words in [
            &["bundle", "A.app"][..],
            &["bundle", "A.app", "-o", "B.app"],
        ] {
            assert_says(
                &sandbox.run(words).stdout,
                &["could not be re-signed", attribute],
            );
        }
    }
}
