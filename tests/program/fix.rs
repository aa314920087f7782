//! `dyldoc fix` on real files, on directories, and with `-o`. Each cause has a scenario of its own
//! in `tests/scenarios`.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod portable;

use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::macho::{Arch, Macho, Signing, Universal};
use crate::support::packages::info_plist;
use crate::support::{Run, Sandbox, apple_tool, installed, project, snapshot, tool};

fn rpaths(sandbox: &Sandbox, file: &str) -> Value {
    sandbox.first_slice(file)["rpaths"].clone()
}

#[test]
fn the_shipped_fixture_is_cured_by_the_command_that_why_offers() {
    let sandbox = Sandbox::new();
    sandbox.copy(project("fixtures-macho/bazel-tree/bazel-bin"), "bazel-bin");
    let before = snapshot(&sandbox.dir);
    assert!(
        sandbox
            .run(["why", "bazel-bin/cc/gen_ops"])
            .expect(1)
            .stdout
            .contains("  or      dyldoc fix bazel-bin/cc/gen_ops\n")
    );
    sandbox.run(["fix", "bazel-bin/cc/gen_ops"]).expect(0);
    sandbox
        .run(["why", "--deep", "bazel-bin/cc/gen_ops"])
        .expect(0);
    sandbox.run(["undo"]).expect(0);
    assert!(snapshot(&sandbox.dir) == before);
}

#[test]
fn tensorflow_loads_with_stand_in_cuda_libraries() {
    let path = "corpus/unpacked/tensorflow_gpu/tensorflow_gpu-1.1.0.data/purelib/tensorflow/python/_pywrap_tensorflow_internal.so";
    let (Some(original), Some(nm)) = (installed(path), tool("llvm-nm-19")) else {
        return;
    };
    let sandbox = Sandbox::new();
    let module = sandbox.copy(&original, "site-packages/tensorflow/python/tf.so");
    let imports = Run::of(Command::new(nm).args(["-m", "-u"]).arg(&module))
        .expect(0)
        .stdout;
    for leaf in [
        "libcublas.8.0",
        "libcuda",
        "libcudnn.5",
        "libcufft.8.0",
        "libcurand.8.0",
        "libcudart.8.0",
    ] {
        let from = format!(" (from {})", leaf.split('.').next().unwrap());
        let symbols = imports
            .lines()
            .filter_map(|line| line.strip_suffix(&from)?.rsplit(' ').next());
        let library = symbols.fold(
            Macho::dylib(format!("@rpath/{leaf}.dylib")).arch(Arch::X86_64),
            Macho::exports,
        );
        sandbox.write(format!("cuda/lib/{leaf}.dylib"), library.bytes());
    }
    let module = module.to_str().unwrap();
    let plan = sandbox
        .run(["fix", module, "--search", "cuda", "--format", "json"])
        .expect(0)
        .json()["plan"]
        .clone();
    assert_eq!(
        plan["cured"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["severity"] == "error")
            .count(),
        6
    );
    // One rpath serves five of them, and the sixth has an absolute name.
    assert_eq!(
        plan["changes"][0]["added"].as_array().unwrap().len(),
        2,
        "{plan}"
    );
    sandbox.run(["why", module]).expect(0);
    sandbox.run(["undo"]).expect(0);
    assert!(std::fs::read(module).unwrap() == std::fs::read(original).unwrap());
}

#[test]
fn a_copy_has_paths_that_are_right_in_its_new_place() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t/lib/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "t/lib/more/libb.dylib",
        Macho::dylib("@rpath/libb.dylib").bytes(),
    );
    sandbox.write(
        "t/bin/libc.dylib",
        Macho::dylib("@rpath/libc.dylib").bytes(),
    );
    let tool = Macho::executable()
        .rpath("@loader_path/../lib")
        .needs("@rpath/liba.dylib")
        .needs("@rpath/libb.dylib");
    sandbox.write(
        "t/bin/tool",
        tool.needs("@executable_path/libc.dylib").bytes(),
    );
    let before = snapshot(&sandbox.path("t"));
    sandbox
        .run(["fix", "t/bin/tool", "-o", "out/deep/tool"])
        .expect(0);
    assert!(snapshot(&sandbox.path("t")) == before);
    assert_eq!(
        rpaths(&sandbox, "out/deep/tool"),
        json!(["@loader_path/../../t/lib", "@loader_path/../../t/lib/more"])
    );
    sandbox.run(["why", "out/deep/tool"]).expect(0);

    sandbox.run(["fix", "t", "-o", "t2"]).expect(0);
    assert!(snapshot(&sandbox.path("t")) == before);
    assert_eq!(
        rpaths(&sandbox, "t2/bin/tool"),
        json!(["@loader_path/../lib", "@loader_path/../lib/more"])
    );
    sandbox.run(["check", "--portable", "t2"]).expect(0);
    sandbox.run(["fix", "t", "-o", "t/inner"]).expect(2);
}

