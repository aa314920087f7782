//! `why` asked by module, name or symbol. Python and the loader judge the answers.

use std::process::Command;

use super::{causes, command};
use crate::support::elf::{ANSWER, ElfSandbox};
use crate::support::{Run, assert_says, tool};

const RELAY: &str = "int answer(void); int relay(void) { return answer(); }";

struct Venv {
    sandbox: ElfSandbox,
    site: String,
}

impl Venv {
    fn new() -> Option<Self> {
        let (sandbox, _) = (ElfSandbox::new()?, tool("python3")?);
        sandbox.run_tool("python3 -m venv --without-pip venv");
        let version = std::fs::read_dir(sandbox.path("venv/lib"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .file_name();
        let site = format!("venv/lib/{}/site-packages", version.display());
        sandbox.library("away/libanswer.so", ANSWER, "");
        Some(Self { sandbox, site })
    }

    fn write(&self, file: &str, text: &str) {
        self.sandbox.write(format!("{}/{file}", self.site), text);
    }

    /// A module that needs `libanswer.so`.
    fn extension(&self, file: &str) {
        self.module(file, RELAY, "away/libanswer.so");
    }

    /// An empty module, whose definition is laid out as in Python's stable ABI.
    fn module(&self, file: &str, code: &str, flags: &str) {
        let name = file.rsplit('/').next().unwrap().split('.').next().unwrap();
        let source = format!(
            r#"{code} void *PyModule_Create2(void *, int);
            static void *definition[13] = {{ (void *)1, [5] = "{name}" }};
            void *PyInit_{name}(void) {{ return PyModule_Create2(definition, 3); }}"#
        );
        (self.sandbox).library(&format!("{}/{file}", self.site), &source, flags);
    }

    /// Also requires that Python agrees.
    #[track_caller]
    fn why(&self, name: &str, module: &str, status: i32) -> Run {
        let real = Run::of(
            self.sandbox
                .real("venv/bin/python")
                .args(["-Bc", &format!("import {module}")]),
        );
        assert_eq!(real.status, status, "{}", real.stderr);
        self.sandbox
            .run_json(&format!("why --import {name} --python venv/bin/python"))
            .expect(status)
    }
}

#[test]
fn an_import_fails_only_for_what_it_needs() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("kiln/_fire.abi3.so");
    venv.write(
        "py_kiln-1.0.dist-info/RECORD",
        "kiln/__init__.py,,\npy_kiln-1.0.dist-info/RECORD,,\n",
    );
    venv.write("kiln/__init__.py", "from . import _fire\n");
    for name in ["kiln", "Py-Kiln"] {
        assert_eq!(
            venv.why(name, "kiln", 1)
                .only("error", "library-not-loaded")["dependency"],
            "libanswer.so"
        );
    }
    venv.write(
        "kiln/__init__.py",
        "try:\n    from . import _fire\nexcept ImportError:\n    pass\n",
    );
    venv.why("kiln", "kiln", 0)
        .only("warning", "library-not-loaded");
    venv.why("kiln._fire", "kiln._fire", 1);
    // The fault may lie in another package.
    venv.write("potter.py", "import kiln._fire\n");
    venv.why("potter", "potter", 1);
    let mut options = dyldoc::Options::default();
    options.python = Some(venv.sandbox.path("venv/bin/python"));
    let report = dyldoc::why_import("potter", &options).unwrap();
    let finding = report.findings().next().unwrap();
    assert_eq!(finding.dependency().unwrap(), "libanswer.so");

    let mut active = venv.sandbox.command();
    Run::of(
        active
            .args(["why", "--import", "potter"])
            .env("VIRTUAL_ENV", venv.sandbox.path("venv")),
    )
    .expect(1);
    let run = venv
        .sandbox
        .run(["why", "--import", "absent", "--python", "venv/bin/python"])
        .expect(2);
    assert_says(&run.stderr, &["no module or distribution named absent"]);
}

#[test]
fn the_module_that_is_imported_first_cannot_rely_on_its_siblings() {
    let Some(venv) = Venv::new() else { return };
    let library = format!("{}/kiln.libs/libanswer-0a1b2c3d.so", venv.site);
    venv.sandbox.library(&library, ANSWER, "");
    venv.module("kiln/_lost.abi3.so", RELAY, &library);
    let with_rpath = format!("{library} -Wl,-rpath,$ORIGIN/../kiln.libs");
    venv.module("kiln/_sound.abi3.so", RELAY, &with_rpath);
    for (source, status) in [
        ("from . import _sound, _lost\n", 0),
        ("from . import _lost, _sound\n", 1),
        (
            "try:\n    from . import _sound\nexcept ImportError:\n    pass\nfrom . import _lost\n",
            0,
        ),
        (
            "try:\n    from . import _lost\nexcept ImportError:\n    raise\nfrom . import _sound\n",
            1,
        ),
    ] {
        venv.write("kiln/__init__.py", source);
        let mut python = venv.sandbox.real("venv/bin/python");
        Run::of(python.args(["-Bc", "import kiln"])).expect(status);
        venv.sandbox.run(["check", &venv.site]).expect(status);
    }
}

#[test]
fn what_a_package_opens_itself_is_no_error() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("kiln/_fire.abi3.so");
    venv.sandbox.copy(
        venv.sandbox.path("away/libanswer.so"),
        format!("{}/clay/lib/libanswer.so", venv.site),
    );
    let preloading = "import ctypes\nctypes.CDLL(__path__[0] + '/../clay/lib/libanswer.so')\nfrom . import _fire\n";
    venv.write("kiln/__init__.py", preloading);
    venv.why("kiln", "kiln", 0).only("warning", "needs-preload");

