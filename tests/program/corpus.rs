//! Real Mac binaries, from the wheels of `scripts/corpus.tsv`: dyldoc reads them as LLVM does, and
//! judges them rightly.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::support::macho::Macho;
use crate::support::macho_reader::macho_files;
use crate::support::{Run, Sandbox, installed, project, strings, tool};

const CRYPTEX: &str = "/System/Volumes/Preboot/Cryptexes/OS";

/// The Mach-O files under a directory, without static archives.
fn images(dir: &Path) -> Vec<PathBuf> {
    let mut files = macho_files(dir);
    files.retain(|path| path.extension().is_none_or(|extension| extension != "a"));
    files
}

fn unpacked(relative: &str) -> Option<PathBuf> {
    installed(&format!("corpus/unpacked/{relative}"))
}

/// What an LLVM tool prints for each file. One run serves many, because starting it takes longer
/// than its work.
fn listings(program: &Path, arguments: &[&str], files: &[PathBuf]) -> Vec<String> {
    let Run {
        status,
        stdout: mut text,
        stderr,
    } = Run::of(Command::new(program).args(arguments).args(files));
    // LLVM takes the trie of a library that exports nothing for a damaged one.
    if stderr.contains("node is not an export node in export trie data at node: 0x0)") {
        let others: Vec<_> = arguments
            .iter()
            .copied()
            .filter(|argument| *argument != "--exports-trie")
            .collect();
        return match files {
            [_] => listings(program, &others, files),
            _ => files
                .chunks(1)
                .flat_map(|file| listings(program, arguments, file))
                .collect(),
        };
    }
    assert_eq!(status, 0, "{stderr}");
    let cut =
        |file: &PathBuf| text.split_off(text.rfind(&format!("{}:\n", file.display())).unwrap());
    files
        .iter()
        .rev()
        .map(cut)
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
        .collect()
}

/// A file for each slice: llvm-otool shows only one slice of a universal file, whichever it is
/// asked for.
fn thinned(file: &Path, scratch: &Sandbox, number: usize) -> Vec<PathBuf> {
    let mut magic = [0; 4];
    std::fs::File::open(file)
        .unwrap()
        .read_exact(&mut magic)
        .unwrap();
    if magic[0] != 0xca {
        return vec![file.into()];
    }
    let bytes = std::fs::read(file).unwrap();
    let slices = goblin::mach::MultiArch::new(&bytes)
        .unwrap()
        .arches()
        .unwrap();
    slices
        .iter()
        .map(|slice| scratch.write(format!("{number}-{}", slice.offset), slice.slice(&bytes)))
        .collect()
}

/// One load command as `otool -l` prints it.
struct Listed<'a>(&'a str);

impl<'a> Listed<'a> {
    fn field(&self, key: &str) -> &'a str {
        let value = self
            .0
            .lines()
            .find_map(|line| line.trim_start().strip_prefix(key)?.strip_prefix(' '));
        let value = value.unwrap_or_else(|| panic!("no {key} in {}", self.0));
        value
            .rsplit_once(" (offset ")
            .map_or(value, |(text, _)| text)
    }

    fn is(&self, name: &str) -> bool {
        self.field("cmd") == name
    }

    fn version(&self, key: &str) -> &'a str {
        Some(self.field(key))
            .filter(|version| *version != "n/a")
            .unwrap_or("0.0")
    }

    fn dependency(&self) -> Option<Value> {
        let linkage: &[&str] = match self.field("cmd") {
            "LC_LOAD_DYLIB" => &[],
            "LC_LOAD_WEAK_DYLIB" => &["weak"],
            "LC_REEXPORT_DYLIB" => &["reexport"],
            "LC_LOAD_UPWARD_DYLIB" => &["upward"],
            _ => return None,
        };
        Some(json!({
            "name": self.field("name"),
            "linkage": linkage,
            "compatibility_version": self.field("compatibility version"),
            "current_version": self.field("current version"),
        }))
    }

    fn build(&self) -> Option<Value> {
        let min_os = match self.field("cmd") {
            "LC_BUILD_VERSION" if self.field("platform") == "1" => "minos",
            "LC_VERSION_MIN_MACOSX" => "version",
            _ => return None,
        };
        Some(
            json!({ "platform": "macOS", "min_os": self.version(min_os), "sdk": self.version("sdk") }),
        )
    }
}