#[test]
fn a_copy_may_not_change_anything_else() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t/tool",
        Macho::executable().needs("@loader_path/liba.dylib").bytes(),
    );
    sandbox.write(
        "t/liba.dylib",
        Macho::dylib("@rpath/liba.dylib")
            .needs("/gone/libb.dylib")
            .bytes(),
    );
    sandbox.write("t/libb.dylib", Macho::dylib("/gone/libb.dylib").bytes());
    let before = snapshot(&sandbox.dir);
    assert!(
        sandbox
            .run(["fix", "t/tool", "-o", "copy"])
            .expect(1)
            .stdout
            .contains("outside the copy")
    );
    assert!(snapshot(&sandbox.dir) == before);
    assert!(
        sandbox.run(["fix", "t/tool"]).expect(0).stdout.contains(
            "t/liba.dylib was not on the command line, but is the file that needs the fix"
        )
    );
}

#[test]
fn a_plan_must_serve_every_slice() {
    let sandbox = Sandbox::new();
    let both = |image: Macho| Universal::of([image.clone(), image.arch(Arch::X86_64)]).bytes();
    sandbox.write(
        "app/tool",
        both(Macho::executable().needs("@rpath/liba.dylib")),
    );
    sandbox.write(
        "found/arm/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    let before = snapshot(&sandbox.dir);
    assert!(
        sandbox
            .run(["fix", "app/tool", "--search", "found"])
            .expect(1)
            .stdout
            .contains("would still fail on x86_64")
    );
    assert!(snapshot(&sandbox.dir) == before);
    sandbox.write(
        "found/both/liba.dylib",
        both(Macho::dylib("@rpath/liba.dylib")),
    );
    sandbox
        .run(["fix", "app/tool", "--search", "found"])
        .expect(0);
    assert_eq!(
        rpaths(&sandbox, "app/tool"),
        json!(["@loader_path/../found/both"])
    );
}

#[test]
fn a_new_rpath_may_not_divert_a_library_that_loads() {
    let sandbox = Sandbox::new();
    let tool = Macho::executable()
        .rpath("/wrong")
        .rpath("@loader_path/good")
        .needs("@rpath/liba.dylib")
        .needs("@rpath/libb.dylib");
    sandbox.write("t/tool", tool.bytes());
    sandbox.write(
        "t/good/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "t/other/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").exports("_other").bytes(),
    );
    sandbox.write(
        "t/other/libb.dylib",
        Macho::dylib("@rpath/libb.dylib").bytes(),
    );
    sandbox.run(["fix", "t/tool"]).expect(0);
    assert_eq!(
        rpaths(&sandbox, "t/tool"),
        json!(["/wrong", "@loader_path/good", "@loader_path/other"])
    );
}

#[test]
fn a_named_library_that_fails_by_itself_is_repaired_by_itself() {
    let sandbox = Sandbox::new();
    let tool = Macho::executable()
        .rpath("@loader_path")
        .needs("@rpath/libmid.dylib")
        .needs("@rpath/libend.dylib")
        .needs("/build/libtop.dylib");
    let top = Macho::dylib("/build/libtop.dylib")
        .rpath("/build/y")
        .needs("@rpath/libmid.dylib");
    let mid = Macho::dylib("@rpath/libmid.dylib").needs("@rpath/libend.dylib");
    sandbox.write("t/bin/tool", tool.bytes());
    sandbox.write("t/lib/b/libtop.dylib", top.bytes());
    sandbox.write("t/lib/libmid.dylib", mid.bytes());
    sandbox.write(
        "t/lib/a/libend.dylib",
        Macho::dylib("@rpath/libend.dylib").bytes(),
    );
    let files = ["t/bin/tool", "t/lib/b/libtop.dylib"];
    sandbox.run(["fix", files[0], files[1]]).expect(0);
    for file in files {
        sandbox.run(["why", file]).expect(0);
    }
}

#[test]
fn a_library_that_several_clients_need_takes_one_edit() {
    let sandbox = Sandbox::new();
    let mut tool = Macho::executable().rpath("@loader_path/../lib");
    for name in ["liba.dylib", "libb.dylib", "libc2.dylib"] {
        let library = Macho::dylib(format!("@rpath/{name}")).needs("@rpath/libz9.1.dylib");
        sandbox.write(format!("t/lib/{name}"), library.bytes());
        tool = tool.needs(format!("@rpath/{name}"));
    }
    sandbox.write("t/bin/tool", tool.bytes());
    let renamed = Macho::dylib("@rpath/libz9.1.dylib");
    sandbox.write("t/lib/libz9.1.0.dylib.1", renamed.bytes());
    std::os::unix::fs::symlink("libz9.1.0.dylib", sandbox.path("t/lib/libz9.1.dylib")).unwrap();
    let fixed = sandbox
        .run(["fix", "t/bin/tool", "--format", "json"])
        .expect(0)
        .json();
    assert_eq!(fixed["plan"]["changes"].as_array().unwrap().len(), 1);
    sandbox.run(["why", "t/bin/tool"]).expect(0);
}

#[test]
fn many_remedies_that_would_replace_a_library_all_give_way_to_the_next_best() {
    let sandbox = Sandbox::new();
    let shared = Macho::dylib("@rpath/libshared.dylib");
    sandbox.write("t/good/libshared.dylib", shared.bytes());
    sandbox.write("t/lib/libshared.dylib", shared.exports("_other").bytes());
    for number in 0..40 {
        let mut tool = Macho::executable()
            .rpath("/build/lib")
            .rpath("@loader_path/../good");
        for name in ["libshared".into(), format!("libn{number}x")] {
            tool = tool.needs(format!("@rpath/{name}.dylib"));
        }
        sandbox.write(format!("t/bin/tool{number}"), tool.bytes());
        let own = Macho::dylib(format!("@rpath/libn{number}x.dylib"));
        sandbox.write(format!("t/lib/libn{number}x.dylib"), own.bytes());
    }
    sandbox.run(["fix", "t/bin", "--search", "t/lib"]).expect(0);
    for tool in ["t/bin/tool0", "t/bin/tool39"] {
        let expected = json!(["/build/lib", "@loader_path/../good", "@loader_path/../lib"]);
        assert_eq!(rpaths(&sandbox, tool), expected);
    }
}

#[test]
fn a_library_is_not_blamed_for_the_build_that_its_new_client_has_loaded() {
    let sandbox = Sandbox::new();
    let shared = Macho::dylib("@rpath/libshared.dylib");
    sandbox.write("t/lib/own/libshared.dylib", shared.bytes());
    sandbox.write(
        "t/bin/own/libshared.dylib",
        shared.exports("_other").bytes(),
    );
    let with_own = |image: Macho| {
        image
            .rpath("@loader_path/own")
            .needs("@rpath/libshared.dylib")
    };
    let tool = with_own(Macho::executable()).needs("/build/liba.dylib");
    let library = with_own(Macho::dylib("/build/liba.dylib")).needs("/build/libb.dylib");
    sandbox.write("t/bin/tool", tool.bytes());
    sandbox.write("t/lib/liba.dylib", library.bytes());
    sandbox.write(
        "t/lib/libb.dylib",
        Macho::dylib("/build/libb.dylib").bytes(),
    );
    sandbox.run(["fix", "t"]).expect(0);
    for file in ["t/bin/tool", "t/lib/liba.dylib"] {
        sandbox.run(["why", file]).expect(0);
    }
}

#[test]
fn an_app_is_repaired_whole_and_its_seal_is_renewed() {
    let sandbox = Sandbox::new();
    sandbox.write("A.app/Contents/Info.plist", info_plist("main", "11.0"));
    sandbox.write("A.app/Contents/_CodeSignature/CodeResources", "<plist/>");
    sandbox.write(
        "A.app/Contents/MacOS/main",
        Macho::executable()
            .needs("@rpath/liba.dylib")
            .signed(Signing::ad_hoc())
            .bytes(),
    );
    sandbox.write(
        "A.app/Contents/Frameworks/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "A.app/Contents/Frameworks/libb.dylib",
        Macho::dylib("@rpath/libb.dylib").bytes(),
    );
    sandbox.write(
        "A.app/Contents/PlugIns/p.bundle",
        Macho::bundle().needs("/Users/me/build/libb.dylib").bytes(),
    );
    let stdout = sandbox.run(["fix", "A.app"]).expect(0).stdout;
    assert!(
        stdout.contains("the bundle is signed") && stdout.contains("wrote 3 files"),
        "{stdout}"
    );
    sandbox.run(["check", "--portable", "A.app"]).expect(0);
}

#[test]
fn many_stale_names_are_cured_together() {
    let sandbox = Sandbox::new();
    let names: Vec<String> = (0..60)
        .map(|number| format!("/build/libn{number}x.dylib"))
        .collect();
    names.iter().for_each(|name| {
        drop(sandbox.write(name.replace("/build", "t/lib"), Macho::dylib(name).bytes()))
    });
    sandbox.write(
        "t/bin/tool",
        names
            .iter()
            .fold(Macho::executable().padding(4096), Macho::needs)
            .bytes(),
    );
    sandbox.run(["fix", "t/bin/tool"]).expect(0);
    sandbox.run(["check", "--portable", "t"]).expect(0);
}

#[test]
fn a_remedy_that_would_harm_a_working_program_gives_way_to_another() {
    let sandbox = Sandbox::new();
    let program = Macho::executable()
        .needs("@rpath/libshared.dylib")
        .rpath("@loader_path/../lib");
    sandbox.write("t/bin/broken", program.clone().padding(0).bytes());
    sandbox.write(
        "t/bin/sound",
        program.rpath("@loader_path/../far/away/x").bytes(),
    );
    let shared = Macho::dylib("@rpath/libshared.dylib").needs("@rpath/libdep.dylib");
    sandbox.write("t/lib/libshared.dylib", shared.bytes());
    for (dir, symbol) in [("lib/near", "_near"), ("far/away/x", "_far")] {
        let library = Macho::dylib("@rpath/libdep.dylib").exports(symbol);
        sandbox.write(format!("t/{dir}/libdep.dylib"), library.bytes());
    }
    // The build that the user chooses cannot be had without harm, and no other is substituted.
    let before = snapshot(&sandbox.dir);
    sandbox
        .run(["fix", "t", "--search", "t/lib/near"])
        .expect(1);
    assert!(snapshot(&sandbox.dir) == before);
    sandbox.run(["fix", "t"]).expect(0);
    for program in ["t/bin/broken", "t/bin/sound"] {
        let tree = sandbox.run(["tree", program]).expect(0).stdout;
        assert!(tree.contains("far/away/x/libdep.dylib"), "{tree}");
    }
}

#[test]
fn early_edits_leave_header_padding_for_later_ones() {
    let sandbox = Sandbox::new();
    let mut program = Macho::executable().padding(48);
    for (name, path) in [
        ("@loader_path/libm1.dylib", "plugins/libm1.dylib"),
        ("@rpath/libm2.dylib", "lib/libm2.dylib"),
        ("@rpath/libm3.dylib", "plugins/libm3.dylib"),
        ("/b/libm4.dylib", "plugins/libm4.dylib"),
    ] {
        sandbox.write(format!("t/{path}"), Macho::dylib(name).bytes());
        program = program.needs(name);
    }
    let program = program.rpath("@loader_path").rpath("@loader_path/../old");
    sandbox.write("t/bin/tool", program.bytes());
    sandbox.run(["fix", "t/bin/tool"]).expect(0);
    sandbox.run(["why", "t/bin/tool"]).expect(0);
}

#[test]
fn fix_claims_nothing_that_it_has_not_shown() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "root/app/tool",
        Macho::executable().needs("@rpath/liba.dylib").bytes(),
    );
    sandbox.write("here/liba.dylib", Macho::dylib("@rpath/liba.dylib").bytes());
    sandbox.link("links/tool", "../root/app/tool");
    let before = snapshot(&sandbox.dir);
    assert!(
        sandbox
            .run(["fix", "--root", "root", "root/app/tool", "--search", "here"])
            .expect(1)
            .stdout
            .contains("outside --root")
    );
    assert!(
        sandbox
            .run(["fix", "links"])
            .expect(2)
            .stderr
            .contains("contains no binaries")
    );
    assert!(
        sandbox
            .run([
                "fix",
                "root/app/tool",
                "--search",
                "here",
                "-o",
                "here/liba.dylib"
            ])
            .expect(1)
            .stdout
            .contains("which the input needs in order to load")
    );
    assert!(snapshot(&sandbox.dir) == before);
}

