//! Seals and entitlements, judged by `scripts/verify-seal.py`, by rcodesign and by an app that
//! Apple's codesign sealed.

mod developer_id;
mod strict_bundles;
mod strict_files;

use std::fs;
use std::process::Command;

use plist::Value;

use crate::support::app::{self, HELPER, KIT, LIBRARY, MAIN, PLUG_IN, SEAL, TOOL};
use crate::support::macho::{Macho, Signing, Stale};
use crate::support::{Run, Sandbox, assert_says, edit, installed, project, snapshot, text, tool};

type Damage<'a> = &'a dyn Fn(&Sandbox);

const ICLOUD: &str = "com.apple.developer.icloud-services";
const JIT: &str = "com.apple.security.cs.allow-jit";
const NO_VALIDATION: &str = "com.apple.security.cs.disable-library-validation";

fn sealed_app() -> Sandbox {
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    sandbox.run(["bundle", "A.app"]).expect(0);
    sandbox
}

#[track_caller]
fn judge(sandbox: &Sandbox, script: &str, path: &str, status: i32) {
    if tool("python3").is_some() {
        Run::of(Command::new(project(script)).arg(sandbox.path(path))).expect(status);
    }
}

#[track_caller]
fn assert_sealed(sandbox: &Sandbox, bundle: &str) {
    judge(sandbox, "scripts/verify-seal.py", bundle, 0);
    let run = sandbox
        .run_json(&format!("check --deep {bundle}"))
        .expect(0);
    assert_eq!(run.codes("warning"), [""; 0], "{}", run.stdout);
}

/// All that the findings about seals say.
fn complaints(sandbox: &Sandbox, bundle: &str) -> String {
    let warnings = sandbox
        .run_json(&format!("check {bundle}"))
        .findings("warning");
    let about_seals = warnings
        .iter()
        .filter(|finding| finding["code"] == "broken-seal");
    about_seals.map(ToString::to_string).collect()
}

fn entitlements(sandbox: &Sandbox, file: &str) -> String {
    sandbox.first_slice(file)["signature"]["entitlements"].to_string()
}

#[test]
fn bundle_seals_an_app_once_and_undo_takes_it_back() {
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    let before = snapshot(&sandbox.dir);
    let planned = sandbox.run(["bundle", "--dry-run", "A.app"]).expect(0);
    assert_says(
        &planned.stdout,
        &[SEAL, "the bundle is signed ad hoc", TOOL],
    );
    assert!(snapshot(&sandbox.dir) == before);

    sandbox.run(["bundle", "A.app"]).expect(0);
    assert_sealed(&sandbox, "A.app");
    for command in ["bundle", "fix"] {
        assert_says(
            &sandbox.run([command, "A.app"]).expect(0).stdout,
            &["nothing to change"],
        );
    }
    sandbox.run(["undo"]).expect(0);
    assert!(snapshot(&sandbox.dir) == before);

    sandbox
        .run(["bundle", "A.app", "-o", "out/A.app"])
        .expect(0);
    assert_sealed(&sandbox, "out/A.app");
    assert!(!sandbox.path(SEAL).exists());
}

#[test]
fn a_library_that_is_copied_in_is_under_the_seal() {
    let sandbox = sealed_app();
    let outside = sandbox.path("brew/libz.dylib").display().to_string();
    sandbox.write("brew/libz.dylib", app::as_linked(Macho::dylib(&outside)));
    sandbox.write(PLUG_IN, app::as_linked(Macho::bundle().needs(&outside)));
    sandbox.run(["bundle", "A.app"]).expect(0);
    assert_sealed(&sandbox, "A.app");
    assert_says(
        &String::from_utf8(sandbox.read(SEAL)).unwrap(),
        &["Frameworks/libz.dylib"],
    );
}

