//! What goes into a Mac's wheel or app. LLVM's tools read what comes out.

use std::process::Command;

use super::mac_wheels::write_wheel;
use crate::support::macho::{Arch, Binding, Import, Macho, Stream, Universal};
use crate::support::packages::{Member, WHEEL, info_plist, members, zip};
use crate::support::{Run, Sandbox, assert_says, project, snapshot, tool};

const TAG: &str = "macosx_11_0_arm64";

fn unpack(sandbox: &Sandbox, wheel: &str) -> Vec<String> {
    let files = members(&sandbox.read(wheel));
    for (path, bytes) in &files {
        sandbox.write(format!("site/{path}"), bytes);
    }
    files
        .into_keys()
        .filter(|path| !path.contains(".dist-info"))
        .collect()
}

fn assert_signed(sandbox: &Sandbox, file: &str) {
    let script = project("scripts/verify-signature.py");
    Run::of(Command::new("python3").arg(script).arg(sandbox.path(file))).expect(0);
}

/// Each import, and where `llvm-objdump` and `llvm-nm` say that it comes from.
fn bindings(sandbox: &Sandbox, file: &str) -> Vec<String> {
    let dump = format!("llvm-objdump-19 --macho --bind --lazy-bind --dyld-info {file}");
    let text = sandbox.run_tool(&dump).stdout
        + &sandbox.run_tool(&format!("llvm-nm-19 -mu {file}")).stdout;
    let lines = text.lines().filter(|line| line.contains(" _"));
    let meaning = |line: &str| {
        let words = line.split_whitespace();
        Vec::from_iter(words.filter(|word| !word.starts_with("0x"))).join(" ")
    };
    let mut all: Vec<String> = lines.map(meaning).collect();
    all.sort();
    all
}

#[test]
fn libpython_is_dropped_as_if_the_module_were_linked_without_it() {
    if ["llvm-objdump-19", "llvm-nm-19", "python3"]
        .iter()
        .any(|name| tool(name).is_none())
    {
        return;
    }
    let framework = "/Library/Frameworks/Python.framework/Versions/3.12/Python";
    for (python, binding) in [
        ("@rpath/libpython3.12.dylib", Binding::Opcodes),
        (framework, Binding::Chained),
        ("/opt/py/libpython3.13t.dylib", Binding::ChainedAddend),
        (framework, Binding::ChainedAddend64),
    ] {
        let sandbox = Sandbox::new();
        let place = python.replace("@rpath", "/opt/py");
        sandbox.write(
            &place[1..],
            Macho::dylib(python)
                .exports("_Py_IncRef")
                .exports("_Py_DecRef")
                .bytes(),
        );
        // Enough of them that some ordinals take an operand of their own.
        let others: Vec<String> = (0..20)
            .map(|number| format!("/opt/x/lib{number}.dylib"))
            .collect();
        let module = |from: &str| {
            let mut module = Macho::bundle()
                .binding(binding)
                .rpath("/opt/py")
                .padding(2000);
            for (number, library) in others.iter().enumerate() {
                if number == 3 && from == python {
                    module = module.needs(python);
                }
                module = module
                    .needs(library)
                    .imports(&format!("_f{number}"), library);
            }
            let stream = if binding == Binding::Opcodes {
                Stream::Lazy
            } else {
                Stream::Bind
            };
            let lazy = Import {
                stream,
                ..Import::new("_Py_DecRef", from)
            };
            module.imports("_Py_IncRef", from).import(lazy).bytes()
        };
        for (number, library) in others.iter().enumerate() {
            sandbox.write(
                &library[1..],
                Macho::dylib(library)
                    .exports(&format!("_f{number}"))
                    .bytes(),
            );
        }
        sandbox.write("expected.so", module("flat"));
        let wheel = write_wheel(&sandbox, TAG, &[("x/e.abi3.so", module(python))]);
        let run = sandbox.run(["bundle", "--root", ".", &wheel]).expect(0);
        assert_says(&run.stdout, &["Python interpreter provides their symbols"]);
        assert_eq!(unpack(&sandbox, &wheel).len(), 1 + others.len());
        let expected = bindings(&sandbox, "expected.so");
        assert!(expected.len() >= 2 * 22, "{expected:?}");
        assert_eq!(bindings(&sandbox, "site/x/e.abi3.so"), expected);
        assert_signed(&sandbox, "site/x/e.abi3.so");
    }
}