#[test]
fn the_commands_by_hand_work_when_two_libraries_blame_one_rpath() {
    let Some(apple) = apple_tool("install_name_tool") else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.write(
        "t/a/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").arch(Arch::X86_64).bytes(),
    );
    sandbox.write(
        "t/b/libb.dylib",
        Macho::dylib("@rpath/libb.dylib").arch(Arch::X86_64).bytes(),
    );
    sandbox.write(
        "t/tool",
        Macho::executable()
            .arch(Arch::X86_64)
            .rpath("/build")
            .needs("@rpath/liba.dylib")
            .needs("@rpath/libb.dylib")
            .bytes(),
    );
    let errors = sandbox
        .run(["why", "t/tool", "--format", "json"])
        .expect(1)
        .findings("error");
    for command in errors[1]["fixes"][1]["commands"].as_array().unwrap() {
        Run::of(Command::new(&apple).args(command.as_str().unwrap().split(' ').skip(1))).expect(0);
    }
    sandbox.run(["why", "t/tool"]).expect(0);
}

const DIRS: [&str; 4] = ["lib", "lib/sub", "bin", "libexec/a b"];
const RPATHS: [&str; 6] = [
    "@loader_path",
    "@loader_path/../lib",
    "$ORIGIN/../lib",
    "/gone/lib",
    "lib",
    "@loader_path/../..",
];
const PREFIXES: [&str; 5] = [
    "@rpath/",
    "@rpath/",
    "/Users/ci/build/",
    "",
    "@loader_path/",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    /// Every library is somewhere in the tree, so however its clients name it there is a cure.
    #[test]
    fn a_fixed_tree_loads_and_fixing_twice_changes_nothing(
        images in prop::collection::vec((0..4_usize, 0..5_usize, 0..64_u8, any::<u8>()), 2..7),
    ) {
        let sandbox = Sandbox::new();
        let name = |index: usize| format!("{}libn{index}x.dylib", PREFIXES[images[index].1]);
        for (index, &(dir, _, rpaths, needs)) in images.iter().enumerate() {
            let (path, mut image) = match index {
                0 => ("t/bin/tool".into(), Macho::executable()),
                _ => (format!("t/{}/libn{index}x.dylib", DIRS[dir]), Macho::dylib(name(index)).exports("_f")),
            };
            image = (0..RPATHS.len()).filter(|bit| rpaths >> bit & 1 == 1).fold(image, |image, bit| image.rpath(RPATHS[bit]));
            for other in (1..images.len()).filter(|&other| other != index && (needs >> other & 1 == 1 || other == index + 1)) {
                image = image.needs(name(other)).imports("_f", &name(other));
            }
            sandbox.write(path, image.bytes());
        }
        let before = snapshot(&sandbox.dir);
        let named = if images[0].0 % 2 == 0 { "t" } else { "t/bin/tool" };
        sandbox.run(["fix", named]).expect(0);
        sandbox.run(["why", "--deep", "t/bin/tool"]).expect(0);
        let fixed = snapshot(&sandbox.dir);
        sandbox.run(["fix", named]).expect(0);
        prop_assert!(snapshot(&sandbox.dir) == fixed);
        if fixed != before {
            sandbox.run(["undo"]).expect(0);
            prop_assert!(snapshot(&sandbox.dir) == before);
        }
    }
}
