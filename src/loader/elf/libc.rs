//! Determines which C library a file is built for, which ones the target has, and from those which
//! loader a process gets.
//!
//! The *target* is the simulated machine, which may be the one that dyldoc runs on. The *subject*
//! is the file that the user asked about, and a library's *host* is the program that opens it.

use bstr::ByteSlice;
use goblin::elf::header::{ELFOSABI_FREEBSD, ELFOSABI_SOLARIS};

use super::{files, glibc, musl};
use crate::loader::{Machine, Subject};
use crate::model::*;

/// Whether a file name is Alpine's soname for musl, or the name of musl's loader.
pub fn is_musl_name(leaf: &[u8]) -> bool {
    leaf.starts_with(b"libc.musl") || leaf.starts_with(b"ld-musl")
}

/// The C library that an image is built for, according to its interpreter and its dependencies.
/// Returns `Ok(None)` if it names none and so suits any, and `Err` for one that is not simulated.
pub fn built_for(image: &Image) -> Result<Option<Runtime>, ForeignSystem> {
    let Some(elf) = image.elf() else {
        return Ok(None);
    };
    match elf.os_abi {
        ELFOSABI_SOLARIS => return Err(ForeignSystem::Solaris),
        ELFOSABI_FREEBSD => return Err(ForeignSystem::FreeBsd),
        other if !glibc::accepts_os_abi(other) => return Err(ForeignSystem::OtherOperatingSystem),
        _ => {}
    }
    match elf.interpreter.as_ref().map(Name::leaf) {
        // Android's loader is `/system/bin/linker` or `linker64`.
        Some(leaf) if leaf.starts_with(b"linker") => return Err(ForeignSystem::Android),
        Some(leaf) if glibc::is_loader_name(&leaf) => return Ok(Some(Runtime::Glibc)),
        Some(leaf) if is_musl_name(&leaf) => return Ok(Some(Runtime::Musl)),
        _ => {}
    }
    if needs(image, |name| is_musl_name(name)) {
        Ok(Some(Runtime::Musl))
    } else if needs(image, |name| name.starts_with_str(glibc::LIBC)) {
        Ok(Some(Runtime::Glibc))
    } else if needs(image, |name| *name == "libc.so") {
        // musl and Android both use this name. Only Android's has symbol versions, and separate
        // files such as libm.so.
        const ANDROID: [&str; 4] = ["libm.so", "libdl.so", "liblog.so", "libandroid.so"];
        if elf.version_needs.iter().any(|need| need.file == "libc.so")
            || needs(image, |name| ANDROID.iter().any(|other| name == other))
        {
            return Err(ForeignSystem::Android);
        }
        Ok(Some(Runtime::Musl))
    } else if needs(image, |name| name.starts_with_str("libc.so.")) || elf.interpreter.is_some() {
        Err(ForeignSystem::OtherCLibrary)
    } else {
        Ok(needs(image, glibc::is_part_of_glibc).then_some(Runtime::Glibc))
    }
}

/// Whether the file name of any dependency passes `test`.
fn needs(image: &Image, test: impl Fn(&Name) -> bool) -> bool {
    image.dependency_names().any(|name| test(&name.leaf()))
}

/// The program of the process: the subject itself, or its host.
pub fn program_of(machine: &Machine, process: &Process, subject: &Subject) -> Option<Subject> {
    if subject.binary.kind() == Kind::Executable {
        return Some(subject.clone());
    }
    let host = machine.subject(process.host.as_ref()?).ok();
    host.filter(|host| host.binary.format() == Format::Elf)
}

pub fn has_any_libc(machine: &Machine, arch: Arch) -> bool {
    glibc::is_installed(machine, arch) || musl::is_installed(machine, arch)
}

/// The target's C library for `arch`, if it has exactly one.
pub fn only_installed_libc(machine: &Machine, arch: Arch) -> Option<Runtime> {
    let has_glibc = glibc::is_installed(machine, arch);
    match (has_glibc, musl::is_installed(machine, arch)) {
        (true, false) => Some(Runtime::Glibc),
        (false, true) => Some(Runtime::Musl),
        _ => None,
    }
}

/// The architecture of a Linux target, if it has a C library for just one of x86-64 and arm64.
pub fn linux_target_arch(machine: &Machine) -> Option<Arch> {
    match [Arch::X86_64, Arch::Arm64].map(|arch| has_any_libc(machine, arch)) {
        [true, false] => Some(Arch::X86_64),
        [false, true] => Some(Arch::Arm64),
        _ => None,
    }
}

/// The C library that the target's own programs use. If it has both, that is glibc, since musl is
/// often installed on a glibc system for development.
pub fn usual_libc(machine: &Machine, process: &Process, arch: Arch) -> Option<Runtime> {
    if process.glibc.is_some() || glibc::is_installed(machine, arch) {
        Some(Runtime::Glibc)
    } else {
        musl::is_installed(machine, arch).then_some(Runtime::Musl)
    }
}

/// Whether an image is built for the target's architecture and C library.
pub fn is_for_target(machine: &Machine, process: &Process, image: &Image) -> bool {
    let usual = usual_libc(machine, process, image.arch);
    let is_for_processor = match process.arch {
        Some(_) => true,
        None if machine.target.is_this_machine() => files::is_native(image.arch),
        None => usual.is_some(),
    };
    let libc = usual.unwrap_or(Runtime::Glibc);
    is_for_processor && built_for(image).is_ok_and(|wanted| wanted.is_none_or(|it| it == libc))
}

/// Which loader to simulate. A program names its own. A library gets the loader of its host, and an
/// unknown host is assumed to use the target's C library, if the target has only one.
pub fn runtime_for(machine: &Machine, process: &Process, subject: &Subject) -> Runtime {
    let program = program_of(machine, process, subject);
    let image = &program.as_ref().unwrap_or(subject).binary.images[0];
    let Ok(required) = built_for(image) else {
        return Runtime::Glibc;
    };
    match (required, &program) {
        (Some(Runtime::Glibc), Some(_)) if runs_on_musl(machine, image) => return Runtime::Musl,
        (Some(required), Some(_)) => return required,
        _ => {}
    }
    // What remains is a library without a host, or a file that names no C library.
    if process.glibc.is_some() {
        return required.unwrap_or(Runtime::Glibc);
    }
    // Files for other systems, especially for musl, are often inspected on this machine.
    if let Some(required) = required
        && machine.target.is_this_machine()
        && (process.is_audited || required == Runtime::Musl)
    {
        return required;
    }
    let only_libc = only_installed_libc(machine, image.arch);
    only_libc.or(required).unwrap_or(Runtime::Glibc)
}

/// Whether the interpreter of a glibc program leads to musl, directly or through gcompat, a
/// compatibility layer.
fn runs_on_musl(machine: &Machine, program: &Image) -> bool {
    musl::is_interpreter_of(machine, program)
        || (musl::has_gcompat_for(machine, program)
            && only_installed_libc(machine, program.arch) == Some(Runtime::Musl))
}
