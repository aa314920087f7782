//! What was not checked is `unknown`, in every command.

use bstr::ByteSlice;

use super::{assert_quiet, assert_unknown};
use crate::support::macho::{Macho, Signing};
use crate::support::packages::{self, Member, info_plist, installable_wheel};
use crate::support::{Sandbox, assert_says};

#[test]
fn nothing_checked_is_no_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("dist/README", "");
    for command in ["check", "check --portable", "bundle"] {
        assert_unknown(sandbox.run_json(&format!("{command} dist")), &["no-binary"]);
        assert_quiet(sandbox.run_json(&format!("{command} dist --allow no-binary")));
    }
    sandbox.write("full/app", Macho::executable().bytes());
    std::fs::create_dir(sandbox.path("empty")).unwrap();
    assert_quiet(sandbox.run_json("check full dist"));
    assert_unknown(sandbox.run_json("check full empty"), &["no-binary"]);
    assert_unknown(sandbox.run_json("check full --ignore app"), &["no-binary"]);
}

#[test]
fn only_a_wheel_for_any_platform_passes_without_a_binary() {
    for (platform, file, code) in [
        ("any", "x/launcher.exe", None),
        ("win_amd64", "x/module.pyd", Some("not-simulated")),
        ("macosx_11_0_arm64", "x/data", Some("no-binary")),
    ] {
        let sandbox = Sandbox::new();
        let (name, bytes) = installable_wheel("x", platform, &[(file, b"MZ".to_vec())]);
        sandbox.write(format!("dist/{name}"), bytes);
        for line in [
            "check --portable dist".into(),
            format!("bundle -w out dist/{name}"),
        ] {
            match code {
                Some(code) => assert_unknown(sandbox.run_json(&line), &[code]),
                None => drop(assert_quiet(sandbox.run_json(&line))),
            }
        }
    }
}

#[test]
fn an_archive_is_checked_or_unchecked_even_by_a_repair() {
    let sandbox = Sandbox::new();
    sandbox.write("dist/app", Macho::executable().bytes());
    sandbox.write("dist/more.tar.lzma", b"\x5d\0\0\x80\0");
    for command in ["check", "check --portable", "fix", "bundle"] {
        assert_unknown(
            sandbox.run_json(&format!("{command} dist")),
            &["unreadable-file"],
        );
        assert_quiet(sandbox.run_json(&format!("{command} dist --ignore *.lzma")));
    }
    let told = sandbox.run(["check", "-q", "dist"]).stdout;
    assert_says(
        &told,
        &["more.tar.lzma", "--allow unreadable-file", "unknown"],
    );

    let broken = Macho::executable().needs("/no/liba.dylib").bytes();
    sandbox.write(
        "dist/more.zip",
        packages::zip([("tool", Member::File(broken))]),
    );
    for command in ["check", "fix --portable", "bundle"] {
        sandbox.run_json(&format!("{command} dist")).expect(1);
    }
}

#[test]
fn an_info_plist_is_read_or_reported() {
    let sandbox = Sandbox::new();
    let plist = info_plist("run", "10.13");
    sandbox.write(
        "A.app/Contents/MacOS/run",
        Macho::executable().min_os("13.0").bytes(),
    );
    let write = |bytes: &[u8]| sandbox.write("A.app/Contents/Info.plist", bytes);
    let wide = format!("\u{feff}{plist}");
    write(
        &wide
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    sandbox
        .run_json("check A.app")
        .expect(0)
        .only("warning", "min-os-too-new");
    for unread in [plist[..80].to_owned(), plist + &" ".repeat(4 << 20)] {
        write(unread.as_bytes());
        assert_unknown(sandbox.run_json("check A.app"), &["unreadable-file"]);
        assert_ne!(sandbox.run_json("bundle A.app").status, 0);
        assert!(!sandbox.path("A.app/Contents/_CodeSignature").exists());
    }
}

#[test]
fn an_option_without_effect_is_no_answer() {
    let sandbox = Sandbox::new();
    sandbox.write("dist/app", Macho::executable().bytes());
    for command in [
        "why dist/app",
        "tree dist/app",
        "check dist",
        "fix dist",
        "bundle dist",
    ] {
        assert_unknown(
            sandbox.run_json(&format!("{command} --glibc 2.17")),
            &["unused-option"],
        );
        assert_quiet(sandbox.run_json(&format!("{command} --macos 14")));
    }
}

#[test]
fn a_plugin_that_is_no_binary_at_all_is_found_by_its_name() {
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    for (name, content) in [
        ("addon.node", ""),
        ("POSIX.so", ""),
        ("addon.node", pointer),
        ("node_modules/x-darwin-arm64/addon.node", "\0\0\0\0\0\0\0\0"),
        ("m.abi3.so", "Not Found"),
        ("caixa/m.abi3.so", "Not Found"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("dist/app", Macho::executable().bytes());
        sandbox.write("dist/node_modules/x/Dockerfile.node", "FROM scratch");
        sandbox.write(format!("dist/{name}"), content);
        sandbox
            .run_json("check dist")
            .expect(1)
            .only("error", "malformed-image");
    }
}

#[test]
fn the_config_file_is_named_only_if_it_changed_the_result() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "dist/app",
        Macho::executable().needs("/no/liba.dylib").bytes(),
    );
    sandbox.write("dist/other", Macho::executable().bytes());
    for (settings, status) in [
        ("exclude = ['liba']", 0),
        ("ignore = ['dist/app']", 0),
        ("allow = ['library-not-loaded']", 0),
        (
            "exclude = ['libb']\nignore = ['tests']\nallow = ['broken-seal']",
            1,
        ),
    ] {
        sandbox.write("dyldoc.toml", settings);
        let told = sandbox.run(["check", "dist"]).expect(status).stdout;
        assert_eq!(told.contains("dyldoc.toml"), status == 0, "{told}");
    }
}