#[test]
fn rcodesign_lists_the_same_entries_and_hashes() {
    let Some(rcodesign) = installed("rcodesign/bin/rcodesign") else {
        return;
    };
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    // rcodesign lists this file in the legacy part, against its own rule and Apple's source.
    fs::remove_file(sandbox.path("A.app/Contents/Resources/fr.lproj/locversion.plist")).unwrap();
    let mut sign = Command::new(rcodesign);
    Run::of(
        sign.args(["sign", "A.app", "theirs/A.app"])
            .current_dir(&sandbox.dir),
    )
    .expect(0);
    sandbox.run(["bundle", "A.app"]).expect(0);

    // Two signers lay a signature out differently, so nested code has other hashes.
    let comparable = |path: String| {
        let mut seal = Value::from_file(sandbox.path(path))
            .unwrap()
            .into_dictionary()
            .unwrap();
        for entry in seal["files2"].as_dictionary_mut().unwrap().values_mut() {
            if entry.as_dictionary().unwrap().contains_key("requirement") {
                *entry = Value::from("code");
            }
        }
        seal
    };
    for home in [
        "",
        "/Helpers/H.app/Contents",
        "/PlugIns/P.bundle/Contents",
        "/Frameworks/Kit.framework/Versions/A",
    ] {
        let seal = format!("A.app/Contents{home}/_CodeSignature/CodeResources");
        let (ours, theirs) = (
            comparable(seal.clone()),
            comparable(format!("theirs/{seal}")),
        );
        for part in ["files", "files2", "rules", "rules2"] {
            assert_eq!(ours[part], theirs[part], "{part} of {seal}");
        }
    }
    assert_eq!(complaints(&sandbox, "theirs/A.app"), "");
}

#[test]
fn the_seal_that_apples_codesign_made_holds_and_ours_is_the_same() {
    let real = "materials/PyQt6/Qt6/lib/QtWebEngineCore.framework/Helpers/QtWebEngineProcess.app";
    let Some(real) = installed(real) else { return };
    let sandbox = Sandbox::new();
    sandbox.copy(real, "A.app");
    judge(&sandbox, "scripts/verify-seal.py", "A.app", 0);
    assert_eq!(complaints(&sandbox, "A.app"), "");

    let apples = sandbox.read(SEAL);
    fs::remove_dir_all(sandbox.path("A.app/Contents/_CodeSignature")).unwrap();
    assert_says(
        &complaints(&sandbox, "A.app"),
        &["CodeResources is missing"],
    );
    sandbox.run([
        "fix",
        "--resign",
        "--replace-certificate",
        "--exclude",
        "Qt",
        "A.app",
    ]);
    assert_eq!(
        String::from_utf8(sandbox.read(SEAL)),
        String::from_utf8(apples)
    );
    judge(&sandbox, "scripts/verify-seal.py", "A.app", 0);
}

#[test]
fn each_kind_of_damage_is_named_and_the_printed_command_cures_it() {
    let write = |path: &'static str| {
        move |sandbox: &Sandbox| drop(sandbox.write(format!("A.app/Contents/{path}"), "new"))
    };
    let remove = |path: &'static str| {
        move |sandbox: &Sandbox| fs::remove_file(sandbox.path("A.app/Contents").join(path)).unwrap()
    };
    let cases: [(Damage, &str); 11] = [
        (
            &write("Resources/icon.icns"),
            "Resources/icon.icns was modified",
        ),
        (&write("Resources/new.txt"), "Resources/new.txt was added"),
        (&write("MacOS/settings.ini"), "MacOS/settings.ini was added"),
        (
            &remove("Resources/Base.lproj/Main.nib"),
            "Resources/Base.lproj/Main.nib is missing",
        ),
        (
            &write("Frameworks/Kit.framework/Versions/A/Resources/kit.txt"),
            "Kit.framework is invalid: Resources/kit.txt",
        ),
        (
            &write("_CodeSignature/CodeResources"),
            "not a property list",
        ),
        (
            &remove("_CodeSignature/CodeResources"),
            "CodeResources is missing",
        ),
        (
            &|sandbox| {
                drop(sandbox.write("A.app/Contents/Info.plist", app::info("A", "APPL") + "\n"))
            },
            "Info.plist was modified",
        ),
        (
            &|sandbox| drop(edit(sandbox, &format!("-add_rpath @loader_path {KIT}"))),
            "Frameworks/Kit.framework is unsigned or was re-signed",
        ),
        (
            &|sandbox| drop(sandbox.write(HELPER, app::as_linked(Macho::executable()))),
            "MacOS/H has no signature that covers the bundle",
        ),
        (
            &|sandbox| {
                remove("Resources/alias.icns")(sandbox);
                sandbox.link("A.app/Contents/Resources/alias.icns", "./icon.icns");
            },
            "Resources/alias.icns was modified",
        ),
    ];
    for (damage, complaint) in cases {
        let sandbox = sealed_app();
        damage(&sandbox);
        judge(&sandbox, "scripts/verify-seal.py", "A.app", 1);
        assert_says(&complaints(&sandbox, "A.app"), &[complaint]);
        let findings = sandbox
            .run_json("check A.app")
            .expect(0)
            .findings("warning");
        let command = text(&findings.last().unwrap()["fixes"][0]["commands"][0]);
        sandbox.run(command.split(' ').skip(1)).expect(0);
        assert_sealed(&sandbox, "A.app");
    }
}

