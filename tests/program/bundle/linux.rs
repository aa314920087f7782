//! `bundle` of ELF files. pip, Python, the real loaders and auditwheel judge what comes out.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::elf::{ANSWER, ElfSandbox, MUSL};
use crate::support::packages::{installable_wheel, members, only_file};
use crate::support::{Run, assert_says, installed, items, skip, snapshot, strings, tool, wrapped};

/// A module whose `answer()` is that of the C function.
const MODULE: &str = r#"#include <Python.h>
    int answer(void);
    static PyObject *call(PyObject *self, PyObject *none) { return PyLong_FromLong(answer()); }
    static PyMethodDef methods[] = {{"answer", call, METH_NOARGS}, {0}};
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "ext", 0, -1, methods};
    PyMODINIT_FUNC PyInit_ext(void) { return PyModule_Create(&module); }
"#;
const PRINTER: &str = r#"#include <stdio.h>
    int answer(void);
    int main(int count, char **words) { printf("%d %s\n", answer(), words[count - 1]); }"#;

pub struct Workshop {
    pub sandbox: ElfSandbox,
    pub tools: PathBuf,
}

impl Workshop {
    pub fn new() -> Option<Self> {
        Some(Self {
            sandbox: ElfSandbox::new()?,
            tools: installed("venv/bin")?,
        })
    }

    pub fn tool(&self, name: &str, words: &[&str]) -> Run {
        Run::of(
            Command::new(self.tools.join(name))
                .args(words)
                .current_dir(&self.sandbox.dir),
        )
    }

    pub fn module(&self, source: &str, flags: &str) -> Vec<u8> {
        let headers = self
            .tool(
                "python",
                &[
                    "-c",
                    "import sysconfig; print(sysconfig.get_path('include'))",
                ],
            )
            .stdout;
        self.sandbox.compile(
            "gcc",
            "ext.so",
            &format!("{MODULE}{source}"),
            &format!("-shared -fPIC -I{headers} {flags}"),
        );
        self.sandbox.read("ext.so")
    }

    pub fn wheel(&self, name: &str, platform: &str, files: &[(&str, Vec<u8>)]) -> String {
        let (name, bytes) = installable_wheel(name, platform, files);
        self.sandbox.write(&name, bytes);
        name
    }

    pub fn wheel_of_module(&self, name: &str, source: &str, flags: &str) -> String {
        self.wheel(
            name,
            "linux_x86_64",
            &[(&format!("{name}/ext.abi3.so"), self.module(source, flags))],
        )
    }

    /// The path of the new wheel. Bundling that again, or the first one once more, must give the
    /// same bytes.
    #[track_caller]
    pub fn bundle(&self, wheel: &str, flags: &[&str]) -> String {
        let mut outputs: Vec<String> = Vec::new();
        for (round, is_again) in [false, false, true].into_iter().enumerate() {
            let dir = format!("out{round}-{}", wheel.split('-').next().unwrap());
            let input = if is_again { &outputs[0] } else { wheel };
            let mut command = self.sandbox.command();
            command.env("RAYON_NUM_THREADS", (1 + 2 * round).to_string());
            Run::of(command.args(["bundle", "-w", &dir, input]).args(flags)).expect(0);
            outputs.push(format!("{dir}/{}", only_file(&self.sandbox.path(&dir))));
            assert!(
                self.sandbox.read(&outputs[round]) == self.sandbox.read(&outputs[0]),
                "round {round}"
            );
        }
        // It checks every hash in RECORD.
        self.tool("wheel", &["unpack", "-d", "unpacked", &outputs[0]])
            .expect(0);
        outputs.remove(0)
    }

    /// The tag that auditwheel finds a wheel to be consistent with.
    #[track_caller]
    pub fn audited_tag(&self, wheel: &str) -> String {
        let text = self.tool("auditwheel", &["show", wheel]).expect(0).stdout;
        text.split('"')
            .nth(1)
            .unwrap_or_else(|| panic!("{text}"))
            .to_owned()
    }

