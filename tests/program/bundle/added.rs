//! `bundle --add` of ELF files. The real loader opens what is shipped.

use super::linux::Workshop;
use crate::support::elf::{ANSWER, ElfSandbox};
use crate::support::packages::members;
use crate::support::{Run, assert_says, snapshot, tool};

/// A source whose `answer()` is that of the library called `name`, which is a C expression.
fn opening(name: &str) -> String {
    format!(
        "#include <dlfcn.h>\n#include <stdlib.h>\nint answer(void) {{ void *plugin = dlopen({name}, RTLD_NOW);
         return plugin ? ((int (*)(void))dlsym(plugin, \"plugged\"))() : -1; }}"
    )
}

/// `vendor/plugins/libplug.so.1`, which is a link, and needs `vendor/libanswer.so`.
fn write_plugin(sandbox: &ElfSandbox) {
    sandbox.library("vendor/libanswer.so", ANSWER, "");
    sandbox.library(
        "vendor/plugins/libplug.so.1.2",
        "int answer(void); int plugged(void) { return answer(); }",
        "-Wl,-soname,libplug.so.1 -Lvendor -lanswer -Wl,-rpath,$ORIGIN/..",
    );
    sandbox.link("vendor/plugins/libplug.so.1", "libplug.so.1.2");
}

fn paths(wheel: &[u8]) -> Vec<String> {
    let paths = members(wheel).into_keys();
    paths
        .filter(|path| !path.contains(".dist-info") && !path.contains("libanswer-"))
        .collect()
}

#[test]
fn a_module_opens_an_added_library_by_its_own_name() {
    let Some(shop) = Workshop::new() else { return };
    write_plugin(&shop.sandbox);
    let named = shop.wheel_of_module("x", &opening("\"libplug.so.1\""), "");
    let run = shop.sandbox.run([
        "bundle",
        &named,
        "--add",
        "/lib/x86_64-linux-gnu/libgcc_s.so.1",
    ]);
    assert_says(&run.expect(2).stderr, &["from the system"]);
    let named = shop.bundle(&named, &["--add", "vendor/plugins/libplug.so.1"].repeat(2));
    assert_eq!(
        paths(&shop.sandbox.read(&named)),
        ["x.libs/libplug.so.1", "x/ext.abi3.so"]
    );
    let unnamed = shop.wheel_of_module("y", &opening("getenv(\"PLUGIN\")"), "");
    let unnamed = shop.bundle(
        &unnamed,
        &["--add", "vendor/plugins/libplug.so.1:y/deep/er"],
    );
    assert_eq!(
        paths(&shop.sandbox.read(&unnamed)),
        ["y/deep/er/libplug.so.1", "y/ext.abi3.so"]
    );
    shop.remove("vendor");
    shop.install(&[&named, &unnamed]);
    for package in ["x", "y"] {
        let code = format!(
            "import os, {package}.ext as m; os.environ['PLUGIN'] = 'libplug.so.1'; print(m.answer())"
        );
        assert_eq!(shop.python(&code), "42\n");
    }
}

#[test]
fn a_directory_makes_a_pure_wheel_one_for_its_platform() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    write_plugin(sandbox);
    sandbox.write("vendor/plugins/list.txt", "plug");
    sandbox.library(
        "vendor/plugins/top.so",
        "int plugged(void); int top(void) { return plugged(); }",
        "vendor/plugins/libplug.so.1 -Wl,-rpath,$ORIGIN",
    );
    let wheel = shop.wheel("x", "any", &[("x/__init__.py", Vec::new())]);
    let run = sandbox.run([
        "bundle",
        "-nw",
        "out",
        &wheel,
        "--add",
        "vendor/libanswer.so",
    ]);
    assert_says(
        &run.expect(0).stdout,
        &["load them by path: x.libs/libanswer.so"],
    );
    let wheel = shop.bundle(&wheel, &["--add", "vendor/plugins:x/more"]);
    assert_eq!(
        paths(&sandbox.read(&wheel)),
        [
            "x/__init__.py",
            "x/more/libplug.so.1",
            "x/more/libplug.so.1.2",
            "x/more/list.txt",
            "x/more/top.so"
        ]
    );
    assert_eq!(
        sandbox.dynamic("unpacked/x-1.0/x/more/top.so", "NEEDED"),
        ["libplug.so.1"]
    );
    assert!(wheel.contains("manylinux"), "{wheel}");
    shop.remove("vendor");
    shop.install(&[&wheel]);
    let code = "import ctypes, x; print(ctypes.CDLL(x.__path__[0] + '/more/top.so').top())";
    assert_eq!(shop.python(code), "42\n");
}

#[test]
fn a_directory_is_given_a_library_or_another_directory_once() {
    for (added, place) in [
        ("vendor/plugins/libplug.so.1", "lib/libplug.so.1"),
        ("vendor/plugins", "lib/plugins/libplug.so.1"),
        (
            "vendor/plugins:share/my plugins",
            "share/my plugins/libplug.so.1",
        ),
    ] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        write_plugin(&sandbox);
        let source = opening("\"libplug.so.1\"") + "int main(void) { return answer(); }";
        sandbox.compile("gcc", "dist/bin/main", &source, "");
        let before = snapshot(&sandbox.dir);
        let bundle = || {
            sandbox
                .run(["bundle", "dist", "--add", added])
                .expect(0)
                .stdout
        };
        bundle();
        sandbox.run(["undo"]).expect(0);
        assert!(snapshot(&sandbox.dir) == before);
        bundle();
        assert_says(&bundle(), &["nothing to change"]);
        std::fs::remove_dir_all(sandbox.path("vendor")).unwrap();
        std::fs::rename(sandbox.path("dist"), sandbox.path("moved")).unwrap();
        assert!(sandbox.path("moved").join(place).exists(), "{place}");
        Run::of(&mut sandbox.real("moved/bin/main")).expect(42);
    }
}