#[test]
fn what_a_seal_leaves_free_may_change() {
    let sandbox = sealed_app();
    fs::remove_dir_all(sandbox.path("A.app/Contents/Resources/fr.lproj")).unwrap();
    for path in [
        "PkgInfo",
        ".DS_Store",
        "_MASReceipt/receipt",
        "CodeResources",
    ] {
        sandbox.write(format!("A.app/Contents/{path}"), "new");
    }
    assert_sealed(&sandbox, "A.app");
    let resources = sandbox.path("A.app/Contents/Resources");
    fs::rename(
        resources.join("a & <b> é.txt"),
        resources.join("a & <b> e\u{301}.txt"),
    )
    .unwrap();
    assert_eq!(complaints(&sandbox, "A.app"), "");
}

#[test]
fn fix_renews_a_seal_that_was_there_and_makes_no_other() {
    let breaks = format!("-change @rpath/liba.dylib /build/liba.dylib {MAIN}");
    for words in [
        &["fix", "A.app"][..],
        &["fix", MAIN],
        &["fix", "A.app", "-o", "B.app"],
    ] {
        let sandbox = sealed_app();
        edit(&sandbox, &breaks).expect(0);
        let stale = Macho::bundle().needs("/build/liba.dylib");
        if words[1] != MAIN {
            sandbox.write(PLUG_IN, app::as_linked(stale));
        }
        let before = snapshot(&sandbox.dir);
        sandbox.run(words).expect(0);
        assert_sealed(&sandbox, words.get(3).unwrap_or(&"A.app"));
        sandbox.run(["undo"]).expect(0);
        assert!(snapshot(&sandbox.dir) == before);
    }
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    edit(&sandbox, &breaks).expect(0);
    assert_says(
        &sandbox.run(["fix", "A.app"]).expect(0).stdout,
        &["wrote 1 file"],
    );
}

#[test]
fn fix_approves_changed_resources_and_code_only_with_consent() {
    let sandbox = sealed_app();
    edit(&sandbox, &format!("-add_rpath @loader_path {LIBRARY}")).expect(0);
    sandbox.run(["fix", "A.app"]).expect(0);
    assert_sealed(&sandbox, "A.app");

    sandbox.write("A.app/Contents/Resources/icon.icns", "new");
    assert_says(
        &sandbox.run(["fix", "A.app"]).expect(0).stdout,
        &["icon.icns was modified", "--resign", "nothing to change"],
    );

    let damaged = Macho::executable().signed(Signing::ad_hoc().stale(Stale::Body));
    let sandbox = sealed_app();
    sandbox.write(HELPER, damaged.bytes());
    edit(
        &sandbox,
        &format!("-change @rpath/liba.dylib /build/liba.dylib {MAIN}"),
    )
    .expect(0);
    let stdout = sandbox.run(["fix", MAIN]).expect(0).stdout;
    assert!(sandbox.read(HELPER) == damaged.bytes(), "{stdout}");
    assert_says(
        &stdout,
        &[
            "could not be re-signed",
            "H was modified after it was signed",
        ],
    );
}

#[test]
fn a_certificate_is_given_up_for_a_seal_only_with_consent_and_without_harm() {
    let certified = |signing: Signing| {
        let sandbox = Sandbox::new();
        app::write(&sandbox, |image| image.signed(signing.clone()).bytes());
        sandbox.write(SEAL, "");
        sandbox
    };
    let replace = ["fix", "--resign", "--replace-certificate", "A.app"];
    let sandbox = certified(Signing::by_team("TEAM"));
    assert_says(
        &sandbox.run(["fix", "--resign", "A.app"]).stdout,
        &["--replace-certificate", "nothing to change"],
    );
    let library = sandbox.read(LIBRARY);
    sandbox.run(replace).expect(0);
    assert_sealed(&sandbox, "A.app");
    assert!(sandbox.read(LIBRARY) == library);

    let sandbox = certified(Signing::by_team("TEAM").hardened());
    assert_says(
        &sandbox.run(replace).stdout,
        &["replace the developer certificate", "nothing to change"],
    );

    let signing = Signing::by_team("TEAM").hardened();
    let sandbox = certified(signing.entitled(ICLOUD).entitled(NO_VALIDATION));
    assert_says(&sandbox.run(replace).expect(0).stdout, &[ICLOUD]);
    judge(&sandbox, "scripts/verify-seal.py", "A.app", 0);
    let kept = entitlements(&sandbox, MAIN);
    assert!(
        kept.contains(NO_VALIDATION) && !kept.contains(ICLOUD),
        "{kept}"
    );
}