    venv.sandbox.library("away/libdriver.so", ANSWER, "");
    venv.sandbox.library(
        &format!("{}/gpu/libprovider.so", venv.site),
        RELAY,
        "away/libdriver.so",
    );
    venv.write(
        "gpu/__init__.py",
        "import ctypes\ndef start():\n    ctypes.CDLL('libprovider.so')\n",
    );
    assert_eq!(
        venv.sandbox
            .run_json("why --import gpu --python venv/bin/python")
            .expect(2)
            .only("warning", "library-not-loaded")["dependency"],
        "libdriver.so"
    );
}

#[test]
fn an_import_is_not_said_to_load_unless_its_broken_binary_is_shown_to_be_optional() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("kiln/_fire.abi3.so");
    venv.write("potter.py", "import kiln\n");
    for (source, names) in [
        (
            "if False:\n    pass\nelse:\n    from . import _fire\n",
            &["kiln", "potter"][..],
        ),
        (
            "def start():\n    from . import _fire\nstart()\n",
            &["kiln"],
        ),
        ("__import__('kiln._fire')\n", &["kiln"]),
    ] {
        venv.write("kiln/__init__.py", source);
        for name in names {
            let import = format!("import {name}");
            Run::of(venv.sandbox.real("venv/bin/python").args(["-Bc", &import])).expect(1);
            let line = format!("why --import {name} --python venv/bin/python");
            venv.sandbox
                .run_json(&line)
                .expect(2)
                .only("warning", "library-not-loaded");
        }
    }
}

#[test]
fn what_a_binary_imports_or_another_package_opens_counts() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("_backend.abi3.so");
    let importing = r#"void *PyImport_ImportModule(char *); void *PyInit_kiln(void) { return PyImport_ImportModule("_backend"); }"#;
    venv.sandbox
        .library(&format!("{}/kiln.abi3.so", venv.site), importing, "");
    venv.sandbox.library(
        &format!("{}/raw/libclay.so", venv.site),
        RELAY,
        "away/libanswer.so",
    );
    venv.write(
        "raw/__init__.py",
        "import ctypes\nctypes.CDLL(__path__[0] + '/lib' + 'clay.so')\n",
    );
    venv.write("potter.py", "import raw\n");
    for name in ["kiln", "potter"] {
        Run::of(
            venv.sandbox
                .real("venv/bin/python")
                .args(["-Bc", &format!("import {name}")]),
        )
        .expect(1);
        let run = venv
            .sandbox
            .run_json(&format!("why --import {name} --python venv/bin/python"));
        assert_eq!(
            run.expect(2).only("warning", "library-not-loaded")["dependency"],
            "libanswer.so"
        );
    }
}