    #[track_caller]
    pub fn assert_accepted(&self, wheel: &str) {
        let tag = self.audited_tag(wheel);
        assert!(
            !tag.starts_with("linux") && wheel.contains(&tag),
            "{wheel} is {tag}"
        );
        self.sandbox.run(["check", "--portable", wheel]).expect(0);
    }

    pub fn install(&self, wheels: &[&str]) {
        self.tool("python", &["-m", "venv", "--without-pip", "venv"])
            .expect(0);
        let words = [
            &[
                "--python",
                "venv/bin/python",
                "install",
                "--no-index",
                "--disable-pip-version-check",
            ],
            wheels,
        ]
        .concat();
        self.tool("pip", &words).expect(0);
    }

    #[track_caller]
    pub fn python(&self, code: &str) -> String {
        Run::of(
            self.sandbox
                .real("venv/bin/python")
                .args(["-I", "-c", code]),
        )
        .expect(0)
        .stdout
    }

    pub fn remove(&self, dir: &str) {
        std::fs::remove_dir_all(self.sandbox.path(dir)).unwrap();
    }

    pub fn flags_for(&self, dir: &str, library: &str) -> String {
        format!(
            "-L{dir} -l{library} -Wl,-rpath,{}",
            self.sandbox.path(dir).display()
        )
    }
}

fn has_libraries() -> Option<()> {
    let has = ["/usr/include/yaml.h", "/usr/include/postgresql/libpq-fe.h"]
        .iter()
        .all(|header| std::fs::exists(header).unwrap());
    if has {
        tool("g++").map(drop)
    } else {
        skip("libyaml-dev and libpq-dev")
    }
}

#[test]
fn real_modules_import_with_the_wheels_own_copies() {
    let Some((shop, ())) = Workshop::new().zip(has_libraries()) else {
        return;
    };
    let thrower = r#"#include <stdexcept>
        extern "C" int caught() { try { throw std::runtime_error(std::string(42, 'x')); }
        catch (const std::exception &e) { return std::string(e.what()).size(); } }"#;
    shop.sandbox.compile(
        "g++",
        "build/libthrower.so.3",
        thrower,
        "-shared -fPIC -Wl,-soname,libthrower.so.3",
    );
    let cases = [
        (
            "pq",
            "libpq",
            "int PQisthreadsafe(void); int answer(void) { return 41 + PQisthreadsafe(); }",
            "-lpq".into(),
        ),
        (
            "ya",
            "libyaml",
            "char *yaml_get_version_string(void); int answer(void) { return *yaml_get_version_string() - 6; }",
            "-lyaml".into(),
        ),
        (
            "mp",
            "libgomp",
            "int answer(void) { int n = 0;\n#pragma omp parallel for reduction(+:n)\nfor (int i = 0; i < 42; i++) n++; return n; }",
            "-fopenmp".into(),
        ),
        (
            "cxx",
            "libthrower",
            "int caught(void); int answer(void) { return caught(); }",
            shop.flags_for("build", ":libthrower.so.3"),
        ),
    ];
    let wheels = cases.each_ref().map(|(name, _, source, flags)| {
        shop.bundle(&shop.wheel_of_module(name, source, flags), &[])
    });
    shop.remove("build");
    shop.install(&wheels.each_ref().map(String::as_str));
    for ((name, library, ..), wheel) in cases.iter().zip(&wheels) {
        shop.assert_accepted(wheel);
        let maps = shop.python(&format!(
            "before = set(open('/proc/self/maps')); import {name}.ext as e; assert e.answer() == 42\n\
             print(*{{line.split()[-1] for line in set(open('/proc/self/maps')) - before if '.so' in line}})"
        ));
        assert!(
            maps.contains(&format!("site-packages/{name}.libs/{library}-")),
            "{maps}"
        );
        let allowed = [
            "libc.",
            "libm.",
            "libresolv.",
            "libstdc++.",
            "libgcc_s.",
            "libz.",
            "ld-linux",
        ];
        let is_allowed = |path: &str| {
            allowed
                .iter()
                .any(|start| path.contains(&format!("/{start}")))
        };
        assert!(
            maps.split_whitespace()
                .all(|path| path.contains("/site-packages/") || is_allowed(path)),
            "{maps}"
        );
        let copies = members(&shop.sandbox.read(wheel));
        assert!(
            !copies
                .keys()
                .any(|path| path.contains("libstdc++") || path.contains("/libc-"))
        );
    }

    let text = members(&shop.sandbox.read(&wheels[0]))
        .remove("pq-1.0.dist-info/sboms/dyldoc.cdx.json")
        .unwrap();
    let sbom: Value = serde_json::from_slice(&text).unwrap();
    let libpq = items(&sbom["components"])
        .find(|component| component["name"] == "libpq5")
        .unwrap();
    assert_eq!(
        libpq["version"],
        shop.sandbox
            .run_tool("dpkg-query -W -f ${Version} libpq5")
            .stdout
    );
    let sum = shop
        .sandbox
        .run_tool("sha256sum /usr/lib/x86_64-linux-gnu/libpq.so.5")
        .stdout;
    assert_eq!(
        libpq["pedigree"]["ancestors"][0]["hashes"][0]["content"],
        sum[..64]
    );
    assert!(items(&sbom["components"]).all(|component| {
        component["purl"]
            .as_str()
            .unwrap()
            .starts_with("pkg:deb/debian/")
    }));
    assert!(
        !String::from_utf8(text).unwrap().contains("\"/"),
        "a path of this machine"
    );
}