#[test]
fn scripts_and_bundles_without_code_are_sealed_too() {
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    sandbox.write_script(MAIN, "#!/bin/sh\nexec \"$(dirname \"$0\")/tool\"\n");
    sandbox.write(
        "A.app/Contents/PlugIns/Art.bundle/Contents/Info.plist",
        app::info("none", "BNDL"),
    );
    sandbox.write(
        "A.app/Contents/PlugIns/Art.bundle/Contents/Resources/a.png",
        "art",
    );
    sandbox.run(["bundle", "A.app"]).expect(0);
    assert_sealed(&sandbox, "A.app");
    sandbox.write_script(MAIN, "#!/bin/sh\nexec \"$(dirname \"$0\")/evil\"\n");
    assert_says(
        &complaints(&sandbox, "A.app"),
        &["MacOS/A has no signature that covers the bundle"],
    );
}

#[test]
fn an_app_that_cannot_be_sealed_says_why_and_keeps_no_part_of_a_seal() {
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    sandbox.write("A.app/Contents/PlugIns/python3.12/os.py", "");
    let stdout = sandbox.run(["bundle", "-q", "A.app"]).expect(1).stdout;
    assert_says(&stdout, &["python3.12 as a bundle", "changed nothing"]);
}

#[test]
fn a_damaged_seal_is_a_finding() {
    let sandbox = sealed_app();
    let whole = String::from_utf8(sandbox.read(SEAL)).unwrap();
    let mut damaged: Vec<String> = (0..whole.len())
        .step_by(397)
        .map(|len| whole[..whole.floor_char_boundary(len)].into())
        .collect();
    for (old, new) in [
        ("^PkgInfo$", "(["),
        ("hash2", "hash9"),
        ("<key>rules2", "<key>rules3"),
        ("<true/>", "<array/>"),
    ] {
        damaged.push(whole.replace(old, new));
    }
    for text in damaged {
        sandbox.write(SEAL, text);
        sandbox
            .run_json("check A.app")
            .expect(0)
            .only("warning", "broken-seal");
    }
}

#[test]
fn an_edit_that_voids_a_certificate_drops_restricted_entitlements_in_both_forms() {
    let sandbox = Sandbox::new();
    let signing = Signing::by_team("TEAM").with_sha1().entitled(JIT);
    let restricted = signing
        .clone()
        .entitled(ICLOUD)
        .entitled("keychain-access-groups");
    sandbox.write("tool", Macho::executable().signed(restricted).bytes());
    sandbox.run(["why", "tool"]).expect(0);
    assert_says(
        &edit(&sandbox, "-add_rpath /a tool").expect(0).stderr,
        &[ICLOUD, "keychain-access-groups"],
    );
    judge(&sandbox, "scripts/verify-signature.py", "tool", 0);
    sandbox.run(["why", "tool"]).expect(0);

    // The DER is what a signer writes when it is given only the entitlement that stays.
    let der = |file: Vec<u8>| {
        let at = file
            .windows(4)
            .position(|magic| magic == [0xfa, 0xde, 0x71, 0x72])
            .unwrap();
        file[at..][..file[at + 7].into()].to_vec()
    };
    assert_eq!(
        der(sandbox.read("tool")),
        der(Macho::executable().signed(signing).bytes())
    );
    assert!(entitlements(&sandbox, "tool").contains(JIT));
    assert!(!String::from_utf8_lossy(&sandbox.read("tool")).contains(ICLOUD));
}

#[test]
fn a_real_hardened_program_keeps_its_entitlements_under_a_seal() {
    let Some(node) = installed("materials/playwright/driver/node") else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.copy(node, MAIN);
    sandbox.write("A.app/Contents/Info.plist", app::info("A", "APPL"));
    let before = entitlements(&sandbox, MAIN);
    assert!(before.contains(JIT));
    sandbox
        .run(["bundle", "--replace-certificate", "A.app"])
        .expect(0);
    assert_sealed(&sandbox, "A.app");
    assert_eq!(entitlements(&sandbox, MAIN), before);
}