#[test]
fn no_try_catches_a_module_that_is_cut_short() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("kiln/_fire.abi3.so");
    let module = format!("{}/kiln/_fire.abi3.so", venv.site);
    venv.sandbox
        .patch(&module, |bytes| bytes.0.truncate(0x1000));
    for source in [
        "try:\n    from . import _fire\nexcept ImportError:\n    pass\n",
        "__import__('kiln._fire')\n",
    ] {
        venv.write("kiln/__init__.py", source);
        let real = venv
            .sandbox
            .real("venv/bin/python")
            .args(["-Bc", "import kiln"])
            .status();
        assert!(!real.unwrap().success());
        venv.sandbox
            .run_json("why --import kiln --python venv/bin/python")
            .expect(2);
    }
}

#[test]
fn a_library_that_is_cut_short_counts_wherever_the_import_meets_it() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("_fire.abi3.so");
    let library = format!("{}/raw.libs/libclay.so", venv.site);
    venv.sandbox.library(&library, RELAY, "");
    venv.write(
        "kiln.py",
        "try:\n    import _fire\nexcept ImportError:\n    pass\n",
    );
    venv.write(
        "raw/__init__.py",
        "import ctypes\nctypes.CDLL(__path__[0] + '.libs/libclay.so')\n",
    );
    venv.write(
        "raw-1.dist-info/RECORD",
        "raw/__init__.py,,\nraw.libs/libclay.so,,\n",
    );
    venv.write("potter.py", "import raw\n");
    for (name, file) in [
        ("kiln", format!("{}/_fire.abi3.so", venv.site)),
        ("potter", library),
    ] {
        venv.sandbox.patch(&file, |bytes| bytes.0.truncate(0x1000));
        let mut python = venv.sandbox.real("venv/bin/python");
        assert!(
            !python
                .args(["-Bc", &format!("import {name}")])
                .status()
                .unwrap()
                .success()
        );
        venv.sandbox
            .run_json(&format!("why --import {name} --python venv/bin/python"))
            .expect(2);
    }
}

#[test]
fn a_record_shows_what_is_lost_and_what_compiled_code_may_import() {
    let Some(venv) = Venv::new() else { return };
    venv.write("kiln/__init__.py", "from . import _fire\n");
    venv.write(
        "kiln-1.dist-info/RECORD",
        "kiln/__init__.py,,\nkiln/_fire.abi3.so,,\n",
    );
    venv.why("kiln", "kiln", 1);
    venv.write("kiln/_fire/heat.pyi", "");
    venv.write("kiln/__init__.py", "from ._fire import cool\n");
    venv.why("kiln", "kiln", 1);
    venv.write("kiln/__init__.py", "from . import _fire\n");

    let importing = r#"void *PyImport_ImportModule(char *); void *PyInit__fire(void) { return PyImport_ImportModule("clay"); }"#;
    venv.sandbox
        .library(&format!("{}/kiln/_fire.abi3.so", venv.site), importing, "");
    venv.write(
        "kiln-1.dist-info/METADATA",
        "Name: kiln\nRequires-Dist: py-clay>=1\n",
    );
    venv.write("py_clay-1.dist-info/RECORD", "clay/__init__.py,,\n");
    venv.write("clay/__init__.py", "from . import _wet\n");
    venv.extension("clay/_wet.abi3.so");
    Run::of(
        venv.sandbox
            .real("venv/bin/python")
            .args(["-Bc", "import kiln"]),
    )
    .expect(1);
    let line = "why --import kiln --python venv/bin/python";
    venv.sandbox.run_json(line).expect(2);
    venv.write("clay/__init__.py", "");
    venv.sandbox.run_json(line).expect(0);
    venv.write("clay/_wet.abi3.so", "");
    venv.sandbox.run_json(line).expect(2);
    std::fs::remove_file(
        venv.sandbox
            .path(format!("{}/clay/_wet.abi3.so", venv.site)),
    )
    .unwrap();
    venv.extension("_backend.abi3.so");
    venv.write(
        "py_clay-1.dist-info/RECORD",
        "clay/__init__.py,,\n_backend.abi3.so,,\n",
    );
    venv.sandbox.run_json(line).expect(2);
}

