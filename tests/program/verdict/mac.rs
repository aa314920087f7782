//! What `--portable` fails in Mach-O files, by dyld's rules.

use super::{assert_quiet, assert_unknown};
use crate::support::macho::{Arch, Macho, Universal};
use crate::support::{Sandbox, app, assert_says};

#[test]
fn a_tree_that_needs_its_own_place_is_not_portable() {
    let sandbox = Sandbox::new();
    let lib = sandbox.path("stage/lib").display().to_string();
    sandbox.write(
        "stage/lib/libf.dylib",
        Macho::dylib("@rpath/libf.dylib").bytes(),
    );
    let by_rpath = || Macho::executable().needs("@rpath/libf.dylib").rpath(&lib);
    for (program, status) in [
        (by_rpath(), 1),
        (Macho::executable().needs(format!("{lib}/libf.dylib")), 1),
        (by_rpath().rpath("@loader_path/../lib"), 0),
    ] {
        sandbox.write("stage/bin/app", program.bytes());
        sandbox.run_json("check stage").expect(0);
        sandbox.run_json("check --portable stage").expect(status);
        std::fs::rename(sandbox.path("stage"), sandbox.path("moved")).unwrap();
        sandbox.run_json("why moved/bin/app").expect(status);
        std::fs::rename(sandbox.path("moved"), sandbox.path("stage")).unwrap();
    }
}

#[test]
fn a_library_that_is_skipped_or_not_known_to_be_apples_fails_the_gate() {
    for (name, code, in_place) in [
        (
            "@@HOMEBREW_PREFIX@@/opt/f/lib/libf.dylib",
            "library-skipped",
            0,
        ),
        ("/usr/lib/libmadeup.dylib", "unknown-system-library", 2),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("dist/app", Macho::executable().needs(name).bytes());
        sandbox
            .run_json("check dist")
            .expect(in_place)
            .only("warning", code);
        sandbox
            .run_json("check --portable dist")
            .expect(1)
            .only("error", code);
        assert_quiet(sandbox.run_json(&format!("check --portable dist --exclude {name}")));
    }
}

#[test]
fn a_broken_seal_fails_the_gate() {
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    sandbox.run_json("bundle A.app").expect(0);
    assert_quiet(sandbox.run_json("check --portable A.app"));
    sandbox.write("A.app/Contents/Resources/added", "");
    sandbox
        .run_json("check A.app")
        .expect(0)
        .only("warning", "broken-seal");
    for command in ["check", "fix"] {
        let run = sandbox.run_json(&format!("{command} --portable A.app"));
        run.expect(1).only("error", "broken-seal");
    }
}

#[test]
fn a_flat_symbol_is_assumed_only_if_it_is_pythons_or_the_systems() {
    let sandbox = Sandbox::new();
    let module = || {
        Macho::bundle()
            .imports("_PyModule_Create2", "flat")
            .imports("_objc_msgSend", "flat")
            .imports("_vImageScale_ARGB8888", "flat")
            .imports("_class_getName", "flat")
            .imports("_kTISProperty", "flat")
    };
    sandbox.write("p/m.abi3.so", module().bytes());
    assert_quiet(sandbox.run_json("check --portable p"));
    sandbox.write("p/m.abi3.so", module().imports("_glaze", "flat").bytes());
    for line in ["check --portable p", "check p", "why p/m.abi3.so"] {
        assert_unknown(sandbox.run_json(line), &["symbol-not-found"]);
    }
}

#[test]
fn runs_on_counts_the_files_that_set_it() {
    let sandbox = Sandbox::new();
    for (name, min_os) in [("a", "14.0"), ("b", "12.0"), ("c", "14.0"), ("d", "14.0")] {
        let library = Macho::dylib(format!("@rpath/lib{name}.dylib")).min_os(min_os);
        sandbox.write(format!("p/lib{name}.dylib"), library.bytes());
    }
    assert_says(
        &sandbox.run(["check", "p"]).stdout,
        &["macOS 14.0", "liba.dylib and 2 other files"],
    );
    assert_eq!(
        sandbox.run_json("check p").json()["requires"][0]["files"],
        3
    );
}

#[test]
fn a_wheel_may_leave_a_part_of_its_own_directory_to_a_dependency() {
    let sandbox = Sandbox::new();
    let module = Macho::bundle()
        .needs("@rpath/libfire.dylib")
        .rpath("@loader_path/Glaze/lib");
    sandbox.write("w/Kiln/m.abi3.so", module.bytes());
    for (dependency, status) in [
        ("Kiln-Glaze", 0),
        ("kiln-sip", 2),
        ("clay", 1),
        ("Kiln-Glaze; extra == 'all'", 1),
    ] {
        sandbox.write(
            "w/kiln-1.dist-info/METADATA",
            format!("Name: Kiln\nRequires-Dist: {dependency}\n"),
        );
        sandbox.run_json("check --portable w").expect(status);
    }
    for (library, status) in [("fire", 0), ("lz4", 1)] {
        let module = Macho::bundle().needs(format!("@rpath/lib{library}.1.dylib"));
        sandbox.write("w/Kiln/m.abi3.so", module.bytes());
        sandbox.write(
            "w/kiln-1.dist-info/METADATA",
            format!("Requires-Dist: {library}\n"),
        );
        sandbox.run_json("check --portable w").expect(status);
    }
}