#[test]
fn entitlements_are_read_or_reported() {
    let sandbox = Sandbox::new();
    let signing = Signing {
        entitlements: vec!["com.apple.security.cs.allow-jit".into()],
        ..Signing::default()
    };
    let whole = Macho::executable().signed(signing).bytes();
    sandbox.write("app", &whole);
    assert_quiet(sandbox.run_json("why app"));
    sandbox.write("app", whole.replace("</dict>", "</tcid>"));
    assert_unknown(sandbox.run_json("why app"), &["unreadable-file"]);
}

#[test]
fn a_package_for_every_machine_needs_no_binary_and_condas_tests_are_none() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "conda/info/test/bench",
        Macho::executable().needs("/no/liba.dylib").bytes(),
    );
    for (description, any, one) in [
        (
            "conda/info/index.json",
            r#"{"subdir": "noarch"}"#,
            r#"{"subdir": "osx-64"}"#,
        ),
        (
            "deb/DEBIAN/control",
            "Architecture: all\r\n",
            "Architecture: amd64\n",
        ),
    ] {
        let line = format!(
            "check --portable {}",
            description.split('/').next().unwrap()
        );
        sandbox.write(description, any);
        assert_quiet(sandbox.run_json(&line));
        sandbox.write(description, one);
        assert_unknown(sandbox.run_json(&line), &["no-binary"]);
    }
}

#[test]
fn a_wheel_with_no_binary_for_its_tag_is_no_pass() {
    let sandbox = Sandbox::new();
    let library = Macho::dylib("@rpath/liba.dylib").bytes();
    let (name, bytes) = installable_wheel("x", "macosx_11_0_x86_64", &[("x/liba.dylib", library)]);
    sandbox.write(&name, bytes);
    assert_unknown(sandbox.run_json(&format!("check {name}")), &["wrong-arch"]);
    sandbox
        .run_json(&format!("check --portable {name}"))
        .expect(1);
}

#[test]
fn what_is_compressed_twice_is_judged_by_its_content() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        std::io::Write::write_all(&mut encoder, bytes).unwrap();
        encoder.finish().unwrap()
    };
    let (sandbox, program) = (Sandbox::new(), Macho::executable().bytes());
    sandbox.write("dist/app", &program);
    sandbox.write("dist/NEWS.rds.gz", gzip(&gzip(b"Changes")));
    assert_quiet(sandbox.run_json("check dist"));
    sandbox.write("dist/NEWS.rds.gz", gzip(&gzip(&program)));
    assert_unknown(sandbox.run_json("check dist"), &["unreadable-file"]);
}