#[test]
fn a_library_that_ctypes_would_not_find_leaves_the_verdict_open() {
    let Some(venv) = Venv::new() else { return };
    let seeking = |name: &str| {
        format!("from ctypes.util import find_library\nassert find_library('{name}')\n")
    };
    let why = |status| {
        venv.sandbox
            .run_json("why --import tiles --python venv/bin/python")
            .expect(status)
    };
    venv.write("tiles.py", &seeking("z"));
    assert_eq!(venv.why("tiles", "tiles", 0).json()["verdict"], "loads");

    let is_absent = |name: &&str| {
        venv.write("tiles.py", &seeking(name));
        Run::of(
            venv.sandbox
                .real("venv/bin/python")
                .args(["-Bc", "import tiles"]),
        )
        .status
            != 0
    };
    let absent = ["spatialindex_c", "zbar", "vips", "portaudio"]
        .into_iter()
        .find(is_absent);
    let name = absent.expect("no machine has them all");
    let run = why(2);
    assert_eq!(run.json()["verdict"], "unknown");
    let warning = run.only("warning", "library-not-loaded");
    assert_says(
        &warning.to_string(),
        &[&format!("lib{name}.so."), "tiles.py loads the library"],
    );
    // A package that ships a library looks for the system's only as a last resort.
    let shipped = format!("{}/Tiles.libs/libown-0a1b2c3d.so", venv.site);
    venv.sandbox.library(&shipped, ANSWER, "");
    assert_eq!(why(0).json()["verdict"], "loads");
}

#[test]
fn a_library_that_the_import_opens_is_found_or_unchecked() {
    let Some(venv) = Venv::new() else { return };
    venv.write(
        "tiles/__init__.py",
        "from . import loader\nloader.start()\n",
    );
    for (name, real, status) in [
        ("'libm.so.6'", 0, 0),
        ("'libglaze.so.3'", 1, 2),
        ("'lib%s.so' % 'glaze'", 1, 2),
    ] {
        let source = format!("import ctypes\ndef start():\n    ctypes.CDLL({name})\n");
        venv.write("tiles/loader.py", &source);
        let mut python = venv.sandbox.real("venv/bin/python");
        Run::of(python.args(["-Bc", "import tiles"])).expect(real);
        (venv.sandbox)
            .run_json("why --import tiles --python venv/bin/python")
            .expect(status);
    }
    venv.write("tiles/__init__.py", "from . import loader\n");
    venv.why("tiles", "tiles", 0);
}

#[test]
fn a_module_that_is_opened_globally_shares_its_symbols() {
    let Some(venv) = Venv::new() else { return };
    venv.module("clay.abi3.so", ANSWER, "");
    venv.module("kiln/_fire.abi3.so", RELAY, "");
    venv.sandbox
        .write("wheel/kiln-1.dist-info/METADATA", "Requires-Dist: clay\n");
    for (mode, status, of_wheel) in [("RTLD_GLOBAL", 0, 2), ("RTLD_LOCAL", 1, 1)] {
        let source = format!(
            "try:\n    import clay, ctypes\n    ctypes.CDLL(clay.__file__, ctypes.{mode})\n\
            except ImportError:\n    pass\nfrom . import _fire\n"
        );
        venv.write("kiln/__init__.py", &source);
        venv.why("kiln", "kiln", status);
        venv.sandbox
            .run_tool(&format!("cp -r {}/kiln wheel", venv.site));
        venv.sandbox.run_json("check wheel").expect(of_wheel);
    }
}

#[test]
fn an_import_of_what_is_not_installed_is_no_pass() {
    let Some(venv) = Venv::new() else { return };
    venv.write(
        "kiln/__init__.py",
        "import sys, time, json\nfrom . import _fire\n",
    );
    venv.write("kiln-1.dist-info/RECORD", "kiln/__init__.py,,\n");
    venv.write(
        "kiln-1.dist-info/METADATA",
        "Requires-Dist: clay; os_name == 'posix'\n",
    );
    venv.module("kiln/_fire.abi3.so", "", "");
    venv.why("kiln", "kiln", 0);
    let importing = r#"void *PyImport_ImportModule(char *); void *PyInit__fire(void) { return PyImport_ImportModule("_clay_backend"); }"#;
    (venv.sandbox).library(&format!("{}/kiln/_fire.abi3.so", venv.site), importing, "");
    venv.write("wheel/_vendor/glaze.py", "");
    let vendoring = "import sys\nsys.path.append(__path__[0] + '/_vendor')\nimport glaze\n";
    venv.write("wheel/__init__.py", vendoring);
    venv.why("wheel", "wheel", 0);
    venv.write("kiln/__init__.py", "if True:\n    from . import _fire\n");
    // Python also searches the working directory.
    venv.sandbox.write("potter.py", "from glaze import color\n");
    venv.write("tiles/__init__.py", "from ._gone import color\n");
    for name in ["kiln", "potter", "tiles"] {
        let mut python = venv.sandbox.real("venv/bin/python");
        Run::of(python.args(["-Bc", &format!("import {name}")])).expect(1);
        let line = format!("why --import {name} --python venv/bin/python");
        venv.sandbox
            .run_json(&line)
            .expect(2)
            .only("warning", "not-simulated");
    }
}