#[test]
fn fix_approves_no_changed_resource_on_its_way() {
    for resource in [
        "Resources/icon.icns",
        "Frameworks/Kit.framework/Versions/A/Resources/kit.txt",
    ] {
        let sandbox = sealed_app();
        sandbox.write(format!("A.app/Contents/{resource}"), "changed");
        edit(
            &sandbox,
            &format!("-delete_rpath @loader_path/../Frameworks {MAIN}"),
        )
        .expect(0);
        sandbox.write(TOOL, app::as_linked(Macho::executable().code_size(9000)));
        let run = sandbox.run(["fix", MAIN]).expect(0);
        assert_says(&(run.stdout + &run.stderr), &["--resign"]);
        assert_says(
            &complaints(&sandbox, "A.app"),
            &[resource.rsplit('/').next().unwrap()],
        );
        sandbox.run(["fix", "--resign", "A.app"]).expect(0);
        assert_sealed(&sandbox, "A.app");
    }
}

#[test]
fn a_library_that_has_become_text_breaks_the_seal() {
    let sandbox = sealed_app();
    sandbox.write(LIBRARY, "liba.1.dylib");
    assert_says(
        &complaints(&sandbox, "A.app"),
        &["liba.dylib is unsigned or was re-signed"],
    );
}

#[test]
fn a_layout_that_a_strict_check_refuses_is_named_and_no_seal_is_offered() {
    const FRAMEWORK: &str = "A.app/Contents/Frameworks/Kit.framework";
    let cases: [(Damage, &str); 5] = [
        (
            &|sandbox| drop(sandbox.write("A.app/README", "")),
            "README is in a location that the signature cannot",
        ),
        (
            &|sandbox| drop(sandbox.write("A.app/Contents/_CodeSignature/old", "")),
            "old is in a location that the signature cannot",
        ),
        (
            &|sandbox| {
                fs::remove_file(sandbox.path(format!("{FRAMEWORK}/Kit"))).unwrap();
                sandbox.write(format!("{FRAMEWORK}/Kit"), sandbox.read(KIT));
            },
            "Kit should be a symlink",
        ),
        (
            &|sandbox| {
                sandbox.link("A.app/Contents/Resources/data", "../../../data");
                sandbox.write("data", "");
                sandbox
                    .run(["fix", "--resign", "A.app"])
                    .expect(0)
                    .stdout
                    .find("outside the bundle")
                    .unwrap();
            },
            "data is a symlink that is broken",
        ),
        (
            &|sandbox| {
                fs::remove_file(sandbox.path("A.app/Contents/PlugIns/P.bundle/Contents/Info.plist"))
                    .unwrap()
            },
            "P.bundle",
        ),
    ];
    for (damage, phrase) in cases {
        let sandbox = sealed_app();
        damage(&sandbox);
        let complaints = complaints(&sandbox, "A.app");
        assert_says(&complaints, &[phrase]);
        assert!(
            phrase == "P.bundle" || !complaints.contains("--resign"),
            "{complaints}"
        );
    }
}

#[test]
fn an_app_that_is_only_a_script_is_sealed_again_as_advised() {
    let sandbox = sealed_app();
    fs::remove_dir_all(sandbox.path("A.app/Contents/Helpers")).unwrap();
    sandbox.write_script(
        "A.app/Contents/Helpers/S.app/Contents/MacOS/S",
        "#!/bin/sh\n",
    );
    sandbox.write(
        "A.app/Contents/Helpers/S.app/Contents/Info.plist",
        app::info("S", "APPL"),
    );
    let planned = sandbox.run(["bundle", "--dry-run", "A.app"]).expect(0);
    assert_says(
        &planned.stdout,
        &["S.app/Contents/_CodeSignature/CodeDirectory"],
    );
    sandbox.run(["bundle", "A.app"]).expect(0);
    fs::rename(
        sandbox.path("A.app/Contents/Helpers/S.app"),
        sandbox.path("S.app"),
    )
    .unwrap();
    sandbox.write("S.app/Contents/Resources/new.txt", "");
    assert_says(&complaints(&sandbox, "S.app"), &["dyldoc fix", "--resign"]);
    sandbox.run(["fix", "--resign", "S.app"]).expect(0);
    assert_sealed(&sandbox, "S.app");
}