#[test]
fn a_program_that_embeds_python_keeps_libpython_or_is_refused() {
    let sandbox = Sandbox::new();
    let (python, core) = ("/opt/py/libpython3.12.dylib", "@loader_path/libcore.dylib");
    sandbox.write(
        &python[1..],
        Macho::dylib(python).exports("_Py_Main").bytes(),
    );
    let needing = |image: Macho| image.needs(python).imports("_Py_Main", python).padding(500);
    let files = [
        ("x/program", Macho::executable().needs(core).bytes()),
        ("x/libcore.dylib", needing(Macho::dylib(core)).bytes()),
        ("x/e.abi3.so", needing(Macho::bundle()).bytes()),
    ];
    let wheel = write_wheel(&sandbox, TAG, &files);
    let line = format!("bundle --root . {wheel}");
    let finding = sandbox
        .run_json(&line)
        .expect(1)
        .only("error", "not-portable");
    assert_says(
        finding["message"].as_str().unwrap(),
        &["libcore.dylib", "program"],
    );
    sandbox
        .run_json(&format!("{line} --add {}", &python[1..]))
        .expect(0);
    unpack(&sandbox, &wheel);
    let links_python = |file| sandbox.first_slice(file).to_string().contains("libpython");
    assert!(links_python("site/x/libcore.dylib") && !links_python("site/x/e.abi3.so"));
}

#[test]
fn a_copy_that_names_an_excluded_library_by_a_relative_path_gets_another_name_for_it() {
    let sandbox = Sandbox::new();
    let middle = "/opt/x/libmiddle.dylib";
    sandbox.write(
        "opt/x/libdriver.dylib",
        Macho::dylib("@rpath/libdriver.1.dylib").bytes(),
    );
    sandbox.write(
        &middle[1..],
        Macho::dylib(middle)
            .needs("@loader_path/libdriver.dylib")
            .padding(500)
            .bytes(),
    );
    let module = Macho::bundle().needs(middle).bytes();
    sandbox.write("tree/e.so", &module);
    let wheel = write_wheel(&sandbox, TAG, &[("x/e.so", module)]);
    for package in [&wheel, "tree"] {
        sandbox
            .run([
                "bundle",
                "--root",
                ".",
                package,
                "--exclude",
                "libdriver.dylib",
            ])
            .expect(0);
    }
    unpack(&sandbox, &wheel);
    for (copy, name) in [
        ("site/x.dylibs", "@rpath/libdriver.1.dylib"),
        ("tree/lib", "/opt/x/libdriver.dylib"),
    ] {
        assert_says(
            &sandbox
                .first_slice(&format!("{copy}/libmiddle.dylib"))
                .to_string(),
            &[name],
        );
    }
}

#[test]
fn a_framework_inside_a_copied_one_keeps_its_install_name() {
    let sandbox = Sandbox::new();
    let (outer, inner) = (
        "/opt/O.framework/Versions/A/O",
        "@rpath/I.framework/Versions/A/I",
    );
    let nested = "O.framework/Versions/A/Frameworks/I.framework/Versions/A/I";
    let tight = Macho::dylib(inner).padding(0).bytes();
    sandbox.write(format!("opt/{nested}"), &tight);
    sandbox.write(
        &outer[1..],
        Macho::dylib(outer)
            .rpath("@loader_path/Frameworks")
            .needs(inner)
            .padding(500)
            .bytes(),
    );
    let wheel = write_wheel(
        &sandbox,
        TAG,
        &[("x/e.so", Macho::bundle().needs(outer).padding(500).bytes())],
    );
    sandbox.run(["bundle", "--root", ".", &wheel]).expect(0);
    unpack(&sandbox, &wheel);
    assert!(sandbox.read(&format!("site/x.dylibs/{nested}")) == tight);
}

#[test]
fn an_indirect_dependency_is_excluded_by_name_or_by_any_part_of_its_path() {
    for pattern in ["libdriver", "vendor", "/opt/vendor/*"] {
        let sandbox = Sandbox::new();
        let (middle, driver) = ("/opt/x/libmiddle.dylib", "@rpath/libdriver.dylib");
        sandbox.write("opt/vendor/libdriver.dylib", Macho::dylib(driver).bytes());
        sandbox.write(
            &middle[1..],
            Macho::dylib(middle)
                .rpath("@loader_path/../vendor")
                .needs(driver)
                .bytes(),
        );
        let wheel = write_wheel(
            &sandbox,
            TAG,
            &[("x/e.so", Macho::bundle().needs(middle).bytes())],
        );
        sandbox
            .run(["bundle", "--root", ".", &wheel, "--exclude", pattern])
            .expect(0);
        assert_eq!(
            unpack(&sandbox, &wheel),
            ["x.dylibs/libmiddle.dylib", "x/e.so"]
        );
        let copy = sandbox.first_slice("site/x.dylibs/libmiddle.dylib");
        assert_eq!(copy["rpaths"], serde_json::json!([]), "{copy}");
    }
}