#[test]
fn a_stub_shows_what_a_binary_imports_without_naming_it() {
    let Some(venv) = Venv::new() else { return };
    venv.module("kiln.abi3.so", "", "");
    venv.extension("clay/_wet.abi3.so");
    let line = "why --import kiln --python venv/bin/python";
    venv.sandbox.run_json(line).expect(0);
    venv.write("kiln.pyi", "from clay import _wet\n");
    venv.sandbox.run_json(line).expect(2);
}

#[test]
fn a_package_may_be_compiled_whole() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("kiln/__init__.abi3.so");
    venv.why("kiln", "kiln", 1);
}

#[test]
fn a_library_that_the_import_opens_by_name_has_to_load() {
    let Some(venv) = Venv::new() else { return };
    venv.write("tiles.py", "import ctypes\nctypes.CDLL('librelay.so.1')\n");
    for (flags, real, status) in [("-Wl,-rpath,$ORIGIN/../away", 0, 0), ("", 1, 2)] {
        (venv.sandbox).library(
            "own/librelay.so.1",
            RELAY,
            &format!("away/libanswer.so {flags}"),
        );
        let own = venv.sandbox.path("own");
        let mut python = venv.sandbox.real("venv/bin/python");
        Run::of(
            python
                .args(["-Bc", "import tiles"])
                .env("LD_LIBRARY_PATH", &own),
        )
        .expect(real);
        let line = "why --import tiles --python venv/bin/python --env LD_LIBRARY_PATH=";
        venv.sandbox
            .run_json(&format!("{line}{}", own.display()))
            .expect(status);
    }
}

#[test]
fn a_listed_module_counts_when_it_is_cut_short_or_gone() {
    let Some(venv) = Venv::new() else { return };
    venv.module("clay.abi3.so", "", "");
    venv.write("clay-1.dist-info/RECORD", "clay.abi3.so,,\n");
    venv.write("kiln.py", "__import__('cl' + 'ay')\n");
    venv.write("potter.py", "");
    venv.why("kiln", "kiln", 0);
    let module = format!("{}/clay.abi3.so", venv.site);
    venv.sandbox
        .patch(&module, |bytes| bytes.0.truncate(0x1000));
    venv.sandbox
        .run_json("why --import kiln --python venv/bin/python")
        .expect(2);
    venv.why("potter", "potter", 0);
    venv.sandbox.run_tool(&format!("rm {module}"));
    venv.why("clay", "clay", 1);
}

#[test]
fn a_module_cannot_be_renamed() {
    let Some(venv) = Venv::new() else { return };
    venv.module("kiln.abi3.so", "", "");
    venv.why("kiln", "kiln", 0);
    venv.sandbox
        .run_tool(&format!("mv {0}/kiln.abi3.so {0}/clay.abi3.so", venv.site));
    venv.why("clay", "clay", 1).only("error", "abi-mismatch");
}

#[test]
fn a_packages_libjvm_is_loaded_before_its_clients() {
    let Some(venv) = Venv::new() else { return };
    let jvm = format!("{}/jdk/lib/server/libjvm.so", venv.site);
    venv.sandbox.library(&jvm, ANSWER, "");
    (venv.sandbox).library(&format!("{}/jdk/lib/libjava.so", venv.site), RELAY, &jvm);
    venv.write("jdk/__init__.py", "");
    venv.why("jdk", "jdk", 0);
}

