//! `check --portable`, `fix --portable`, `bundle` and `-o`: a write never changes what a program
//! loads.

#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod linux;
mod plugins;
mod random;

use std::fs;

use crate::support::macho::{Macho, Signing};
use crate::support::{Sandbox, assert_says, items, snapshot, text};

const WRITES: [&str; 2] = ["fix --portable", "bundle"];

fn vendors(image: Macho) -> Vec<u8> {
    image.signed(Signing::by_team("TEAM123456")).bytes()
}

#[test]
fn a_java_runtime_is_left_alone() {
    let sandbox = Sandbox::new();
    let jvm = "@rpath/libjvm.dylib";
    for machine in ["server", "client"] {
        let library = Macho::dylib(jvm).exports(&format!("_{machine}"));
        sandbox.write(format!("jre/lib/{machine}/libjvm.dylib"), library.bytes());
    }
    let java = Macho::dylib("@rpath/libjava.dylib").rpath("@loader_path/.");
    sandbox.write("jre/lib/libjava.dylib", java.needs(jvm).bytes());
    sandbox.write("jre/bin/java", Macho::executable().bytes());
    let before = snapshot(&sandbox.dir);
    for command in WRITES {
        sandbox.run_json(&format!("{command} jre")).expect(0);
        assert!(snapshot(&sandbox.dir) == before, "{command}");
    }
}

#[test]
fn a_plugin_is_led_to_its_library_unless_a_program_loads_that_first() {
    for (is_loaded_first, command) in [true, false]
        .into_iter()
        .flat_map(|first| WRITES.map(|command| (first, command)))
    {
        let sandbox = Sandbox::new();
        let core = "@rpath/libcore.dylib";
        sandbox.write("t/lib/libcore.dylib", Macho::dylib(core).bytes());
        sandbox.write("t/plugins/p.bundle", Macho::bundle().needs(core).bytes());
        let mut program = Macho::executable();
        if is_loaded_first {
            program = program.rpath("@loader_path/../lib").needs(core);
        }
        sandbox.write("t/bin/app", program.bytes());
        let before = snapshot(&sandbox.dir);
        sandbox.run_json(&format!("{command} t")).expect(0);
        assert_eq!(
            snapshot(&sandbox.dir) == before,
            is_loaded_first,
            "{command}"
        );
        sandbox
            .run_json("why t/plugins/p.bundle --host t/bin/app")
            .expect(0);
    }
}

#[test]
fn a_self_contained_tree_keeps_its_certificates_in_spite_of_leftovers() {
    let sandbox = Sandbox::new();
    let program = Macho::executable()
        .rpath("/Users/runner/build")
        .needs("@loader_path/liba.dylib");
    sandbox.write("t/tool", vendors(program));
    sandbox.write(
        "t/liba.dylib",
        vendors(Macho::dylib("/usr/local/lib/liba.dylib")),
    );
    let before = snapshot(&sandbox.dir);
    for command in WRITES {
        sandbox.run_json(&format!("{command} t")).expect(0);
        assert!(snapshot(&sandbox.dir) == before, "{command}");
    }
    sandbox.run_json("bundle t --replace-certificate").expect(0);
    assert_eq!(items(&sandbox.first_slice("t/tool")["rpaths"]).count(), 0);
}

#[test]
fn bundle_asks_for_the_same_consent_as_fix() {
    let library = "/vendor/liba.dylib";
    let program = Macho::executable().needs(library);
    for (dir, bytes, flag) in [
        ("dist", vendors(program.clone()), "--replace-certificate"),
        (
            "opt/homebrew/Cellar/tool/1",
            program.bytes(),
            "--edit-managed",
        ),
        ("dist", program.clone().unsigned().bytes(), "--resign"),
    ] {
        let sandbox = Sandbox::new();
        // Its copy may lose the certificate, since the original keeps it.
        sandbox.write(&library[1..], vendors(Macho::dylib(library)));
        sandbox.write(format!("{dir}/tool"), bytes);
        let before = snapshot(&sandbox.dir);
        let line = format!("bundle --root . {dir}");
        assert_says(&sandbox.run_json(&line).expect(1).stdout, &[flag]);
        assert!(snapshot(&sandbox.dir) == before);
        sandbox.run_json(&format!("{line} {flag}")).expect(0);
        assert!(sandbox.path(dir).join("lib/liba.dylib").is_file());
    }
}

#[test]
fn a_refusal_names_the_original_of_a_copy() {
    let sandbox = Sandbox::new();
    let name = "@rpath/liba.dylib";
    let mut library = Macho::dylib(name).code_size(1 << 16).bytes();
    library[40_000] ^= 1;
    sandbox.write("prefix/liba.dylib", &library);
    sandbox.write(
        "dist/tool",
        Macho::executable()
            .rpath("@loader_path/lib")
            .needs(name)
            .bytes(),
    );
    let line = "bundle dist --search prefix";
    let error = sandbox
        .run_json(line)
        .expect(1)
        .only("error", "invalid-signature");
    let original = sandbox.path("prefix/liba.dylib");
    assert_eq!(text(&error["image"]), original.to_str().unwrap());
    let commands: Vec<&str> = items(&error["fixes"])
        .flat_map(|fix| items(&fix["commands"]))
        .map(text)
        .collect();
    assert!(
        matches!(commands[..], [command] if command.ends_with("prefix/liba.dylib")),
        "{commands:?}"
    );

    sandbox.run_json(&format!("{line} --resign")).expect(0);
    sandbox.run_json("check --portable --deep dist").expect(0);
    assert!(sandbox.read("prefix/liba.dylib") == library);
}