#[test]
fn condas_installer_puts_its_prefix_into_the_files_that_the_package_lists() {
    let sandbox = Sandbox::new();
    let name = "/build/_h_env_placehold/lib/liba.dylib";
    sandbox.write("p/bin/app", Macho::executable().needs(name).bytes());
    sandbox.write("p/lib/liba.dylib", Macho::dylib(name).bytes());
    sandbox.write("p/info/index.json", r#"{"depends": []}"#);
    sandbox.run_json("check p").expect(1);
    sandbox.write(
        "p/info/has_prefix",
        "/build/_h_env_placehold binary bin/app\n",
    );
    assert_quiet(sandbox.run_json("check --portable p"));
    std::fs::remove_file(sandbox.path("p/lib/liba.dylib")).unwrap();
    sandbox.run_json("check p").expect(1);
}

#[test]
fn a_qt_program_is_not_shipped_without_a_platform_plugin() {
    let (sandbox, gui) = (Sandbox::new(), "@loader_path/libQt6Gui.6.dylib");
    let constructor = "__ZN15QGuiApplicationC1ERiPPci";
    sandbox.write(
        "dist/libQt6Gui.6.dylib",
        Macho::dylib(gui).exports(constructor).bytes(),
    );
    let program = || Macho::executable().needs(gui);
    sandbox.write("dist/app", program().bytes());
    sandbox
        .run_json("check --portable dist")
        .expect(0)
        .only("warning", "missing-plugin");
    sandbox.write("dist/app", program().imports(constructor, gui).bytes());
    assert_quiet(sandbox.run_json("check dist"));
    for line in ["check --portable dist", "bundle dist"] {
        sandbox
            .run_json(line)
            .expect(1)
            .only("error", "missing-plugin");
    }
    sandbox.write("dist/platforms/libqcocoa.dylib", Macho::bundle().bytes());
    assert_quiet(sandbox.run_json("check --portable dist"));
}

#[test]
fn a_sealed_bundle_that_has_lost_its_executable_fails() {
    let sandbox = Sandbox::new();
    app::write(&sandbox, |image| image.bytes());
    sandbox.run_json("bundle A.app").expect(0);
    let lines = [("check A.app", 1), ("bundle A.app", 2)];
    sandbox.write(app::PLUG_IN, "");
    for (line, status) in lines {
        sandbox.run_json(line).expect(status);
    }
    std::fs::remove_file(sandbox.path(app::PLUG_IN)).unwrap();
    for (line, status) in lines {
        sandbox.run_json(line).expect(status);
    }
}

#[test]
fn a_universal_app_is_not_known_to_do_without_a_thin_plugin() {
    let sandbox = Sandbox::new();
    let slices = [Arch::Arm64, Arch::X86_64].map(|arch| Macho::executable().arch(arch));
    sandbox.write("A.app/Contents/MacOS/A", Universal::of(slices).bytes());
    sandbox.write(
        "A.app/Contents/PlugIns/arm64/p.dylib",
        Macho::bundle().bytes(),
    );
    sandbox.run_json("check --portable A.app").expect(0);
    sandbox.write("A.app/Contents/PlugIns/q.dylib", Macho::bundle().bytes());
    assert_unknown(sandbox.run_json("check --portable A.app"), &["wrong-arch"]);
}

#[test]
fn an_app_needs_the_executable_that_it_names() {
    let sandbox = Sandbox::new();
    app::write(&sandbox, |image| image.bytes());
    sandbox.run_json("check A.app").expect(0);
    sandbox.write("A.app/Contents/Info.plist", app::info("Other", "APPL"));
    sandbox.run_json("check A.app").expect(1);
}

#[test]
fn the_systems_namesake_of_a_lost_library_is_not_assumed_to_serve() {
    for (library, status) in [("libc++.1", 0), ("libiconv.2", 2)] {
        let sandbox = Sandbox::new();
        let program = Macho::executable()
            .sdk("12")
            .needs(format!("@rpath/{library}.dylib"));
        sandbox.write("dist/app", program.rpath("@loader_path").bytes());
        let run = sandbox
            .run_json("check --portable dist --macos 13")
            .expect(status);
        run.only("warning", "shadowed-library");
    }
}

#[test]
fn a_wheel_has_the_modules_that_it_lists() {
    let sandbox = Sandbox::new();
    sandbox.write("w/x/a.abi3.so", Macho::bundle().bytes());
    sandbox.write("w/x-1.dist-info/RECORD", "x/a.abi3.so,,\nx/b.abi3.so,,\n");
    for line in ["check w", "fix w", "bundle w --dry-run"] {
        assert_unknown(sandbox.run_json(line), &["no-binary"]);
    }
    sandbox.write("w/x-1.dist-info/INSTALLER", "pip\n");
    sandbox.write("pyvenv.cfg", "");
    assert_unknown(sandbox.run_json("check w"), &["no-binary"]);
}

#[test]
fn a_flat_lookup_finds_cblas_only_where_accelerate_is_loaded() {
    let sandbox = Sandbox::new();
    let module = || Macho::bundle().imports("_cblas_caxpy", "flat");
    sandbox.write("p/m.abi3.so", module().bytes());
    assert_unknown(sandbox.run_json("check p"), &["symbol-not-found"]);
    let accelerate = "/System/Library/Frameworks/Accelerate.framework/Versions/A/Accelerate";
    sandbox.write("p/m.abi3.so", module().needs(accelerate).bytes());
    assert_quiet(sandbox.run_json("check p"));
}
