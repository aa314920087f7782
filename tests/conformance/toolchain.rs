//! Compiles and links one image. Each library that it needs is a stub, so that absent ones and
//! cycles can be linked.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::recipe::{Arch, Archs, Binding, File, Named, Stream, is_dylib, relocate, relocate_list};
use crate::support::macho::LIBSYSTEM;
use crate::support::scenario::staged;
use crate::support::{Run, apple_tool, project, tool};

/// Opens its arguments in order. It uses no header, because there is no SDK off a Mac.
const OPENER: &str = r#"
void *dlopen(const char *, int);
char *dlerror(void);
int dprintf(int, const char *, ...);
static void list_images(void);
int main(int count, char **words) {
    for (int i = 1; i < count; i++)
        if (!dlopen(words[i], 2 /* RTLD_NOW */)) return dprintf(2, "%s\n", dlerror()), 1;
    list_images();
    return 0;
}
#ifdef __ELF__
struct image { long address; const char *name; };
int dl_iterate_phdr(int (*)(struct image *, unsigned long, void *), void *);
static int print(struct image *image, unsigned long size, void *data) { return *image->name && dprintf(1, "%s\n", image->name) < 0; }
static void list_images(void) { dl_iterate_phdr(print, 0); }
#else
static void list_images(void) {}
#endif
"#;

pub struct Toolchain {
    pub name: &'static str,
    compiler: PathBuf,
    /// `None` for ELF, which the compiler links.
    apple: Option<AppleTools>,
}

struct AppleTools {
    linker: PathBuf,
    lipo: PathBuf,
    /// `None` off a Mac, where a stub stands for libSystem.
    sdk: Option<PathBuf>,
}

fn cross_toolchain(name: &'static str, linker: Option<PathBuf>) -> Option<Toolchain> {
    let apple = AppleTools {
        linker: linker?,
        lipo: tool("llvm-lipo-19")?,
        sdk: None,
    };
    tool("python3")?;
    Some(Toolchain {
        name,
        compiler: tool("clang-19")?,
        apple: Some(apple),
    })
}

fn elf_link_command(
    compiler: &Path,
    root: &Path,
    scratch: &Path,
    source: &str,
    output: &Path,
    soname: Option<&str>,
) -> Command {
    let unit = scratch.join("unit.c");
    fs::write(&unit, source).unwrap();
    let mut command = Command::new(compiler);
    command
        .args(["-w", "-fPIC", "-Wl,--no-as-needed"])
        .arg(unit)
        .arg("-o")
        .arg(output);
    if let Some(soname) = soname {
        command.args([
            "-shared",
            "-Xlinker",
            "-soname",
            "-Xlinker",
            &relocate(root, soname),
        ]);
    }
    command
}