#[test]
fn the_advice_for_an_rpath_into_the_tree_keeps_the_program_working() {
    let sandbox = Sandbox::new();
    let name = "@rpath/liba.dylib";
    sandbox.write("stage/lib/liba.dylib", Macho::dylib(name).bytes());
    sandbox.write(
        "stage/bin/app",
        Macho::executable().rpath("/stage/lib").needs(name).bytes(),
    );
    let printed = sandbox.run_json("check --portable --root . stage").stdout;
    assert!(
        printed.contains("dyldoc fix --portable") && !printed.contains("-delete_rpath"),
        "{printed}"
    );
    sandbox.run_json("fix --portable --root . stage").expect(0);
    fs::rename(sandbox.path("stage"), sandbox.path("moved")).unwrap();
    sandbox.run_json("why --root . moved/bin/app").expect(0);
}

#[test]
fn a_link_to_outside_plugins_becomes_a_directory_and_one_to_data_is_reported() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "prefix/lib/liba.dylib",
        Macho::dylib("/prefix/lib/liba.dylib").bytes(),
    );
    let plugin = Macho::bundle().needs("@loader_path/../../lib/liba.dylib");
    sandbox.write("prefix/plugins/deep/p.so", plugin.bytes());
    sandbox.write("prefix/plugins/index", "p");
    sandbox.write("prefix/private/key", "secret");
    sandbox.write("dist/bin/app", Macho::executable().bytes());
    sandbox.link("dist/lib/plugins", "../../prefix/plugins");
    sandbox.link("dist/data", "../prefix/private");
    let (before, outside) = (snapshot(&sandbox.dir), snapshot(&sandbox.path("prefix")));
    for command in ["check --portable", "fix --portable"] {
        let run = sandbox.run_json(&format!("{command} dist")).expect(1);
        assert!(text(&run.only("error", "not-portable")["image"]).ends_with("dist/lib/plugins"));
    }

    assert_says(
        &sandbox.run(["bundle", "dist"]).expect(0).stdout,
        &["prefix/private"],
    );
    assert!(
        !sandbox.path("dist/lib/plugins").is_symlink() && sandbox.path("dist/data").is_symlink()
    );
    assert!(snapshot(&sandbox.path("prefix")) == outside);
    let other = Sandbox::new();
    other.copy(sandbox.path("dist"), "moved");
    other.run_json("why moved/lib/plugins/deep/p.so").expect(0);
    assert_eq!(other.read("moved/lib/plugins/index"), b"p");

    sandbox.run(["undo"]).expect(0);
    assert!(snapshot(&sandbox.dir) == before);
}

#[test]
fn a_copy_of_a_tree_uses_its_own_libraries() {
    for command in ["fix", "fix --portable", "bundle"] {
        let sandbox = Sandbox::new();
        let name = "@rpath/liba.dylib";
        sandbox.write("t/lib/liba.dylib", Macho::dylib(name).bytes());
        sandbox.write(
            "t/bin/app",
            Macho::executable().rpath("/t/lib").needs(name).bytes(),
        );
        let before = snapshot(&sandbox.path("t"));
        sandbox
            .run_json(&format!("{command} --root . t -o copy"))
            .expect(0);
        assert!(snapshot(&sandbox.path("t")) == before);
        fs::remove_dir_all(sandbox.path("t")).unwrap();
        sandbox.run_json("why --root . copy/bin/app").expect(0);
    }
}

#[test]
fn an_edit_hides_no_stale_signature() {
    let sandbox = Sandbox::new();
    let mut program = Macho::executable()
        .rpath("/build")
        .code_size(1 << 16)
        .bytes();
    program[40_000] ^= 1;
    sandbox.write("t/tool", program);
    sandbox
        .run_json("fix --portable t")
        .expect(1)
        .only("error", "invalid-signature");
    sandbox.run_json("fix --portable --resign t").expect(0);
    sandbox.run_json("check --portable --deep t").expect(0);
}

#[test]
fn a_copy_of_a_wheel_renews_only_the_rows_of_the_files_that_change() {
    for command in ["fix", "fix --portable", "bundle"] {
        let sandbox = Sandbox::new();
        let name = "@rpath/liba.dylib";
        sandbox.write("t/demo/lib/liba.dylib", Macho::dylib(name).bytes());
        let module = Macho::bundle().padding(1024).rpath("/nowhere").needs(name);
        sandbox.write("t/demo/ext.so", module.rpath("/t/demo/lib").bytes());
        for file in ["demo/edited.py", "demo/a.pyc", "demo/unlisted.txt"] {
            sandbox.write(format!("t/{file}"), "");
        }
        let kept = "demo/edited.py,sha256=old,9\ndemo/a.pyc,,\ndemo-1.0.dist-info/RECORD,,\n";
        let record = "demo-1.0.dist-info/RECORD";
        sandbox.write(format!("t/{record}"), format!("{kept}demo/ext.so,,\n"));
        sandbox.write(
            "t/demo-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nTag: py3-none-macosx_15_0_arm64\n",
        );
        sandbox
            .run_json(&format!("{command} --root . t -o copy"))
            .expect(0);
        let text = fs::read_to_string(sandbox.path("copy").join(record)).unwrap();
        let size = fs::metadata(sandbox.path("copy/demo/ext.so"))
            .unwrap()
            .len();
        let last = text
            .strip_prefix(kept)
            .unwrap_or_else(|| panic!("{command}: {text}"));
        assert!(
            last.starts_with("demo/ext.so,sha256=")
                && last.ends_with(&format!(",{size}\n"))
                && last.lines().count() == 1,
            "{command}: {text}"
        );
    }
}