#[test]
fn an_npm_package_without_the_binary_that_it_names_is_no_pass() {
    let sandbox = Sandbox::new();
    let addon = Macho::bundle().bytes();
    sandbox.write("node_modules/other/other.node", &addon);
    sandbox.write(
        "node_modules/x/package.json",
        r#"{"optionalDependencies": {"@x/darwin-arm64": "1", "@x/linux-x64-gnu": "1"}}"#,
    );
    assert_unknown(sandbox.run_json("check node_modules"), &["no-binary"]);
    let unbuilt = "node_modules/unbuilt";
    for (script, status) in [("echo", 0), ("prebuild-install || node-gyp rebuild", 2)] {
        sandbox.write(
            format!("{unbuilt}/package.json"),
            format!(r#"{{"scripts": {{"install": "{script}"}}}}"#),
        );
        sandbox
            .run_json("check node_modules --ignore x")
            .expect(status);
    }
    sandbox.write(
        format!("{unbuilt}/package.json"),
        r#"{"files": ["prebuilds/"]}"#,
    );
    sandbox.run_json("check node_modules --ignore x").expect(2);
    sandbox.write(format!("{unbuilt}/build/Release/a.node"), &addon);
    let build = "node_modules/@x/darwin-arm64";
    sandbox.write(format!("{build}/package.json"), r#"{"main": "./x.node"}"#);
    assert_unknown(sandbox.run_json("check node_modules"), &["no-binary"]);
    assert_quiet(sandbox.run_json("check node_modules --ignore @x"));
    sandbox.write(format!("{build}/package.json"), r#"{"cpu": ["arm64"]}"#);
    assert_unknown(sandbox.run_json("check node_modules"), &["no-binary"]);
    sandbox.write(format!("{build}/x.node"), &addon);
    sandbox.write(
        "node_modules/x/index.js",
        "require('@x/darwin-arm64/x.node')",
    );
    assert_quiet(sandbox.run_json("check node_modules"));
    sandbox.write(
        "node_modules/x/index.js",
        "require('@x/darwin-arm64/y.node')",
    );
    assert_unknown(sandbox.run_json("check node_modules"), &["no-binary"]);
}

#[test]
fn no_dependency_excuses_a_library_that_the_wheel_lists_as_its_own() {
    let sandbox = Sandbox::new();
    let module = Macho::bundle().needs("@loader_path/libclay.dylib");
    sandbox.write("wheel/kiln/m.abi3.so", module.bytes());
    sandbox.write(
        "wheel/kiln-1.dist-info/METADATA",
        "Requires-Dist: kiln-extras\n",
    );
    assert_unknown(sandbox.run_json("check wheel"), &["library-not-loaded"]);
    sandbox.write("wheel/kiln-1.dist-info/RECORD", "kiln/libclay.dylib,,\n");
    sandbox.run_json("check wheel").expect(1);
    // Nothing links it now, but ctypes may open it.
    sandbox.write("wheel/kiln/m.abi3.so", Macho::bundle().bytes());
    assert_unknown(sandbox.run_json("check wheel"), &["no-binary"]);
    assert_quiet(sandbox.run_json("check wheel --ignore libclay.dylib"));
    for blank in ["", "\0\0\0\0"] {
        sandbox.write("wheel/kiln/libclay.dylib", blank);
        assert_unknown(sandbox.run_json("check wheel"), &["no-binary"]);
    }
    sandbox.write("wheel/kiln-1.dist-info/RECORD", "\"kiln/a,b.dylib\",,\n");
    let run = sandbox.run_json("check wheel --ignore libclay.dylib");
    assert_unknown(run, &["no-binary"]);
}

#[test]
fn a_listed_library_that_bundle_brings_back_elsewhere_is_not_missing() {
    let sandbox = Sandbox::new();
    let name = "@loader_path/libs/libclay.dylib";
    sandbox.write("wheel/kiln/m.abi3.so", Macho::bundle().needs(name).bytes());
    sandbox.write(
        "wheel/kiln-1.dist-info/RECORD",
        "kiln/libs/libclay.dylib,,\n",
    );
    sandbox.write(
        "wheel/kiln-1.dist-info/WHEEL",
        "Tag: cp39-abi3-macosx_11_0_arm64\n",
    );
    sandbox.write("found/libclay.dylib", Macho::dylib(name).bytes());
    sandbox.run_json("bundle wheel --search found").expect(0);
    assert!(!sandbox.path("wheel/kiln/libs").exists());
    sandbox.run_json("check --portable wheel").expect(0);
}

#[test]
fn fix_accepts_a_library_that_check_knows_to_be_loaded_first() {
    let sandbox = Sandbox::new();
    let name = "@rpath/libclay.dylib";
    sandbox.write("t/kiln/libclay.dylib", Macho::dylib(name).bytes());
    let client = Macho::dylib("@rpath/libglaze.dylib").needs(name);
    sandbox.write(
        "t/kiln/libglaze.dylib",
        client.rpath("@executable_path/lib").bytes(),
    );
    sandbox.run_json("fix --dry-run t").expect(2);
    sandbox.write(
        "t/kiln/__init__.py",
        "import ctypes\nctypes.CDLL('libclay.dylib')\n",
    );
    for command in ["check t", "fix t"] {
        sandbox
            .run_json(command)
            .expect(0)
            .only("warning", "needs-preload");
    }
}

#[test]
fn outside_a_venv_a_lost_module_counts_if_its_package_imports_it() {
    let sandbox = Sandbox::new();
    sandbox.write("t/kiln/_kept.abi3.so", Macho::bundle().bytes());
    sandbox.write("t/kiln-1.dist-info/INSTALLER", "pip\n");
    sandbox.write(
        "t/kiln-1.dist-info/WHEEL",
        "Tag: cp39-abi3-macosx_11_0_arm64\n",
    );
    sandbox.write("t/kiln-1.dist-info/RECORD", "kiln/_lost.abi3.so,,\n");
    sandbox.write("t/kiln/__init__.py", "from . import _kept\n");
    assert_quiet(sandbox.run_json("check t"));
    sandbox.write("t/kiln/__init__.py", "from . import _kept, _lost\n");
    assert_unknown(sandbox.run_json("check t"), &["no-binary"]);
}