/// What `show` should say of a slice, by `otool -l`.
fn facts(listing: &str) -> Value {
    let commands: Vec<_> = listing.split("Load command ").skip(1).map(Listed).collect();
    let all = |name| commands.iter().filter(move |command| command.is(name));
    let mut facts = json!({
        "install_name": all("LC_ID_DYLIB").next().map(|id| id.field("name")),
        "dependencies": commands.iter().filter_map(Listed::dependency).collect::<Value>(),
        "rpaths": all("LC_RPATH").map(|rpath| rpath.field("path")).collect::<Value>(),
        "builds": commands.iter().filter_map(Listed::build).collect::<Value>(),
        "uuid": all("LC_UUID").next().map(|uuid| uuid.field("uuid")),
    });
    if let Some(id) = all("LC_ID_DYLIB").next() {
        facts["current_version"] = id.field("current version").into();
        facts["compatibility_version"] = id.field("compatibility version").into();
    }
    let number = |text: &str| text.parse::<u64>().unwrap();
    let sections = listing.split("Section\n").skip(1).map(Listed);
    let filled = sections.filter(|section| section.field("size") != "0x0000000000000000");
    if let Some(first) = filled
        .map(|section| number(section.field("offset")))
        .filter(|offset| *offset > 0)
        .min()
    {
        let end = 32
            + commands
                .iter()
                .map(|command| number(command.field("cmdsize")))
                .sum::<u64>();
        facts["header_room"] = (first - end).into();
    }
    let header: Vec<_> = listing
        .lines()
        .find(|line| line.contains("0xfeedfacf"))
        .unwrap()
        .split_whitespace()
        .collect();
    facts["arch"] = if header[1] == "16777228" {
        "arm64"
    } else {
        "x86_64"
    }
    .into();
    facts["kind"] = match header[4] {
        "2" => "executable",
        "6" => "library",
        "8" => "bundle",
        _ => "other",
    }
    .into();
    facts
}

/// The names in the bind tables or chained fixups, and those in the trie, by `llvm-objdump`.
fn symbols(dump: &str) -> [BTreeSet<&str>; 2] {
    let (mut imports, mut exports) = (BTreeSet::new(), BTreeSet::new());
    for line in dump.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["name_offset", "=", _, name] => imports.insert(&name[1..name.len() - 1]),
            [segment, _, _, "pointer", _, _, name, ..] | [segment, _, _, _, name]
                if segment.starts_with("__") =>
            {
                imports.insert(name)
            }
            ["[re-export]", name, ..] => exports.insert(name),
            [address, name, ..] if address.starts_with("0x") => exports.insert(name),
            _ => false,
        };
    }
    [imports, exports]
}

fn compare_names(shown: &Value, key: &str, wanted: BTreeSet<&str>, file: &str) -> usize {
    let listed: BTreeSet<_> = shown[key]
        .as_array()
        .unwrap()
        .iter()
        .map(|name| name.as_str().unwrap())
        .collect();
    let differing: Vec<_> = listed.symmetric_difference(&wanted).take(5).collect();
    assert!(
        differing.is_empty(),
        "{key} of {file} {}: {differing:?}",
        shown["install_name"]
    );
    wanted.len()
}