/// The middle library is the same file in both. Only the one below it differs.
#[test]
fn two_wheels_with_different_builds_of_one_library_share_a_process() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    let wheels = [("one", 1), ("two", 2)].map(|(name, value)| {
        sandbox.versioned_library(
            "build/libbase.so",
            &format!("int base(void) {{ return {value}; }}"),
            "BASE_1 { global: base; };",
        );
        if value == 1 {
            sandbox.library(
                "build/libmiddle.so",
                "int base(void); int answer(void) { return base(); }",
                "-Lbuild -lbase -Wl,-rpath,$ORIGIN",
            );
        }
        shop.bundle(
            &shop.wheel_of_module(
                name,
                "",
                &format!("{} -lc", shop.flags_for("build", "middle")),
            ),
            &[],
        )
    });
    shop.remove("build");
    shop.install(&[&wheels[0], &wheels[1]]);
    wheels.iter().for_each(|wheel| shop.assert_accepted(wheel));
    assert_eq!(
        shop.python("import one.ext, two.ext; print(one.ext.answer(), two.ext.answer())"),
        "1 2\n"
    );
}

#[test]
fn a_musl_wheel_runs_under_its_real_loader() {
    let Some((shop, _)) = Workshop::new().zip(tool("musl-gcc")) else {
        return;
    };
    let sandbox = &shop.sandbox;
    sandbox.compile(
        "musl-gcc",
        "build/libanswer.so",
        ANSWER,
        "-shared -fPIC -Wl,-soname,libanswer.so",
    );
    let source = "int answer(void); int PyInit_ext(void) { return answer(); }";
    sandbox.compile(
        "musl-gcc",
        "ext.so",
        source,
        &format!("-shared -fPIC {}", shop.flags_for("build", "answer")),
    );
    let host = "#include <dlfcn.h>
        int main(int n, char **words) { return ((int (*)(void))dlsym(dlopen(words[1], RTLD_NOW), \"PyInit_ext\"))(); }";
    sandbox.compile("musl-gcc", "host", host, "");
    let module = "mu/ext.cpython-312-x86_64-linux-musl.so";
    let wheel = shop.bundle(
        &shop.wheel("mu", "linux_x86_64", &[(module, sandbox.read("ext.so"))]),
        &[],
    );
    assert!(wheel.ends_with("-musllinux_1_2_x86_64.whl"), "{wheel}");
    shop.remove("build");
    shop.assert_accepted(&wheel);
    Run::of(
        sandbox
            .real(MUSL)
            .args(["./host", &format!("unpacked/mu-1.0/{module}")]),
    )
    .expect(42);
}

#[test]
fn a_program_among_the_scripts_works_once_it_is_installed() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.library("build/libanswer.so", ANSWER, "");
    sandbox.compile("gcc", "tool", PRINTER, &shop.flags_for("build", "answer"));
    sandbox.compile("gcc", "alone", "int main(void) { return 7; }", "-static");
    let files = [
        ("t-1.0.data/scripts/a t\u{f6}ol", sandbox.read("tool")),
        ("t-1.0.data/scripts/alone", sandbox.read("alone")),
    ];
    let wheel = shop.bundle(&shop.wheel("t", "linux_x86_64", &files), &[]);
    shop.remove("build");
    shop.install(&[&wheel]);
    assert_eq!(
        Run::of(sandbox.real("venv/bin/a t\u{f6}ol").arg("two words"))
            .expect(0)
            .stdout,
        "42 two words\n"
    );
    assert!(sandbox.read("venv/bin/alone") == sandbox.read("alone"));
    shop.assert_accepted(&wheel);
}

#[test]
fn drivers_python_and_excluded_libraries_are_not_copied() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    for library in [
        "gone/libcuda.so.1",
        "gone/libpython3.99.so.1.0",
        "users/libbig.so",
        "build/libown.so",
    ] {
        sandbox.library(library, ANSWER, "");
    }
    let flags = format!(
        "gone/libpython3.99.so.1.0 gone/libcuda.so.1 {} {} -lc",
        shop.flags_for("users", "big"),
        shop.flags_for("build", "own")
    );
    let wheel = shop.wheel_of_module("x", "", &flags);
    shop.remove("gone");
    let bundled = members(&sandbox.read(&shop.bundle(&wheel, &["--exclude", "libbig.so"])));
    let copies: Vec<&str> = bundled
        .keys()
        .filter_map(|path| path.strip_prefix("x.libs/"))
        .collect();
    assert!(
        matches!(copies[..], [own] if own.starts_with("libown-")),
        "{copies:?}"
    );
    let module = "unpacked/x-1.0/x/ext.abi3.so";
    assert_eq!(
        sandbox.dynamic(module, "NEEDED"),
        ["libcuda.so.1", "libbig.so", copies[0], "libc.so.6"]
    );
    assert_eq!(sandbox.dynamic(module, "RPATH"), ["$ORIGIN/../x.libs"]);
    assert_eq!(
        sandbox.dynamic(&format!("unpacked/x-1.0/x.libs/{}", copies[0]), "SONAME"),
        copies
    );
}

#[test]
fn a_library_that_is_missing_or_cannot_be_edited_writes_nothing() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.library("build/libanswer.so", ANSWER, "");
    let wheel = shop.wheel_of_module("x", "", &shop.flags_for("build", "answer"));
    // What follows the last segment of a file without sections may be anything, so the file cannot
    // grow.
    sandbox.patch("build/libanswer.so", |bytes| {
        bytes.drop_section_headers();
        bytes.0.extend(b"a payload");
    });
    for code in ["not-portable", "library-not-loaded"] {
        let before = snapshot(&sandbox.dir);
        sandbox
            .run_json(&format!("bundle -w out {wheel}"))
            .expect(1)
            .only("error", code);
        assert!(snapshot(&sandbox.dir) == before);
        let _ = std::fs::remove_dir_all(sandbox.path("build"));
    }
}

