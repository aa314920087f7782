//! The action of `dyldoc_fixed_copy` and `dyldoc_cc_import`, called as the rules call it.

use std::fs;

use serde_json::json;

use crate::support::elf::ElfSandbox;
use crate::support::macho::{Arch, Macho, Universal};
use crate::support::{Run, Sandbox, assert_says};

/// Copies each of `files` under its own name, before those that `options` name.
fn copy(sandbox: &Sandbox, files: &str, options: &str) -> Run {
    fs::create_dir(sandbox.path("out")).unwrap();
    let copies = String::from_iter(
        files
            .split(' ')
            .map(|file| format!("--copy {file} {file} ")),
    );
    let line = format!("bazel-copy --into out --bazel-rule copy=//kiln:fire {copies} {options}");
    sandbox.run(line.split_whitespace())
}

#[test]
fn several_names_of_a_library_become_symlinks_to_one_copy() {
    let sandbox = Sandbox::new();
    // Without an rpath to the copy, dyld would fall back to the system's library of this name.
    let name = "@rpath/libz.1.dylib";
    sandbox.write("fire", Macho::executable().needs(name).bytes());
    for file in ["libz.dylib", "libz.1.dylib", "libz.1.3.dylib"] {
        sandbox.write(file, Macho::dylib(name).bytes());
    }
    copy(&sandbox, "fire libz.dylib libz.1.dylib libz.1.3.dylib", "").expect(0);
    assert_eq!(
        sandbox.first_slice("out/fire")["rpaths"],
        json!(["@loader_path"])
    );
    for alias in ["out/libz.dylib", "out/libz.1.3.dylib"] {
        assert_eq!(fs::read_link(sandbox.path(alias)).unwrap(), *"libz.1.dylib");
    }
}

#[test]
fn a_library_can_open_the_plugins_beside_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "libkiln.dylib",
        Macho::dylib("libkiln.dylib").rpath("/build/lib").bytes(),
    );
    sandbox.write("cone.so", Macho::bundle().bytes());
    copy(&sandbox, "libkiln.dylib cone.so", "").expect(0);
    let library = sandbox.first_slice("out/libkiln.dylib");
    assert_eq!(library["rpaths"], json!(["@loader_path"]));
    assert_eq!(library["install_name"], "@rpath/libkiln.dylib");
}

#[test]
fn another_version_among_the_deps_is_not_taken_for_the_library() {
    let sandbox = Sandbox::new();
    let library = Macho::dylib("libkiln.dylib").needs("/opt/libglaze.2.dylib");
    sandbox.write("libkiln.dylib", library.bytes());
    sandbox.write(
        "libglaze.dylib",
        Macho::dylib("/opt/libglaze.3.dylib").bytes(),
    );
    let failed = copy(
        &sandbox,
        "libkiln.dylib",
        "--dep libglaze.dylib ../x/libglaze.dylib",
    )
    .expect(1);
    assert_says(
        &failed.stderr,
        &["libglaze.2.dylib to the libraries attribute of //kiln:fire"],
    );
}

#[test]
fn a_weakly_linked_framework_is_found_under_its_new_name() {
    let sandbox = Sandbox::new();
    let name = "@rpath/Glaze.framework/Versions/A/Glaze";
    sandbox.write("fire", Macho::executable().needs_weakly(name).bytes());
    sandbox.write("Glaze", Macho::dylib(name).bytes());
    copy(&sandbox, "fire", "--copy Glaze libGlaze.dylib").expect(0);
    let report = sandbox.run_json("why out/fire").expect(0).json();
    assert_says(&report["images"].to_string(), &["/out/libGlaze.dylib"]);
}

#[test]
fn a_library_may_not_be_its_own_dependency() {
    let sandbox = Sandbox::new();
    for file in ["libkiln.dylib", "liboven.dylib"] {
        sandbox.write(file, Macho::dylib("@rpath/libkiln.1.dylib").bytes());
    }
    let failed = copy(
        &sandbox,
        "libkiln.dylib",
        "--dep liboven.dylib ../x/liboven.dylib",
    )
    .expect(2);
    assert_says(
        &failed.stderr,
        &["libkiln.dylib is the same library as liboven.dylib in deps"],
    );
}

#[test]
fn different_libraries_of_one_name_are_refused() {
    let sandbox = Sandbox::new();
    let library = Macho::dylib("@rpath/libkiln.dylib");
    sandbox.write("libkiln.dylib", library.bytes());
    sandbox.write("other/libkiln.dylib", library.exports("_fire").bytes());
    let failed = copy(
        &sandbox,
        "libkiln.dylib",
        "--same libkiln.dylib other/libkiln.dylib",
    );
    assert_says(
        &failed.expect(2).stderr,
        &["are different libraries with the same name"],
    );
}

