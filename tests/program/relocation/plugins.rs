//! Mach-O plug-ins, and the libraries that have more than one name or build.

use super::WRITES;
use crate::support::macho::{Arch, Macho};
use crate::support::{Sandbox, assert_says, items, text};

const SYSTEM: &str = "/usr/lib/libSystem.B.dylib";
const X: &str = "@rpath/libx.dylib";

/// Needs no signature, so that its bytes can be changed.
fn intel(image: Macho) -> Macho {
    image.arch(Arch::X86_64).unsigned().padding(1024)
}

/// It calls `dlopen`, and holds `name` as a constant.
fn opening(image: Macho, name: &str) -> Vec<u8> {
    let mut bytes = intel(image)
        .imports("_dlopen", SYSTEM)
        .code_size(1 << 16)
        .bytes();
    let constant = format!("\0{name}\0");
    bytes[40_000..][..constant.len()].copy_from_slice(constant.as_bytes());
    bytes
}

/// The paths of the builds of libx that the plug-in's process has.
fn builds_loaded(sandbox: &Sandbox) -> Vec<String> {
    let report = sandbox
        .run_json("tree t/plug/m.so --host t/bin/p")
        .expect(0)
        .json();
    let paths = items(&report["images"]).map(|image| text(&image["path"]).to_owned());
    paths.filter(|path| path.contains("libx")).collect()
}

#[test]
fn a_plugin_keeps_the_build_that_its_program_gives_it() {
    for command in ["fix", "fix --portable", "bundle"] {
        for (is_linked, stale) in [(false, "t/plug"), (true, "ext")] {
            let sandbox = Sandbox::new();
            sandbox.write(
                "t/lib/libx.dylib",
                intel(Macho::dylib(X)).exports("_new").bytes(),
            );
            sandbox.write(
                format!("{stale}/libx.dylib"),
                intel(Macho::dylib(X)).bytes(),
            );
            let mut program = Macho::executable().rpath("@loader_path/../lib");
            let mut plugin = intel(Macho::bundle()).needs(X);
            if is_linked {
                program = program.needs(X);
                plugin = plugin.rpath(sandbox.path(stale).to_str().unwrap());
            }
            sandbox.write("t/bin/p", opening(program, "%s.so"));
            sandbox.write("t/plug/m.so", plugin.bytes());
            let expected = [sandbox.path("t/lib/libx.dylib").display().to_string()];
            assert_eq!(builds_loaded(&sandbox), expected);
            sandbox.run_json(&format!("{command} t")).expect(0);
            assert_eq!(builds_loaded(&sandbox), expected, "{command} {stale}");
        }
    }
}

#[test]
fn a_plugin_below_an_rpath_stays_in_reach() {
    for (command, name) in WRITES.into_iter().flat_map(|command| {
        ["@rpath/plugins/m.so", "@rpath/plugins/%s.so"].map(|name| (command, name))
    }) {
        let sandbox = Sandbox::new();
        sandbox.write("ext/plugins/m.so", intel(Macho::bundle()).bytes());
        sandbox.write("t/bin/p", opening(Macho::executable().rpath("/ext"), name));
        let run = sandbox.run_json(&format!("{command} --root . t")).expect(0);
        assert_says(&run.json()["plan"]["notes"].to_string(), &["/ext"]);
        sandbox
            .run_json("why --root . --dlopen @rpath/plugins/m.so --host t/bin/p")
            .expect(0);
    }
}

#[test]
fn a_copy_brings_the_plugin_that_it_opens_from_its_own_place() {
    let sandbox = Sandbox::new();
    let core = "/ext/lib/libcore.dylib";
    sandbox.write("ext/mods/m.so", intel(Macho::bundle()).bytes());
    sandbox.write(
        &core[1..],
        opening(Macho::dylib(core), "@loader_path/../mods/m.so"),
    );
    sandbox.write("t/bin/p", intel(Macho::executable()).needs(core).bytes());
    sandbox.run_json("bundle --root . t").expect(0);
    assert!(sandbox.path("t/lib/libcore.dylib").is_file() && sandbox.path("t/mods/m.so").is_file());
}

#[test]
fn a_library_that_is_also_opened_by_its_absolute_path_is_named() {
    let sandbox = Sandbox::new();
    let path = "/ext/one/libx.dylib";
    sandbox.write(&path[1..], intel(Macho::dylib(path)).bytes());
    sandbox.write("t/bin/p", opening(Macho::executable().needs(path), path));
    let run = sandbox.run_json("bundle --root . t").expect(0);
    assert_says(&run.json()["plan"]["notes"].to_string(), &[path]);
}

#[test]
fn several_names_for_one_library_stay_several() {
    for (command, dir) in [("bundle", "ext"), ("fix --portable", "t/lib")] {
        let sandbox = Sandbox::new();
        sandbox.write(format!("{dir}/libx.dylib"), Macho::dylib(X).bytes());
        let mut program = Macho::executable().padding(1024);
        for name in ["blas", "cblas", "lapack"] {
            sandbox.link(format!("{dir}/lib{name}.dylib"), "libx.dylib");
            program = program.needs(format!("/{dir}/lib{name}.dylib"));
        }
        sandbox.write("t/bin/p", program.bytes());
        sandbox.run_json(&format!("{command} --root . t")).expect(0);
        let other = Sandbox::new();
        other.copy(sandbox.path("t"), "moved");
        other.run_json("why moved/bin/p").expect(0);
    }
}

#[test]
fn a_search_dir_comes_before_dylds_last_resort() {
    let sandbox = Sandbox::new();
    let name = "@rpath/libz.1.dylib";
    sandbox.write("prefix/libz.1.dylib", intel(Macho::dylib(name)).bytes());
    let program = intel(Macho::executable()).min_os("10.9").sdk("10.9");
    sandbox.write(
        "t/bin/p",
        program.rpath("@loader_path/../lib").needs(name).bytes(),
    );
    sandbox.run_json("why t/bin/p").expect(0);
    let run = sandbox.run_json("bundle t --search prefix").expect(0);
    assert_says(
        &run.json()["plan"]["notes"].to_string(),
        &["/usr/lib/libz.1.dylib"],
    );
    assert!(sandbox.path("t/lib/libz.1.dylib").is_file());
}

#[test]
fn data_that_a_framework_only_links_to_is_named_and_not_copied() {
    let sandbox = Sandbox::new();
    let library = "/ext/Foo.framework/Versions/A/Foo";
    sandbox.write(&library[1..], Macho::dylib(library).bytes());
    sandbox.link("ext/Foo.framework/Versions/Current", "A");
    sandbox.link(
        "ext/Foo.framework/Versions/A/lib/site-packages",
        "/ext/site",
    );
    sandbox.write("ext/site/notes.txt", "private");
    sandbox.write(
        "t/bin/p",
        Macho::executable().padding(1024).needs(library).bytes(),
    );
    let run = sandbox.run_json("bundle --root . t").expect(0);
    assert_says(&run.json()["plan"]["notes"].to_string(), &["/ext/site"]);
    let copy = sandbox.path("t/lib/Foo.framework/Versions/A");
    assert!(copy.join("Foo").is_file() && !copy.join("lib/site-packages").exists());
}