#[test]
fn a_library_that_the_environment_hides_is_bundled_all_the_same() {
    let sandbox = Sandbox::new();
    let own = Macho::dylib("@rpath/libown.dylib")
        .needs("libouter.dylib")
        .bytes();
    sandbox.write("build/libown.dylib", &own);
    sandbox.write(
        "build/libouter.dylib",
        Macho::dylib("libouter.dylib").bytes(),
    );
    let module = Macho::bundle().needs("@loader_path/libown.dylib").bytes();
    let wheel = write_wheel(
        &sandbox,
        TAG,
        &[("x/e.so", module), ("x/libown.dylib", own)],
    );
    sandbox
        .run([
            "bundle",
            "--root",
            ".",
            "--env",
            "DYLD_LIBRARY_PATH=/build",
            &wheel,
        ])
        .expect(0);
    assert_eq!(
        unpack(&sandbox, &wheel),
        ["x.dylibs/libouter.dylib", "x/e.so", "x/libown.dylib"]
    );
    super::assert_self_contained(&sandbox.path("site"));
}

#[test]
fn a_load_is_compared_only_with_one_that_has_the_same_environment() {
    let sandbox = Sandbox::new();
    let (system, openmp) = ("/usr/lib/libc++.1.dylib", "@rpath/libomp.dylib");
    sandbox.write(
        "env/libc++.1.dylib",
        Macho::dylib("@rpath/libc++.1.dylib").bytes(),
    );
    sandbox.write("env/libomp.dylib", Macho::dylib(openmp).bytes());
    let module = Macho::bundle().needs(openmp).needs(system).padding(500);
    let wheel = write_wheel(&sandbox, TAG, &[("x/e.so", module.bytes())]);
    let line = format!("bundle --root . --env DYLD_LIBRARY_PATH=/env --exclude libc++ {wheel}");
    sandbox.run_json(&line).expect(0);
    assert_eq!(
        unpack(&sandbox, &wheel),
        ["x.dylibs/libomp.dylib", "x/e.so"]
    );
}

#[test]
fn an_added_plugin_has_the_rpaths_of_its_app() {
    let sandbox = Sandbox::new();
    let library = "@rpath/libhelp.dylib";
    sandbox.write("opt/x/libhelp.dylib", Macho::dylib(library).bytes());
    sandbox.write(
        "plug.so",
        Macho::bundle().needs(library).padding(500).bytes(),
    );
    sandbox.write(
        "A.app/Contents/MacOS/A",
        Macho::executable().rpath("/opt/x").bytes(),
    );
    sandbox.write("A.app/Contents/Info.plist", info_plist("A", "11.0"));
    sandbox
        .run_json("bundle --root . A.app --add plug.so")
        .expect(0);
    super::assert_self_contained(&sandbox.path("A.app"));
}