/// Returns how many symbols were compared.
fn compare_slice(shown: &Value, listing: &str, dump: &str) -> usize {
    let file = listing.lines().next().unwrap();
    let is_loadable = shown["kind"] != "other";
    for (key, wanted) in facts(listing)
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| is_loadable || *key != "header_room")
    {
        assert_eq!(
            &shown[key], wanted,
            "{key} of {file} {}",
            shown["install_name"]
        );
    }
    assert_eq!(
        shown["signature"].is_object(),
        listing.contains("LC_CODE_SIGNATURE"),
        "{file}"
    );
    // Debug symbols have no tables for dyld.
    if !is_loadable {
        return 0;
    }
    let undefined;
    let [mut imports, exports] = symbols(dump);
    // LLVM 19 misreads the names in this format. The symbol table has them, but for the image's own
    // weak definitions.
    if dump.contains("DYLD_CHAINED_IMPORT_ADDEND64") {
        let nm = tool("llvm-nm-19").unwrap();
        undefined = Run::of(Command::new(nm).arg("-uj").arg(file.trim_end_matches(':')))
            .expect(0)
            .stdout;
        let listed = shown["imports"]
            .as_array()
            .unwrap()
            .iter()
            .map(|name| name.as_str().unwrap());
        imports = undefined
            .lines()
            .chain(listed.filter(|name| exports.contains(name)))
            .collect();
    }
    [("imports", imports), ("exports", exports)]
        .into_iter()
        .map(|(key, wanted)| compare_names(shown, key, wanted, file))
        .sum()
}

fn compare_batch(otool: &Path, objdump: &Path, files: &[PathBuf]) -> (usize, usize) {
    let scratch = Sandbox::new();
    let report = Run::of(
        scratch
            .command()
            .args(["show", "--format=json", "--symbols"])
            .args(files),
    )
    .expect(0)
    .json();
    let shown = report["files"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|file| file["slices"].as_array().unwrap());
    let thin: Vec<_> = files
        .iter()
        .zip(0..)
        .flat_map(|(file, number)| thinned(file, &scratch, number))
        .collect();
    assert_eq!(shown.clone().count(), thin.len());
    let commands = listings(otool, &["-h", "-l"], &thin);
    let tables = listings(
        objdump,
        &[
            "--macho",
            "--bind",
            "--lazy-bind",
            "--chained-fixups",
            "--exports-trie",
        ],
        &thin,
    );
    let counts = shown
        .zip(commands)
        .zip(tables)
        .map(|((slice, listing), dump)| compare_slice(slice, &listing, &dump));
    (thin.len(), counts.sum::<usize>())
}

/// Returns how many slices and symbols were compared.
fn compare_with_llvm(files: &[PathBuf]) -> Option<(usize, usize)> {
    let (otool, objdump) = (tool("llvm-otool-19")?, tool("llvm-objdump-19")?);
    Some(
        files
            .par_chunks(32)
            .map(|batch| compare_batch(&otool, &objdump, batch))
            .reduce(|| (0, 0), |a, b| (a.0 + b.0, a.1 + b.1)),
    )
}

#[test]
fn show_agrees_with_llvm_on_the_corpus() {
    let Some(files) = unpacked("").map(|corpus| images(&corpus)) else {
        return;
    };
    let Some((slices, symbols)) = compare_with_llvm(&files) else {
        return;
    };
    assert!(
        files.len() > 300 && slices > files.len() && symbols > 100_000,
        "{slices} slices, {symbols} symbols"
    );
}

#[test]
fn show_agrees_with_llvm_on_the_fixtures() {
    let compared = compare_with_llvm(&images(&project("fixtures-macho")));
    assert!(compared.is_none_or(|(slices, symbols)| slices > 10 && symbols > 30));
}

fn why(sandbox: &Sandbox, file: impl AsRef<OsStr>, flags: &[&str]) -> Run {
    Run::of(
        sandbox
            .command()
            .arg("why")
            .arg(file)
            .arg("--format=json")
            .args(flags),
    )
}

