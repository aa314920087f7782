//! Which C library a file is built for, and so which loader a process gets.

use bstr::ByteSlice;

use super::{glibc, musl};
use crate::loader::{Machine, Subject};
use crate::model::*;

/// Alpine's soname for it, or its loader's name.
pub fn is_musls_name(leaf: &[u8]) -> bool {
    leaf.starts_with(b"libc.musl") || leaf.starts_with(b"ld-musl")
}

/// `Ok(None)` for a file that names no C library, and suits any.
pub fn built_for(image: &Image) -> Result<Option<Runtime>, ForeignSystem> {
    let Some(elf) = image.elf() else {
        return Ok(None);
    };
    let needs = |test: &dyn Fn(&Name) -> bool| {
        image
            .dependencies
            .iter()
            .any(|need| test(&need.name.leaf()))
    };
    let interpreter = elf.interpreter.as_ref().map(Name::leaf);
    let is_interpreter =
        |test: &dyn Fn(&[u8]) -> bool| interpreter.as_ref().is_some_and(|leaf| test(leaf));
    // Android's C library is called libc.so too. It has symbol versions, and its libm is a file of its own.
    let is_androids = || {
        elf.version_needs.iter().any(|need| need.file == "libc.so")
            || needs(&|name| {
                ["libm.so", "libdl.so", "liblog.so", "libandroid.so"]
                    .iter()
                    .any(|own| name == own)
            })
    };
    match elf.os_abi {
        6 => Err(ForeignSystem::Solaris),
        9 => Err(ForeignSystem::FreeBsd),
        other if !glibc::accepts_os_abi(other) => Err(ForeignSystem::OtherOperatingSystem),
        _ if is_interpreter(&|leaf| leaf.starts_with(b"linker")) => Err(ForeignSystem::Android),
        _ if is_interpreter(&glibc::is_loader_name) => Ok(Some(Runtime::Glibc)),
        _ if is_interpreter(&is_musls_name) || needs(&|name| is_musls_name(name)) => {
            Ok(Some(Runtime::Musl))
        }
        _ if needs(&|name| name.starts_with(glibc::LIBC.as_bytes())) => Ok(Some(Runtime::Glibc)),
        _ if needs(&|name| *name == "libc.so") && is_androids() => Err(ForeignSystem::Android),
        _ if needs(&|name| *name == "libc.so") => Ok(Some(Runtime::Musl)),
        _ if needs(&|name| name.starts_with_str("libc.so.")) || interpreter.is_some() => {
            Err(ForeignSystem::OtherCLibrary)
        }
        _ => Ok(needs(&glibc::is_part_of_glibc).then_some(Runtime::Glibc)),
    }
}

/// The program of the process: the subject itself, or its host.
pub fn program_of(machine: &Machine, process: &Process, subject: &Subject) -> Option<Subject> {
    if subject.binary.kind() == Kind::Executable {
        return Some(subject.clone());
    }
    let host = machine.subject(process.host.as_ref()?).ok();
    host.filter(|host| host.binary.format() == Format::Elf)
}

/// The C library of a target that has only one for this architecture.
pub fn only_one_of(machine: &Machine, arch: Arch) -> Option<Runtime> {
    match (
        glibc::is_installed(machine, arch),
        musl::is_installed(machine, arch),
    ) {
        (true, false) => Some(Runtime::Glibc),
        (false, true) => Some(Runtime::Musl),
        _ => None,
    }
}

/// The processor of a Linux target, if it has a C library for only one of the usual two.
pub fn processor_of(machine: &Machine) -> Option<Arch> {
    let has_libc =
        |arch: &Arch| glibc::is_installed(machine, *arch) || musl::is_installed(machine, *arch);
    match [Arch::X86_64, Arch::Arm64].map(|arch| has_libc(&arch)) {
        [true, false] => Some(Arch::X86_64),
        [false, true] => Some(Arch::Arm64),
        _ => None,
    }
}

/// The C library that the target's own programs use. Another's loader may be installed for development.
pub fn usual_libc(machine: &Machine, process: &Process, arch: Arch) -> Option<Runtime> {
    if process.glibc.is_some() || glibc::is_installed(machine, arch) {
        Some(Runtime::Glibc)
    } else {
        musl::is_installed(machine, arch).then_some(Runtime::Musl)
    }
}

/// Whether an image is for the target's processor and C library.
pub fn is_for_target(machine: &Machine, process: &Process, image: &Image) -> bool {
    let usual = usual_libc(machine, process, image.arch);
    let is_for_processor = match process.arch {
        Some(_) => true,
        None if machine.target.is_this_machine() => super::files::is_native(image.arch),
        None => usual.is_some(),
    };
    is_for_processor
        && match built_for(image) {
            Ok(Some(own)) => own == usual.unwrap_or(Runtime::Glibc),
            Ok(None) => true,
            Err(_) => false,
        }
}

/// A program brings its loader. A library gets its host's, which on a system with one C library can only be that.
pub fn runtime_for(machine: &Machine, process: &Process, subject: &Subject) -> Runtime {
    let program = program_of(machine, process, subject);
    let image = &program.as_ref().unwrap_or(subject).binary.images[0];
    let Ok(own) = built_for(image) else {
        return Runtime::Glibc;
    };
    let native = || only_one_of(machine, image.arch);
    let is_here = machine.target.is_this_machine();
    match (own, &program) {
        (Some(Runtime::Glibc), Some(_))
            if musl::is_interpreter_of(machine, image)
                || musl::imitates_glibc(machine, image) && native() == Some(Runtime::Musl) =>
        {
            Runtime::Musl
        }
        (Some(own), Some(_)) => own,
        _ if process.glibc.is_some() => own.unwrap_or(Runtime::Glibc),
        // Files for other systems are inspected on this machine all the time, and those for musl above all.
        (Some(own), None) if is_here && (process.is_audited || own == Runtime::Musl) => own,
        _ => native().or(own).unwrap_or(Runtime::Glibc),
    }
}