#[test]
fn conda_lists_the_modules_of_its_standard_library() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "env/bin/python3.12", "int main(void) {}", "");
    sandbox.write("env/lib/python3.12/os.py", "");
    sandbox.write(
        "env/lib/python3.12/site-packages/db.py",
        "import _sqlite3\n",
    );
    let module = "lib/python3.12/lib-dynload/_sqlite3.cpython-312-x86_64-linux-gnu.so";
    sandbox.library(&format!("env/{module}"), ANSWER, "");
    sandbox.write(
        "env/conda-meta/python-3.12.1-0.json",
        format!(r#"{{"files": ["{module}"]}}"#),
    );
    let line = "why --import db --python env/bin/python3.12";
    sandbox.write("env/lib/python3.12/sqlite3.py", "import _sqlite3\n");
    let naming = r#"char *module(void) { return "sqlite3"; }"#;
    sandbox.library("env/lib/python3.12/site-packages/fast.abi3.so", naming, "");
    let others = ["why --import fast --python env/bin/python3.12", "check env"];
    for line in [line, others[0], others[1]] {
        sandbox.run_json(line).expect(0);
    }
    sandbox.run_tool(&format!("rm env/{module}"));
    sandbox.run_json(line).expect(1);
    for line in others {
        sandbox.run_json(line).expect(2);
    }
    sandbox.write("env/lib/python3.12/sqlite3.py", "");
    sandbox.run_json(others[0]).expect(0);
    sandbox.write("env/lib/python3.12/struct.py", "import _sqlite3\n");
    sandbox.run_json(others[0]).expect(2);
    // pip has replaced this package.
    let replaced = format!(r#"{{"files": ["{module}", "x-1.dist-info/METADATA"]}}"#);
    sandbox.write("env/conda-meta/python-3.12.1-0.json", replaced);
    sandbox.run_json("check env").expect(0);
}

#[test]
fn a_traceback_through_a_relative_import_leads_to_its_package() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("kiln/_fire.abi3.so");
    for statement in ["from ._fire import heat", "from . import _fire"] {
        venv.write("kiln/__init__.py", statement);
        let real = Run::of(
            venv.sandbox
                .real("venv/bin/python")
                .args(["-Bc", "import kiln"]),
        );
        venv.sandbox.write("log", &real.expect(1).stderr);
        let run = venv.sandbox.run_json("why --log log").expect(1);
        let error = run.only("error", "library-not-loaded");
        assert_says(error["image"].as_str().unwrap(), &["kiln/_fire.abi3.so"]);
    }
}

#[test]
fn a_symbol_that_is_missing_at_its_call_leaves_the_last_line_open() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("libanswer.so", ANSWER, "");
    sandbox.write(
        "main.c",
        "int answer(void); int main(void) { return answer(); }",
    );
    sandbox.run_tool("gcc main.c -L. -lanswer -Wl,-z,lazy,-rpath,$ORIGIN -o app");
    sandbox.library("libanswer.so", "int other;", "");
    Run::of(&mut sandbox.real("app")).expect(127);
    for command in ["why", "fix"] {
        let run = sandbox.run([command, "app"]).expect(2);
        assert_says(run.stdout.lines().last().unwrap(), &["unknown"]);
    }
}

#[test]
fn a_module_for_another_python_is_an_abi_mismatch() {
    let Some(venv) = Venv::new() else { return };
    venv.extension("kiln/_fire.cpython-35m-x86_64-linux-gnu.so");
    venv.write("kiln/__init__.py", "from . import _fire\n");
    assert_eq!(
        causes(&venv.why("kiln", "kiln", 1).findings("error")[0]),
        ["abi-mismatch"]
    );
}

#[test]
fn what_is_no_binary_gets_the_command_that_was_meant() {
    let Some(venv) = Venv::new() else { return };
    venv.write("kiln/__init__.py", "");
    let python = venv.sandbox.path("venv/bin/python");
    venv.sandbox.write(
        "train.py",
        format!("#!{}\nimport os, kiln\n", python.display()),
    );
    venv.sandbox
        .write("kiln-1-py3-none-any.whl", b"PK\x03\x04 and more");
    venv.sandbox.write("notes.txt", "some words\n");
    for (given, expected) in [
        ("train.py", "dyldoc why --import kiln"),
        ("numpy.linalg", "dyldoc why --import numpy.linalg"),
        (
            "kiln-1-py3-none-any.whl",
            "dyldoc check kiln-1-py3-none-any.whl",
        ),
        ("notes.txt", "dyldoc why --log notes.txt"),
        ("libglaze.so.3", "dyldoc why --dlopen libglaze.so.3"),
    ] {
        assert_says(
            &venv.sandbox.run(["why", given]).expect(2).stderr,
            &[expected],
        );
    }
}