#[test]
fn a_program_that_links_two_names_of_a_library_gets_one_file() {
    let sandbox = Sandbox::new();
    let program = Macho::executable()
        .needs("@rpath/libkiln.dylib")
        .needs("@rpath/liboven.dylib");
    sandbox.write("fire", program.bytes());
    for file in ["libkiln.dylib", "liboven.dylib"] {
        sandbox.write(file, Macho::dylib("@rpath/libkiln.dylib").bytes());
    }
    copy(&sandbox, "fire libkiln.dylib liboven.dylib", "").expect(0);
    // Packaging may turn the symlink into a second copy, so nothing may use it.
    fs::remove_file(sandbox.path("out/liboven.dylib")).unwrap();
    sandbox.run(["check", "--portable", "out"]).expect(0);
}

#[test]
fn a_library_may_call_back_into_its_program() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library(
        "libback.so",
        "int host(void); int answer(void) { return host(); }",
        "",
    );
    copy(&sandbox, "libback.so", "").expect(0);
}

#[test]
fn only_the_slices_that_get_loaded_need_their_dependencies() {
    let status = |files: &str, options: &str, expected| {
        let sandbox = Sandbox::new();
        let both = |image: Macho| {
            Universal::of([Arch::Arm64, Arch::X86_64].map(|it| image.clone().arch(it))).bytes()
        };
        let program = Macho::executable().needs("/opt/libglaze.dylib");
        let library = Macho::dylib("/opt/libglaze.dylib").needs("/opt/libclay.dylib");
        let arm_only = Macho::dylib("/opt/libclay.dylib").arch(Arch::Arm64);
        sandbox.write("thin", program.clone().arch(Arch::Arm64).bytes());
        sandbox.write("universal", both(program));
        sandbox.write("libglaze.dylib", both(library));
        sandbox.write("libclay.dylib", arm_only.bytes());
        let files = format!("{files}libglaze.dylib libclay.dylib");
        copy(&sandbox, &files, options).expect(expected);
    };
    status("thin ", "", 0);
    status("universal ", "", 1);
    status("", "--bazel-cpu arm64", 0);
    status("", "--bazel-cpu x86_64", 1);
    status("", "", 1);
}

#[test]
fn an_excluded_library_is_found_through_a_clients_rpath_or_where_it_was() {
    let sandbox = Sandbox::new();
    let library = Macho::dylib("/opt/libglaze.dylib").needs("@loader_path/../lib/libclay.dylib");
    sandbox.write("libglaze.dylib", library.bytes());
    copy(&sandbox, "libglaze.dylib", "--exclude libclay.dylib").expect(0);
    let client = Macho::executable().needs("@loader_path/out/libglaze.dylib");
    sandbox.write("fire", client.rpath("@loader_path/other").bytes());
    sandbox.run(["why", "fire"]).expect(1);
    for path in ["other/libclay.dylib", "lib/libclay.dylib"] {
        sandbox.write(path, Macho::dylib("@rpath/libclay.dylib").bytes());
        sandbox.run(["why", "fire"]).expect(0);
        fs::remove_file(sandbox.path(path)).unwrap();
    }
}

#[test]
fn an_excluded_library_that_is_present_does_not_hide_a_missing_symbol() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("libuser.so", "int other;", "");
    let source = "extern int lost; int answer(void) { return lost; }";
    sandbox.library("libglaze.so", source, "libuser.so -Wl,-rpath,$ORIGIN");
    sandbox.program("fire", "libglaze.so -Wl,-rpath,$ORIGIN");
    assert_says(&sandbox.start("fire").stderr, &["undefined symbol: lost"]);
    let check = |options: &str| {
        let line = format!("check --bazel-rule cc=//:fire --exclude libuser.so {options} fire");
        sandbox.run(line.split_whitespace())
    };
    for options in ["", "--portable"] {
        assert_says(&check(options).expect(1).stdout, &["needs symbol lost"]);
    }
    fs::remove_file(sandbox.path("libuser.so")).unwrap();
    check("").expect(0);
}

#[test]
fn a_library_that_only_a_host_could_find_is_to_be_declared() {
    let sandbox = Sandbox::new();
    let library = Macho::dylib("/opt/libglaze.dylib").needs("@executable_path/libclay.dylib");
    sandbox.write("libglaze.dylib", library.bytes());
    let run = copy(&sandbox, "libglaze.dylib", "").expect(2);
    let text = run.stdout + &run.stderr;
    assert_says(&text, &["libraries attribute of //kiln:fire"]);
    assert!(!text.contains("rerun with --host"), "{text}");
}