#[test]
fn a_bundled_dir_runs_in_a_root_that_has_only_the_c_library() {
    let Some((sandbox, ())) = ElfSandbox::new().zip(has_libraries()) else {
        return;
    };
    let build = sandbox.path("build");
    sandbox.library("build/libown.so", "char *yaml_get_version_string(void); int answer(void) { return *yaml_get_version_string() - 6; }", "-lyaml");
    let flags = format!(
        "-Lbuild -lown -Wl,-rpath,/usr/lib/x86_64-linux-gnu:{}",
        build.display()
    );
    sandbox.compile("gcc", "app/bin/app", PRINTER, &flags);
    sandbox.run(["bundle", "app"]).expect(0);
    // A program that comes later gets the copies that are there.
    sandbox.compile("gcc", "app/libexec/deep/later", PRINTER, &flags);
    sandbox.run(["bundle", "app"]).expect(0);
    let before = snapshot(&sandbox.path("app"));
    let again = Run::of(
        sandbox
            .command()
            .env("LD_LIBRARY_PATH", &build)
            .args(["bundle", "app"]),
    )
    .expect(0);
    assert_says(
        &again.stdout,
        &[
            "nothing to change",
            "runs on glibc 2.34 and later",
            "distributions: Debian 12, Ubuntu 22.04, RHEL 9 and later; not Alpine",
        ],
    );
    assert!(snapshot(&sandbox.path("app")) == before);
    assert_eq!(
        sandbox.run_tool("ls app/lib").stdout,
        "libown.so\nlibyaml-0.so.2\n"
    );
    assert_eq!(
        sandbox.dynamic("app/bin/app", "RUNPATH"),
        ["$ORIGIN/../lib"]
    );

    sandbox.install_glibc("root");
    sandbox.chmod("root/lib64/ld-linux-x86-64.so.2", 0o755);
    sandbox.copy(sandbox.path("app"), "root/moved");
    let Some(unshare) = tool("unshare") else {
        return;
    };
    for program in ["/moved/bin/app", "/moved/libexec/deep/later"] {
        // Without /proc, the loader learns a program's directory only when it is started by hand.
        let words = [
            "--map-root-user",
            "--root=root",
            "/lib64/ld-linux-x86-64.so.2",
            program,
            "x",
        ];
        assert_eq!(
            Run::of(sandbox.real(&unshare).args(words)).expect(0).stdout,
            "42 x\n"
        );
    }
}