impl Toolchain {
    pub fn available() -> Vec<Self> {
        if cfg!(target_os = "macos") {
            return Self::xcode().into_iter().collect();
        }
        let glibc = cfg!(target_env = "gnu").then(|| {
            Some(Self {
                name: "glibc",
                compiler: tool("gcc")?,
                apple: None,
            })
        });
        // Apple's older linker takes the flags that a Mac will be given. It takes lld's place when
        // asked for.
        let ld64 =
            std::env::var_os("DYLDOC_LD64").and_then(|_| cross_toolchain("ld64", apple_tool("ld")));
        [
            glibc.flatten(),
            ld64.or_else(|| cross_toolchain("lld", tool("ld64.lld-19"))),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn xcode() -> Option<Self> {
        let xcrun = tool("xcrun")?;
        let ask = |words: &[&str]| {
            PathBuf::from(
                Run::of(Command::new(&xcrun).args(words))
                    .expect(0)
                    .stdout
                    .trim(),
            )
        };
        let sdk = Some(ask(&["--sdk", "macosx", "--show-sdk-path"]));
        let apple = AppleTools {
            linker: ask(&["--find", "ld"]),
            lipo: ask(&["--find", "lipo"]),
            sdk,
        };
        Some(Self {
            name: "dyld",
            compiler: ask(&["--find", "clang"]),
            apple: Some(apple),
        })
    }

    pub fn is_elf(&self) -> bool {
        self.apple.is_none()
    }

    pub fn can_launch(&self) -> bool {
        self.is_elf() != cfg!(target_os = "macos")
    }

    pub fn is_library(&self, path: &str) -> bool {
        path.ends_with(".so") || path.contains(".so.") || is_dylib(path)
    }

    /// A command that lacks only the file to verify.
    pub fn signature_judge(&self) -> Command {
        if !self.can_launch() {
            return Command::new(project("scripts/verify-signature.py"));
        }
        let mut command = Command::new("/usr/bin/codesign");
        command.args(["--verify", "--strict"]);
        command
    }

    pub fn seal_judge(&self) -> Command {
        if !self.can_launch() {
            return Command::new(project("scripts/verify-seal.py"));
        }
        let mut command = Command::new("/usr/bin/codesign");
        command.args(["--verify", "--deep", "--strict"]);
        command
    }

    pub fn build(
        &self,
        file: &File,
        path: &str,
        root: &Path,
        scratch: &Path,
    ) -> Result<(), String> {
        let (source, place) = (source(file, !self.is_library(path)), staged(root, path));
        let Some(apple) = &self.apple else {
            return self.link_elf(file, &source, path, root, scratch);
        };
        let native = [if cfg!(all(target_os = "macos", target_arch = "x86_64")) {
            Arch::X86_64
        } else {
            Arch::Arm64
        }];
        let archs = match &file.arch {
            None => &native[..],
            Some(Archs::One(arch)) => std::slice::from_ref(arch),
            Some(Archs::Many(archs)) => archs,
        };
        let mut slices = Vec::new();
        for arch in archs {
            let arch = if matches!(arch, Arch::Arm64) {
                "arm64"
            } else {
                "x86_64"
            };
            let slice = if archs.len() == 1 {
                place.clone()
            } else {
                scratch.join(arch)
            };
            let mut linker = apple.command(file, path, arch, root, scratch)?;
            run(linker
                .arg(self.object(&source, arch)?)
                .arg("-o")
                .arg(&slice))?;
            slices.push(slice);
        }
        match archs.len() {
            1 => Ok(()),
            _ => run(Command::new(&apple.lipo)
                .arg("-create")
                .args(slices)
                .arg("-output")
                .arg(place)),
        }
    }

    /// Most images have the same code, so objects are kept, by a hash of what makes them.
    fn object(&self, source: &str, arch: &str) -> Result<PathBuf, String> {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let key =
            BuildHasherDefault::<DefaultHasher>::default().hash_one((&self.compiler, source, arch));
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let object = dir.join(format!("conformance-{key:016x}.o"));
        if !object.exists() {
            let own = tempfile::tempdir_in(dir).unwrap();
            fs::write(own.path().join("unit.c"), source).unwrap();
            let target = format!("--target={arch}-apple-macos10.11");
            let flags = [
                &target,
                "-w",
                "-fno-stack-protector",
                "-fno-asynchronous-unwind-tables",
                "-c",
                "unit.c",
            ];
            run(Command::new(&self.compiler)
                .current_dir(own.path())
                .args(flags))?;
            fs::rename(own.path().join("unit.o"), &object).unwrap();
        }
        Ok(object)
    }

    fn link_elf(
        &self,
        file: &File,
        source: &str,
        path: &str,
        root: &Path,
        scratch: &Path,
    ) -> Result<(), String> {
        let mut stubs = Vec::new();
        for need in file.needs() {
            let stub = scratch.join(format!("stub{}.so", stubs.len()));
            let code: String = file
                .imports_from(&need.name)
                .map(|name| format!("void {name}(void) {{}}\n"))
                .collect();
            run(&mut elf_link_command(
                &self.compiler,
                root,
                scratch,
                &code,
                &stub,
                Some(&need.name),
            ))?;
            stubs.push(stub);
        }
        let soname = file
            .id
            .as_deref()
            .or(path.rsplit('/').next())
            .filter(|_| self.is_library(path));
        let mut command = elf_link_command(
            &self.compiler,
            root,
            scratch,
            source,
            &staged(root, path),
            soname,
        );
        command.args(
            file.rpaths
                .iter()
                .map(|rpath| format!("-Wl,-rpath,{}", relocate(root, rpath))),
        );
        command.arg(if file.old_dtags {
            "-Wl,--disable-new-dtags"
        } else {
            "-Wl,--enable-new-dtags"
        });
        run(command.args(stubs).arg("-ldl"))
    }
}

fn write_stub(
    scratch: &Path,
    leaf: String,
    name: &str,
    compatibility: &str,
    symbols: Vec<&str>,
) -> PathBuf {
    let targets = "targets: [ arm64-macos, x86_64-macos ]";
    // YAML reads JSON's strings. It does not read Rust's escape for a combining accent.
    let quoted = serde_json::json!(name);
    let text = format!(
        "--- !tapi-tbd\ntbd-version: 4\n{targets}\ninstall-name: {quoted}\ncompatibility-version: {compatibility}\n\
                 exports:\n  - {targets}\n    symbols: {symbols:?}\n...\n"
    );
    fs::write(scratch.join(&leaf), text).unwrap();
    scratch.join(leaf)
}

impl AppleTools {
    /// A link that lacks only its object and its output.
    fn command(
        &self,
        file: &File,
        path: &str,
        arch: &str,
        root: &Path,
        scratch: &Path,
    ) -> Result<Command, String> {
        let mut command = Command::new(&self.linker);
        // Apple's linker takes a version without a dot for malformed.
        let dotted = |version: &str| {
            if version.contains('.') {
                version.into()
            } else {
                format!("{version}.0")
            }
        };
        let (min_os, sdk) = (
            dotted(file.min_os.as_deref().unwrap_or("11")),
            dotted(file.sdk.as_deref().unwrap_or("15")),
        );
        command.args([
            "-arch",
            arch,
            "-platform_version",
            "macos",
            &min_os,
            &sdk,
            "-headerpad",
            "1000",
        ]);
        command.arg(if file.binding == Binding::Chained {
            "-fixup_chains"
        } else {
            "-no_fixup_chains"
        });
        command.args(file.unsigned.then_some("-no_adhoc_codesign"));
        if is_dylib(path) {
            command.args([
                "-dylib",
                "-install_name",
                &relocate(root, file.id.as_deref().unwrap_or(path)),
            ]);
            command.args([
                "-compatibility_version",
                file.compatibility.as_deref().unwrap_or("1"),
            ]);
            command.args(["-current_version", file.current.as_deref().unwrap_or("1")]);
        } else if path.ends_with(".so") {
            command.arg("-bundle");
        }
        for rpath in &file.rpaths {
            command.args(["-rpath", &relocate(root, rpath)]);
        }
        for (name, value) in file
            .environment
            .iter()
            .filter_map(|setting| setting.split_once('='))
        {
            command.args([
                "-dyld_env",
                &format!("{name}={}", relocate_list(root, value)),
            ]);
        }
        command.args(file.imports_from("flat").flat_map(|name| ["-U", name]));

        for (index, need) in file
            .needs()
            .enumerate()
            .filter(|(_, need)| need.name != LIBSYSTEM)
        {
            command.args(
                need.command
                    .filter(|kind| kind != "load")
                    .map(|kind| format!("-{kind}_library")),
            );
            let (name, symbols) = (
                relocate(root, &need.name),
                file.imports_from(&need.name).collect(),
            );
            command.arg(write_stub(
                scratch,
                format!("stub{index}.tbd"),
                &name,
                need.compatibility.as_deref().unwrap_or("1"),
                symbols,
            ));
        }
        let from_system = ["_dlopen", "_dlerror", "_dprintf", "dyld_stub_binder"].into_iter();
        match &self.sdk {
            Some(sdk) => command.arg("-syslibroot").arg(sdk).arg("-lSystem"),
            None => command.arg(write_stub(
                scratch,
                "System.tbd".into(),
                LIBSYSTEM,
                "1",
                from_system.chain(file.imports_from(LIBSYSTEM)).collect(),
            )),
        };
        Ok(command)
    }
}

/// C that defines the exports and refers to the imports. Nothing calls an import.
fn source(file: &File, is_program: bool) -> String {
    let mut code = String::from(if is_program {
        OPENER
    } else {
        "__attribute__((used)) static void filler(void) {}\n"
    });
    let attribute = |is_weak| if is_weak { "__attribute__((weak))" } else { "" };
    for (index, export) in file.exports.iter().enumerate() {
        let (name, weak) = match export {
            Named::Name(name) => (name, ""),
            Named::Table(export) => (&export.name, attribute(export.weak)),
        };
        code += &format!(
            "{weak} void out{index}(void) __asm__({name:?});\nvoid out{index}(void) {{}}\n"
        );
    }
    for (index, import) in file.imports.iter().enumerate() {
        code += &format!(
            "{} void in{index}(void) __asm__({:?});\n",
            attribute(import.weak),
            import.name
        );
        code += &match import.stream {
            Stream::Lazy => {
                format!("__attribute__((used)) static void call{index}(void) {{ in{index}(); }}\n")
            }
            Stream::Bind => {
                format!("__attribute__((used)) static void (*address{index})(void) = in{index};\n")
            }
        };
    }
    code
}

fn run(command: &mut Command) -> Result<(), String> {
    let run = Run::of(command);
    if run.status == 0 {
        return Ok(());
    }
    let errors = run
        .stderr
        .lines()
        .filter(|line| !line.contains("warning:"))
        .take(2);
    Err(format!(
        "the toolchain says: {}",
        errors.collect::<Vec<_>>().join(" ")
    ))
}