#[test]
fn an_app_is_given_stripped_libraries_and_bundles_under_their_own_names() {
    let Some(strip) = tool("clang-19")
        .and(tool("python3"))
        .and(tool("llvm-strip-19"))
    else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.write(
        "inner.c",
        "static int hidden_helper(void) { return 1; } int inner(void) { return hidden_helper(); }",
    );
    sandbox.write("opt/x/empty", "");
    sandbox.run_tool(
        "clang-19 -target arm64-apple-macos11 -fuse-ld=lld -shared -nostdlib inner.c -o opt/x/libinner.dylib \
         -install_name /opt/x/libinner.dylib -Wl,-undefined,dynamic_lookup,-headerpad,400",
    );
    let plugin = Macho::dylib("/opt/x/libplug.1.dylib").needs("/opt/x/libinner.dylib");
    sandbox.write("opt/x/libplug.1.dylib", plugin.bytes());
    sandbox.link("opt/x/libplug.dylib", "libplug.1.dylib");
    sandbox.write(
        "opt/P.bundle/Contents/MacOS/P",
        Macho::bundle().needs("/opt/x/libinner.dylib").bytes(),
    );
    sandbox.write("opt/P.bundle/Contents/Info.plist", info_plist("P", "11.0"));
    sandbox.write("A.app/Contents/MacOS/A", Macho::executable().bytes());
    sandbox.write("A.app/Contents/Info.plist", info_plist("A", "11.0"));
    let line = "bundle --root . A.app --strip --add opt/x/libplug.dylib --add opt/P.bundle:Contents/PlugIns";
    let bundle = || Run::of(sandbox.command().env("STRIP", &strip).args(line.split(' ')));
    let sound = sandbox.read("opt/x/libinner.dylib");
    let mut damaged = sound.clone();
    damaged[5000] ^= 1;
    sandbox.write("opt/x/libinner.dylib", damaged);
    assert_says(&bundle().expect(1).stdout, &["libinner.dylib", "--resign"]);
    sandbox.write("opt/x/libinner.dylib", sound);
    let run = bundle().expect(0);
    assert_says(&bundle().expect(0).stdout, &["nothing to change"]);
    assert_eq!(
        run.stdout
            .lines()
            .filter(|line| line.starts_with("copied "))
            .count(),
        3
    );
    assert!(!run.stdout.contains("LC_"), "{}", run.stdout);
    for file in [
        "Frameworks/libplug.dylib",
        "Frameworks/libinner.dylib",
        "PlugIns/P.bundle/Contents/MacOS/P",
    ] {
        assert_signed(&sandbox, &format!("A.app/Contents/{file}"));
    }
    let symbols = |file: &str| sandbox.run_tool(&format!("llvm-nm-19 {file}")).stdout;
    assert!(symbols("opt/x/libinner.dylib").contains("hidden_helper"));
    let stripped = symbols("A.app/Contents/Frameworks/libinner.dylib");
    assert!(stripped.contains("_inner") && !stripped.contains("hidden_helper"));
    super::assert_self_contained(&sandbox.path("A.app"));
}

#[test]
fn a_good_seal_is_not_given_up_for_a_framework_that_cannot_be_sealed() {
    let sandbox = Sandbox::new();
    sandbox.write("A.app/Contents/MacOS/A", Macho::executable().bytes());
    sandbox.write("A.app/Contents/Info.plist", info_plist("A", "11.0"));
    sandbox.run(["bundle", "A.app"]).expect(0);
    let library = Macho::dylib("@rpath/F.framework/Versions/A/F");
    sandbox.write("F.framework/Versions/A/F", library.bytes());
    sandbox.write(
        "F.framework/Versions/A/Resources/Info.plist",
        info_plist("F", "11.0"),
    );
    let before = snapshot(&sandbox.dir);
    let run = sandbox
        .run(["bundle", "A.app", "--add", "F.framework"])
        .expect(1);
    assert_says(&run.stdout, &["broken-seal", "changed nothing"]);
    assert!(snapshot(&sandbox.dir) == before);

    let wheel = write_wheel(&sandbox, TAG, &[]);
    let run = sandbox.run_json(&format!("bundle {wheel} --add F.framework"));
    assert!(run.expect(0).codes("warning").is_empty());
}

#[test]
fn an_added_library_has_every_architecture_of_the_wheel() {
    let sandbox = Sandbox::new();
    sandbox.write("libarm.dylib", Macho::dylib("@rpath/libarm.dylib").bytes());
    let module = Universal::of([Arch::Arm64, Arch::X86_64].map(|arch| Macho::bundle().arch(arch)));
    let wheel = write_wheel(
        &sandbox,
        "macosx_11_0_universal2",
        &[("x/e.so", module.bytes())],
    );
    let line = format!("bundle -w out {wheel} --add libarm.dylib");
    sandbox
        .run_json(&line)
        .expect(1)
        .only("error", "wrong-arch");
    sandbox.run_json(&format!("{line} --plat {TAG}")).expect(0);
}

#[test]
fn a_copy_may_take_the_place_of_a_library_that_the_old_record_lists() {
    let sandbox = Sandbox::new();
    let library = "/opt/x/liba.dylib";
    sandbox.write(&library[1..], Macho::dylib(library).bytes());
    let record = "demo/.dylibs/liba.dylib,sha256=x,1\n";
    let files = [
        ("demo/__init__.py", Vec::new()),
        ("demo/e.so", Macho::bundle().needs(library).bytes()),
        (
            "demo-1.0.dist-info/WHEEL",
            b"Tag: py3-none-macosx_11_0_arm64\n".into(),
        ),
        ("demo-1.0.dist-info/RECORD", record.into()),
    ];
    sandbox.write(
        WHEEL,
        zip(files.map(|(path, bytes)| (path, Member::File(bytes)))),
    );
    sandbox
        .run(["bundle", "--root", ".", "-w", "out", WHEEL])
        .expect(0);
}