#[test]
fn each_package_manager_is_named_in_the_list_of_copies() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    let places = [
        ("usr/lib", "a"),
        ("usr/lib", "b"),
        ("env/lib", "cc"),
        ("brew/Cellar/dee/4.0/lib", "d"),
    ];
    places
        .iter()
        .for_each(|(dir, name)| sandbox.library(&format!("root/{dir}/lib{name}.so"), ANSWER, ""));
    sandbox.write("root/etc/os-release", "ID=some\n");
    sandbox.write(
        "root/lib/apk/db/installed",
        "P:other\nV:0\nF:lib\nR:x\n\nP:ay\nV:1.0-r2\nF:usr/lib\nR:liba.so\n\n",
    );
    sandbox.write(
        "root/var/lib/pacman/local/b-ee-2.0-1/files",
        "%FILES%\nusr/lib/libb.so\n",
    );
    sandbox.write(
        "root/env/conda-meta/sea.json",
        r#"{"name": "sea", "version": "3.0", "files": ["lib/libcc.so"], "extracted_package_dir": "/cache/sea"}"#,
    );
    let flags = places
        .map(|(dir, name)| format!("root/{dir}/lib{name}.so -Wl,-rpath,/{dir}"))
        .join(" ");
    let wheel = shop.wheel_of_module(
        "x",
        "",
        &format!("-nostdlib {flags} /lib/x86_64-linux-gnu/libm.so.6"),
    );
    let purls = |wheel: &str| {
        let sbom: Value = serde_json::from_slice(
            &members(&sandbox.read(wheel))["x-1.0.dist-info/sboms/dyldoc.cdx.json"],
        )
        .unwrap();
        strings(items(&sbom["components"]), "purl").join(" ")
    };
    for (file, text) in [
        ("usr/share/licenses/ay/MIT", "a"),
        ("usr/share/licenses/b-ee/more/terms.txt", "b"),
        ("cache/sea/info/licenses/LICENSE", "c"),
        ("cache/sea/info/index.json", "no license"),
        ("brew/Cellar/dee/4.0/COPYING", "d"),
        ("brew/Cellar/dee/4.0/README", "no license"),
    ] {
        sandbox.write(format!("root/{file}"), text);
    }
    let licenses = |wheel: &str| -> Vec<String> {
        let files = members(&sandbox.read(wheel)).into_iter();
        let line = |(path, text): (String, Vec<u8>)| {
            let name = path.strip_prefix("x-1.0.dist-info/licenses/bundled/")?;
            Some(format!("{name} {}", String::from_utf8(text).unwrap()))
        };
        files.filter_map(line).collect()
    };
    let bundled = shop.bundle(&wheel, &["--root", "root"]);
    assert_eq!(
        purls(&bundled),
        "pkg:apk/some/ay@1.0-r2 pkg:alpm/some/b-ee@2.0-1 pkg:conda/sea@3.0 pkg:brew/dee@4.0"
    );
    assert_eq!(
        licenses(&bundled),
        [
            "ay/MIT a",
            "b-ee/more/terms.txt b",
            "dee/COPYING d",
            "sea/LICENSE c"
        ]
    );

    // Debian's rpm keeps its database in the home directory.
    let Some(_) = tool("rpmbuild") else { return };
    sandbox.library("vendor/libe.so", ANSWER, "");
    let library = sandbox.path("vendor/libe.so").display().to_string();
    let terms = sandbox.write("vendor/COPYING", "e").display().to_string();
    sandbox.write("e.spec", format!("Name: eee\nVersion: 5\nRelease: 6\nSummary: e\nLicense: MIT\n%description\n%install\ninstall -D {library} %{{buildroot}}{library}\ninstall -D {terms} %{{buildroot}}{terms}\n%files\n{library}\n%license {terms}\n"));
    let script = "rpmbuild -bb e.spec && rpm --install --justdb --nodeps --force-debian rpmbuild/RPMS/*/*.rpm && exec \"$@\"";
    let wheel = shop.wheel_of_module("x", "", &shop.flags_for("vendor", "e"));
    Run::of(
        wrapped(sandbox, "/bin/sh", &["-c", script, "-"])
            .env("HOME", &sandbox.dir)
            .args(["bundle", &wheel]),
    )
    .expect(0);
    assert_eq!(purls(&wheel), "pkg:rpm/debian/eee@5-6");
    assert_eq!(licenses(&wheel), ["eee/COPYING e"]);
}

/// The limit is on addresses, and lies below the size of the wheel.
#[test]
fn a_large_wheel_is_bundled_and_taken_back_in_little_memory() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.library("build/libanswer.so", ANSWER, "");
    let wheel = shop.wheel_of_module("x", "", &shop.flags_for("build", "answer"));
    let append = "import sys, zipfile\nwith zipfile.ZipFile(sys.argv[1], 'a') as z: z.writestr('x/data', bytes(400 << 20))";
    shop.tool("python", &["-c", append, &wheel]).expect(0);
    sandbox.write(format!("out/{wheel}"), "");
    std::fs::File::options()
        .write(true)
        .open(sandbox.path(format!("out/{wheel}")))
        .unwrap()
        .set_len(400 << 20)
        .unwrap();
    let limited = ["-c", "ulimit -v 350000 && exec \"$@\"", "-"];
    Run::of(wrapped(sandbox, "/bin/sh", &limited).args(["bundle", &wheel, "-o", "out"])).expect(0);
    shop.tool("python", &["-m", "zipfile", "-t", &format!("out/{wheel}")])
        .expect(0);
    sandbox.run(["undo"]).expect(0);
    sandbox.run_tool(&format!("cmp -n 419430400 out/{wheel} /dev/zero"));
}