#[test]
fn tensorflow_misses_six_cuda_libraries_and_says_so_on_one_screen() {
    let path = "tensorflow_gpu/tensorflow_gpu-1.1.0.data/purelib/tensorflow/python/_pywrap_tensorflow_internal.so";
    let Some(module) = unpacked(path) else { return };
    let sandbox = Sandbox::new();
    let errors = why(&sandbox, &module, &[]).expect(1).findings("error");
    let wanted = [
        "@rpath/libcublas.8.0.dylib",
        "/usr/local/cuda/lib/libcuda.dylib",
        "@rpath/libcudnn.5.dylib",
        "@rpath/libcufft.8.0.dylib",
        "@rpath/libcurand.8.0.dylib",
        "@rpath/libcudart.8.0.dylib",
    ];
    assert_eq!(strings(&errors, "dependency"), wanted);
    let text = sandbox
        .run([OsStr::new("why"), module.as_ref()])
        .expect(1)
        .stdout;
    assert!(
        text.contains("origin-in-rpath") && text.lines().count() <= 50,
        "{text}"
    );
}

#[test]
fn lightgbm_needs_libomp_at_one_of_its_rpaths() {
    let (Some(lightgbm), Some(libomp)) = (
        unpacked("lightgbm/lightgbm/lib/lib_lightgbm.dylib"),
        unpacked("torch/torch/lib/libomp.dylib"),
    ) else {
        return;
    };
    let places = [
        "/opt/homebrew/opt/libomp/lib/libomp.dylib",
        "/opt/local/lib/libomp/libomp.dylib",
    ];
    for place in places {
        let sandbox = Sandbox::new();
        let subject = sandbox.copy(&lightgbm, "lib_lightgbm.dylib");
        let errors = why(&sandbox, &subject, &["--root=."])
            .expect(1)
            .findings("error");
        assert_eq!(strings(&errors, "dependency"), ["@rpath/libomp.dylib"]);
        // An opened image's rpaths come twice, and its SDK, 14.0, gets no fallbacks.
        let once = places
            .map(|place| [place.to_owned(), format!("{CRYPTEX}{place}")])
            .concat();
        assert_eq!(
            strings(errors[0]["tried"].as_array().unwrap(), "path"),
            [&once[..], &once].concat()
        );
        assert!(
            errors[0]["fixes"]
                .to_string()
                .contains("brew install libomp")
        );

        sandbox.copy(&libomp, &place[1..]);
        why(&sandbox, &subject, &["--root=."]).expect(0);
    }
}

#[test]
fn linguist_loads() {
    let Some(app) = unpacked("pyside6_essentials/PySide6/Linguist.app") else {
        return;
    };
    for arch in ["--arch=arm64", "--arch=x86_64"] {
        assert_eq!(
            why(&Sandbox::new(), &app, &[arch]).expect(0).json()["verdict"],
            "loads"
        );
    }
}

#[test]
fn opencv_loads_all_its_images() {
    let Some(dir) = unpacked("opencv_python_headless/cv2") else {
        return;
    };
    let report = why(&Sandbox::new(), dir.join("cv2.abi3.so"), &[])
        .expect(0)
        .json();
    let from_disk = report["images"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|image| image["source"] == "disk");
    let loaded: BTreeSet<_> = strings(from_disk, "path")
        .into_iter()
        .map(PathBuf::from)
        .collect();
    let mut shipped = images(&dir);
    // Two links to libOrbbecSDK.1.9.dylib became copies in the wheel, and nothing names them.
    shipped.retain(|path| {
        !path.ends_with("libOrbbecSDK.dylib") && !path.ends_with("libOrbbecSDK.1.9.4.dylib")
    });
    assert_eq!(loaded, shipped.into_iter().collect());
}

#[test]
fn every_module_of_a_healthy_wheel_loads_with_no_warning() {
    for wheel in ["scipy", "opencv_python_headless", "pillow", "torch"] {
        let Some(dir) = unpacked(wheel) else {
            return;
        };
        let mut modules = images(&dir);
        modules.retain(|path| path.extension().is_some_and(|extension| extension == "so"));
        assert!(!modules.is_empty());
        modules.par_iter().for_each(|module| {
            let run = why(&Sandbox::new(), module, &["--deep"]).expect(0);
            // torch and scipy really do repeat rpaths.
            let mut warnings = run.findings("warning");
            warnings.retain(|warning| warning["code"] != "duplicate-rpath");
            assert_eq!(strings(&warnings, "message"), [""; 0], "{module:?}");
        });
    }
}