#[test]
fn a_link_in_an_added_directory_opens_a_library_from_elsewhere() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    write_plugin(sandbox);
    sandbox.link("modules/deep/m.so", "../../vendor/plugins/libplug.so.1.2");
    let source = opening("getenv(\"PLUGIN\")") + "int main(void) { return answer(); }";
    sandbox.compile("gcc", "dist/main", &source, "");
    let wheel = shop.wheel(
        "x",
        "linux_x86_64",
        &[("x/main", sandbox.read("dist/main"))],
    );
    for package in ["dist", &wheel] {
        sandbox
            .run(["bundle", package, "--add", "modules:x/modules"])
            .expect(0);
    }
    shop.tool("wheel", &["unpack", &wheel]).expect(0);
    shop.remove("vendor");
    for top in ["dist", "x-1.0"] {
        let mut program = sandbox.real("dist/main");
        Run::of(program.env("PLUGIN", format!("{top}/x/modules/deep/m.so"))).expect(42);
    }
}

#[test]
fn a_binary_that_holds_the_old_path_of_an_added_library_is_named() {
    let Some(shop) = Workshop::new() else { return };
    write_plugin(&shop.sandbox);
    let plugin = shop
        .sandbox
        .path("vendor/plugins/libplug.so.1")
        .display()
        .to_string();
    let wheel = shop.wheel_of_module("x", &opening(&format!("{plugin:?}")), "");
    let run = shop
        .sandbox
        .run(["bundle", &wheel, "--add", &plugin])
        .expect(0);
    assert_says(
        &run.stdout,
        &["ext.abi3.so may still open the originals", &plugin],
    );
}

#[test]
fn what_cannot_be_added_is_named_and_nothing_is_written() {
    let Some((sandbox, _)) = ElfSandbox::new().zip(tool("aarch64-linux-gnu-gcc")) else {
        return;
    };
    write_plugin(&sandbox);
    sandbox.compile("gcc", "dist/bin/main", "int main(void) {}", "");
    sandbox.library("dist/own/libplug.so.1", "int other;", "");
    sandbox.compile(
        "aarch64-linux-gnu-gcc",
        "libarm.so",
        ANSWER,
        "-shared -fPIC",
    );
    sandbox.library(
        "libneedy.so",
        "int needy;",
        "-Lvendor -l:plugins/libplug.so.1",
    );
    sandbox.write("text", "no binary");
    sandbox.write("cut/libcut.so", &sandbox.read("libneedy.so")[..900]);
    sandbox.link("dist/out", "../vendor");
    let before = snapshot(&sandbox.dir);
    for (added, words) in [
        ("absent.so", "absent.so"),
        ("text", "text"),
        ("cut", "libcut.so"),
        ("libarm.so", "a different architecture"),
        ("/lib/x86_64-linux-gnu/libc.so.6", "from the system"),
        ("dist/own/libplug.so.1", "already in the package"),
        (".", "contains the package"),
        (
            "vendor/plugins/libplug.so.1:own",
            "already exists as a different file",
        ),
        ("vendor/plugins:own", "already exists as a different file"),
        ("vendor/libanswer.so:../up", "stays inside the app"),
        ("vendor/libanswer.so:/top", "stays inside the app"),
        ("vendor/libanswer.so:out/new", "stays inside the app"),
        ("vendor/libanswer.so:bin/main/lib", "bin/main"),
    ] {
        let run = sandbox.run(["bundle", "dist", "--exclude", "dist/out", "--add", added]);
        assert_says(&run.expect(2).stderr, &[words]);
    }
    std::fs::remove_file(sandbox.path("dist/own/libplug.so.1")).unwrap();
    let run = sandbox.run_json("bundle dist --exclude dist/out --add libneedy.so -n --root .");
    run.expect(1).only("error", "library-not-loaded");
    sandbox.library("dist/own/libplug.so.1", "int other;", "");
    assert!(snapshot(&sandbox.dir) == before);
}