#[test]
fn a_bare_name_is_found_where_dlopen_does_not_look() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.opener("");
    sandbox.library("vendor/libanswer.so", ANSWER, "");
    let open = |before: &str| {
        let line = format!("{before} ./opener libanswer.so");
        Run::of(
            Command::new("/bin/sh")
                .args(["-c", &line])
                .env_clear()
                .current_dir(&sandbox.dir),
        )
    };
    let run = sandbox
        .run_json("why --dlopen libanswer.so --host opener --search vendor")
        .expect(1);
    let error = run.only("error", "library-not-loaded");
    assert_eq!(
        error["loader_message"],
        open("").expect(1).stderr.trim_end()
    );
    open(&format!("{};", command(&error, "export LD_LIBRARY_PATH"))).expect(0);
    sandbox
        .run_json("why --dlopen libm.so.6 --host opener")
        .expect(0);

    let run = sandbox
        .run_json("why --dlopen answer --host opener --search vendor")
        .expect(1);
    let found = &run.only("error", "library-not-loaded")["found"][0]["path"];
    assert_says(found.as_str().unwrap(), &["vendor/libanswer.so"]);
    let run = sandbox.run_json("why --dlopen m --host opener").expect(1);
    assert_eq!(
        causes(&run.only("error", "library-not-loaded")),
        ["rpath-misses"]
    );
    let mut by_path = sandbox.command();
    by_path.args(["why", "--dlopen", "libm.so.6", "--host", "opener"]);
    Run::of(
        by_path
            .env("PATH", &sandbox.dir)
            .current_dir(sandbox.path("vendor")),
    )
    .expect(0);
}

#[test]
fn a_symbol_and_a_library_are_traced_to_their_users() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("tree/libfirst.so", ANSWER, "");
    sandbox.library("tree/libsecond.so", ANSWER, "");
    sandbox.program(
        "tree/app",
        "tree/libfirst.so tree/libsecond.so -Wl,-rpath,$ORIGIN",
    );
    sandbox.program("tree/other", "tree/libsecond.so -Wl,-rpath,$ORIGIN");
    let real = Run::of(sandbox.real("tree/app").env("LD_DEBUG", "bindings")).stderr;
    assert_says(
        real.lines().find(|line| line.contains("`answer'")).unwrap(),
        &["libfirst.so"],
    );
    let report = sandbox
        .run_json("why tree/app --symbol answer")
        .expect(0)
        .json();
    assert_says(
        &report["bindings"][0]["supplier"].to_string(),
        &["libfirst.so"],
    );
    assert_says(
        &report["bindings"][0]["also_in"].to_string(),
        &["libsecond.so"],
    );

    let users = sandbox.run_json("why tree libfirst.so").expect(0).json()["edges"].to_string();
    assert!(
        users.contains("tree/app") && !users.contains("tree/other"),
        "{users}"
    );
}

#[test]
fn libraries_that_only_link_one_another_are_not_loaded_first() {
    let Some(venv) = Venv::new() else { return };
    let [first, second] = ["libanswer-0a1b2c3d.so", "libpeer-4e5f6a7b.so"]
        .map(|name| format!("{}/kiln.libs/{name}", venv.site));
    let flags = "-Wl,--no-as-needed,-rpath,$ORIGIN";
    venv.sandbox.library(&first, ANSWER, "");
    venv.sandbox
        .library(&second, RELAY, &format!("{flags} {first}"));
    venv.sandbox
        .library(&first, ANSWER, &format!("{flags} {second}"));
    venv.module("kiln/_fire.abi3.so", RELAY, &first);
    venv.write("kiln/__init__.py", "");
    venv.why("kiln._fire", "kiln._fire", 1);
    let site = &venv.site;
    for flags in ["", "--portable"] {
        let run = venv
            .sandbox
            .run_json(&format!("check {flags} {site}/kiln {site}/kiln.libs"));
        run.expect(1).only("error", "library-not-loaded");
    }
}