#[test]
fn torchvision_loads_only_after_torch() {
    let (Some(module), Some(torch)) = (
        unpacked("torchvision/torchvision/_C.so"),
        unpacked("torch/torch/lib"),
    ) else {
        return;
    };
    let sandbox = Sandbox::new();
    let errors = why(&sandbox, &module, &[]).expect(1).findings("error");
    assert!(strings(&errors, "dependency").contains(&"@rpath/libc10.dylib"));
    why(
        &sandbox,
        &module,
        &[&format!(
            "--preload={}/libtorch_python.dylib",
            torch.display()
        )],
    )
    .expect(0);
}

#[test]
fn a_build_that_lacks_one_symbol_gives_exactly_that_symbol() {
    for binding in ["opcodes", "chained"] {
        let sandbox = Sandbox::new();
        sandbox.copy(project("fixtures-macho/symbols").join(binding), "app");
        assert_eq!(
            why(&sandbox, "app/client", &[]).expect(0).json()["findings"],
            json!([])
        );
        std::fs::rename(
            sandbox.path("app/short/libshapes.dylib"),
            sandbox.path("app/full/libshapes.dylib"),
        )
        .unwrap();
        let errors = why(&sandbox, "app/client", &[]).expect(1).findings("error");
        assert_eq!(strings(&errors, "code"), ["symbol-not-found"]);
        assert_eq!(errors[0]["symbols"], json!(["_shape_corners"]));
    }
}

fn errors_after_flipping(
    sandbox: &Sandbox,
    original: &[u8],
    offset: usize,
    flags: &[&str],
) -> (i32, String) {
    let mut bytes = original.to_vec();
    bytes[offset] ^= 1;
    let run = why(sandbox, sandbox.write("libomp.dylib", bytes), flags);
    (
        run.status,
        strings(&run.findings("error"), "code").join(" "),
    )
}

#[test]
fn one_changed_byte_voids_a_real_signature() {
    let Some(libomp) = unpacked("torch/torch/lib/libomp.dylib") else {
        return;
    };
    let original = std::fs::read(libomp).unwrap();
    let sandbox = Sandbox::new();
    let in_install_name = memchr::memmem::find(&original, b"libomp.dylib").unwrap();
    let in_code = 0x2_0000;
    assert_eq!(
        errors_after_flipping(&sandbox, &original, in_install_name, &[]),
        (1, "invalid-signature".into())
    );
    assert_eq!(
        errors_after_flipping(&sandbox, &original, in_code, &[]),
        (0, String::new())
    );
    assert_eq!(
        errors_after_flipping(&sandbox, &original, in_code, &["--deep"]),
        (1, "invalid-signature".into())
    );
}

#[test]
fn a_second_libomp_beside_torchs_is_a_duplicate() {
    let Some(torch) = unpacked("torch/torch/lib/libtorch_cpu.dylib") else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.write(
        "other/.dylibs/libomp.dylib",
        Macho::dylib("/DLC/other/.dylibs/libomp.dylib").bytes(),
    );
    let module = sandbox.write(
        "other/module.so",
        Macho::bundle()
            .needs("@loader_path/.dylibs/libomp.dylib")
            .bytes(),
    );
    let warnings = why(
        &sandbox,
        module,
        &[&format!("--preload={}", torch.display())],
    )
    .expect(0)
    .findings("warning");
    let text = warnings
        .iter()
        .find(|warning| warning["code"] == "duplicate-library")
        .unwrap()
        .to_string();
    assert!(
        text.contains("torch/lib/libomp.dylib") && text.contains("other/.dylibs/libomp.dylib"),
        "{text}"
    );
}
