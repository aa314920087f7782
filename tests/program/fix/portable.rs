//! `fix --portable`, on which Bazel's `dyldoc_fixed_copy` rests.

use std::fs;

use crate::support::Sandbox;
use crate::support::elf::{ANSWER, ElfSandbox};
use crate::support::macho::{Macho, Signing};

fn holds(sandbox: &Sandbox, file: &str, name: &str) -> bool {
    let name = format!("{name}\0");
    sandbox
        .read(file)
        .windows(name.len())
        .any(|bytes| bytes == name.as_bytes())
}

#[test]
fn a_program_that_loads_from_outside_is_led_to_the_dirs_own_library() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("outside/libanswer.so.1", ANSWER, "");
    let rpaths = format!(
        "-Wl,-rpath,{}:$ORIGIN/../outside:$ORIGIN/../pack",
        sandbox.path("outside").display()
    );
    sandbox.program("pack/tool", &format!("outside/libanswer.so.1 {rpaths}"));
    let status = sandbox.start("pack/tool").status;
    assert_ne!(status, 127);
    sandbox.run_json("fix --portable --dry-run pack").expect(1);

    // The copy's file name is not its DT_SONAME, and no link may stand in for that.
    sandbox.copy(sandbox.path("outside/libanswer.so.1"), "pack/libanswer.so");
    sandbox.run_json("fix --portable pack").expect(0);
    assert_eq!(sandbox.dynamic("pack/tool", "RUNPATH"), ["$ORIGIN"]);
    assert_eq!(fs::read_dir(sandbox.path("pack")).unwrap().count(), 2);
    fs::remove_dir_all(sandbox.path("outside")).unwrap();
    fs::rename(sandbox.path("pack"), sandbox.path("moved")).unwrap();
    sandbox.start("moved/tool").expect(status);
    assert!(
        sandbox
            .run(["fix", "--portable", "moved"])
            .expect(0)
            .stdout
            .starts_with("nothing to change")
    );
}

#[test]
fn names_of_the_building_machine_go_and_those_that_last_stay() {
    let sandbox = Sandbox::new();
    let (outer, inner) = ("/opt/vendor/libouter.1.dylib", "/opt/vendor/libinner.dylib");
    sandbox.write(&outer[1..], Macho::dylib(outer).bytes());
    let tool = Macho::executable()
        .needs(outer)
        .rpath("/opt/vendor")
        .rpath("/usr/lib/swift");
    sandbox.write(
        "pack/bin/tool",
        tool.rpath("@executable_path/../lib")
            .rpath("$ORIGIN")
            .bytes(),
    );
    sandbox.write(
        "pack/lib/libouter.dylib",
        Macho::dylib(outer).needs(inner).bytes(),
    );
    sandbox.write("pack/lib/libinner.dylib", Macho::dylib(inner).bytes());
    sandbox
        .run(["fix", "--portable", "--root", ".", "pack"])
        .expect(0);
    for name in [
        "@rpath/libouter.dylib",
        "/usr/lib/swift",
        "@executable_path/../lib",
    ] {
        assert!(holds(&sandbox, "pack/bin/tool", name), "{name}");
    }
    for name in [outer, "/opt/vendor", "$ORIGIN"] {
        assert!(!holds(&sandbox, "pack/bin/tool", name), "{name}");
    }
    assert!(holds(
        &sandbox,
        "pack/lib/libouter.dylib",
        "@rpath/libouter.dylib"
    ));
    assert!(
        !holds(&sandbox, "pack/lib/libouter.dylib", inner)
            && !holds(&sandbox, "pack/lib/libinner.dylib", inner)
    );
    sandbox
        .run(["check", "--portable", "--deny=not-portable", "pack"])
        .expect(0);
}

#[test]
fn it_takes_only_dirs_and_asks_before_voiding_a_certificate() {
    let sandbox = Sandbox::new();
    let library = Macho::dylib("/opt/vendor/liba.dylib")
        .signed(Signing::by_team("TEAM123456"))
        .bytes();
    let file = sandbox.write("pack/liba.dylib", &library);
    sandbox
        .run(["fix", "--portable", "pack/liba.dylib"])
        .expect(2);
    assert!(
        sandbox
            .run(["fix", "--portable", "pack"])
            .expect(1)
            .stderr
            .contains("--replace-certificate")
    );
    assert_eq!(fs::read(file).unwrap(), library);
    sandbox
        .run(["fix", "--portable", "--replace-certificate", "pack"])
        .expect(0);
    assert!(holds(&sandbox, "pack/liba.dylib", "@rpath/liba.dylib"));
}
