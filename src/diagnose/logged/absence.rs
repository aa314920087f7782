//! The likely causes when no file was found at all. Only the form of the name and of the candidates tells.

use bstr::ByteSlice;

use super::{argument, asker, library};
use crate::diagnose::advice::installing;
use crate::format::log::LoggedError;
use crate::model::{Cause, Code, Finding, Fix, Format, Name};

/// dyld looks in these without any rpath.
const FALLBACKS: &[&str] = &[
    "/usr/local/lib",
    "/usr/lib",
    "/Library/Frameworks",
    "/System/Library/Frameworks",
];
const PACKAGE_MANAGERS: &[&str] = &[
    "/opt/homebrew",
    "/usr/local/opt",
    "/usr/local/Cellar",
    "/opt/local",
];
const BUILD_FOLDERS: &[&str] = &[
    "/tmp",
    "/private/tmp",
    "/private/var",
    "/var/folders",
    "/nix/store",
    "/Users/runner",
    "/home/runner",
    "/DLC",
];

pub fn explain(error: &LoggedError, finding: &mut Finding) {
    let Some(name) = &error.dependency else {
        return;
    };
    let (asker, library) = (asker(error), library(error));
    let image = error.image.as_ref().map_or_else(|| "FILE".into(), argument);
    let mut add = |code, message: String, fix| {
        finding.causes.push(Cause::new(code, message));
        finding.fixes.push(fix);
    };
    let install = installing(error.format, name);
    let repair = || {
        let summary = format!("lead the loader to {library}, if it is somewhere under FOLDER");
        let file = super::subject(error).map_or(image.clone(), argument);
        Fix::command(summary, vec![format!("dyldoc fix --search FOLDER {file}")])
    };
    let is_opened = error.opened.as_ref() == Some(name);
    let reason = error.reason.clone().unwrap_or_default();

    if error.format == Format::Elf && !reason.is_empty() && !reason.starts_with(b"cannot open") {
        finding.notes.push(format!("glibc's reason: {reason}"));
    } else if name.starts_with(b"$ORIGIN") && error.format == Format::MachO
        || error
            .tried
            .iter()
            .any(|tried| tried.path.contains_str("$ORIGIN") || tried.path.contains_str("${ORIGIN}"))
    {
        let message = "$ORIGIN is Linux's word. dyld takes it for a folder name.".into();
        add(Code::OriginInRpath, message, repair());
        finding.fixes.push(Fix::source(
            "write @loader_path in place of $ORIGIN when linking for macOS",
        ));
    } else if let Some(tail) = name.strip_prefix(b"@rpath/") {
        let from_rpaths: Vec<&Name> = error
            .tried
            .iter()
            .map(|tried| &tried.path)
            .filter(|path| !is_fallback(path, tail))
            .collect();
        let lists_none = from_rpaths.is_empty() && !error.tried.is_empty() && !error.cut_off;
        if reason == "no LC_RPATH's found" {
            add(
                Code::NoRpath,
                format!(
                    "Neither {asker} nor what loads it has an rpath, so @rpath stands for nothing."
                ),
                repair(),
            );
        } else if lists_none {
            add(
                Code::NoRpath,
                format!(
                    "Only dyld's default folders were tried, so most likely {asker} has no rpath."
                ),
                repair(),
            );
        } else if let Some(path) = from_rpaths
            .iter()
            .find(|path| !path.starts_with(b"/") && !path.starts_with(b"@"))
        {
            add(
                Code::RelativePath,
                format!("An rpath is relative, so {path} depends on the working directory."),
                repair(),
            );
        } else {
            let message = match from_rpaths.is_empty() {
                true => format!(
                    "No rpath leads to {library}, or there is none; the message does not say which."
                ),
                false => format!("There are rpaths, but none leads to {library}."),
            };
            add(Code::RpathMisses, message, repair());
        }
        finding.fixes.push(Fix::source(format!(
            "ship {library}, and link with -Wl,-rpath,@loader_path/ and the way to its folder"
        )));
    } else if name.starts_with(b"@") {
        let message = format!(
            "{library} is not at that place. Most likely it was not copied in, or {asker} was moved without it."
        );
        add(Code::NotInstalled, message, repair());
    } else if is_opened {
        add(
            Code::NotInstalled,
            format!("The program asked for {name}, and no such file is there."),
            install,
        );
    } else if error.format == Format::Elf && !name.contains(&b'/') {
        add(
            Code::NotInstalled,
            format!("Most likely {library} is not installed."),
            install,
        );
        add(
            Code::RpathMisses,
            "If it is, no run path, LD_LIBRARY_PATH or ld.so.cache leads to its folder.".into(),
            repair(),
        );
    } else if !name.is_absolute() {
        add(
            Code::RelativePath,
            format!("{name} is a relative name, which depends on the working directory."),
            repair(),
        );
    } else if name.is_under("/usr/lib") || name.is_under("/System") {
        let message = format!(
            "That system has no {library}: it came with a later release, or has been removed."
        );
        add(
            Code::NotInstalled,
            message,
            Fix::source("rebuild for that release, or ship the library with the program"),
        );
    } else if PACKAGE_MANAGERS.iter().any(|prefix| name.is_under(prefix)) {
        if name
            .leaf()
            .split_str(".")
            .skip(1)
            .any(|part| part.first().is_some_and(u8::is_ascii_digit))
        {
            let message = format!(
                "Most likely an upgrade replaced {library} with another version, after {asker} was built."
            );
            add(
                Code::VersionSkew,
                message,
                Fix::advice(format!(
                    "reinstall or rebuild {asker}, or install the old version"
                )),
            );
        }
        add(
            Code::NotInstalled,
            "The package that has it may not be installed, or not under this prefix.".into(),
            install,
        );
    } else {
        let is_build = |part: &[u8]| {
            [
                &b"build"[..],
                b"_build",
                b"bazel-out",
                b"target",
                b"conda-bld",
                b"DerivedData",
            ]
            .contains(&part)
        };
        let stale = format!(
            "{asker} names {library} by an absolute path, which may have been right only where it was built."
        );
        add(Code::StalePath, stale, repair());
        if !BUILD_FOLDERS.iter().any(|folder| name.is_under(folder))
            && !name.components().any(is_build)
        {
            add(
                Code::NotInstalled,
                format!("Or {library} belongs there, and is not installed."),
                install,
            );
        }
    }
}

/// Whether dyld would have tried this for `@rpath/TAIL` with no rpath. macOS 13.0 to 13.2 glue the cryptex to the name.
fn is_fallback(path: &Name, tail: &[u8]) -> bool {
    let leaf = Name::new(tail).leaf();
    let is_in = |folder: &&str| {
        [tail, &leaf]
            .iter()
            .any(|tail| Name::from(*folder).join(tail) == *path)
    };
    path.contains_str("OS@rpath/") || FALLBACKS.iter().any(is_in)
}
