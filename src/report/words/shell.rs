//! Commands for the user to paste. Every name in them is quoted.

use crate::model::{ArchiveKind, FixCommand, ManualStep, Name, ToolRun};

/// Where the commands will be typed.
#[derive(Clone, Default)]
pub struct Shell {
    /// Paths under this directory are given relative to it.
    pub dir: Option<Name>,
}

impl Shell {
    /// A path of this machine as one word.
    pub fn word(&self, path: &Name) -> String {
        // A relative path must not be taken for an option.
        let relative = self
            .dir
            .as_ref()
            .and_then(|dir| path.inside(dir))
            .filter(|rest| !rest.starts_with(b"-"));
        relative.as_ref().unwrap_or(path).quoted()
    }

    /// One line, so that a step is pasted whole or not at all.
    pub fn manual_step(&self, step: &ManualStep) -> String {
        match step {
            ManualStep::Link { path, target } => {
                format!("ln -sf -- {} {}", target.quoted(), self.word(path))
            }
            ManualStep::Edit {
                file,
                is_read_only,
                runs,
                needs_signing,
            } => {
                let file = self.word(file);
                let mut commands =
                    Vec::from_iter(is_read_only.then(|| format!("chmod u+w {file}")));
                commands.extend(runs.iter().map(|run| format!("{} {file}", tool_run(run))));
                commands.extend(needs_signing.then(|| sign("-", &file)));
                commands.join(" && ")
            }
        }
    }
}

fn tool_run(run: &ToolRun) -> String {
    let mut words = vec![run.tool.to_owned()];
    for (flag, values) in &run.flags {
        words.push((*flag).into());
        words.extend(values.iter().map(Name::quoted));
    }
    words.join(" ")
}

/// A path as one word, which no program will take for an option.
pub fn argument(path: &Name) -> String {
    if path.starts_with(b"-") {
        Name::concat(&[b"./", path]).quoted()
    } else {
        path.quoted()
    }
}

pub fn fix(command: &FixCommand) -> String {
    let mut line = format!("dyldoc fix {}", argument(&command.file));
    for (option, value) in &command.options {
        line += &match value {
            Some(value) if value.starts_with(b"-") => format!(" --{option}={}", value.quoted()),
            Some(value) => format!(" --{option} {}", value.quoted()),
            None => format!(" --{option}"),
        };
    }
    line
}

/// Without the last flag, codesign drops the entitlements and the hardened runtime.
pub fn sign(identity: &str, file: &str) -> String {
    format!(
        "codesign --force --sign {identity} --preserve-metadata=identifier,entitlements,flags {file}"
    )
}

pub fn unquarantine(file: &str) -> String {
    format!("xattr -d com.apple.quarantine {file}")
}

/// With no `value`, the variable is unset.
pub fn set(variable: &str, value: Option<&Name>) -> String {
    match value {
        Some(value) => format!("export {variable}={}", value.quoted()),
        None => format!("unset {variable}"),
    }
}

/// Unpacks a file into the directory `unpacked`, or a single compressed one beside itself. An image needs no
/// unpacking.
pub fn unpack(kind: ArchiveKind, file: &str) -> String {
    match kind {
        ArchiveKind::Zip => format!("unzip {file} -d unpacked"),
        ArchiveKind::Gzip | ArchiveKind::Xz | ArchiveKind::Bzip2 | ArchiveKind::Zstd
            if !is_named_as_tar(file) =>
        {
            let tool = match kind {
                ArchiveKind::Gzip => "gzip",
                ArchiveKind::Xz => "xz",
                ArchiveKind::Bzip2 => "bzip2",
                _ => "zstd",
            };
            format!("{tool} -dk {file}")
        }
        ArchiveKind::Tar
        | ArchiveKind::OtherTar
        | ArchiveKind::Gzip
        | ArchiveKind::Xz
        | ArchiveKind::Bzip2
        | ArchiveKind::Zstd => {
            format!("mkdir unpacked && tar -xf {file} -C unpacked")
        }
        ArchiveKind::ContainerImage => format!("dyldoc check --root {file} /"),
        ArchiveKind::Deb => format!("dpkg-deb -R {file} unpacked"),
        ArchiveKind::Rpm => {
            format!("rpm2cpio {file} | (mkdir unpacked && cd unpacked && cpio -idm)")
        }
        ArchiveKind::Cpio => format!("(mkdir unpacked && cd unpacked && cpio -idm) < {file}"),
        ArchiveKind::Squashfs => format!("unsquashfs -d unpacked {file}"),
        ArchiveKind::InstallerPackage => format!("pkgutil --expand-full {file} unpacked"),
        ArchiveKind::DiskImage if cfg!(target_os = "macos") => {
            format!("hdiutil attach -readonly -mountpoint unpacked {file}")
        }
        ArchiveKind::SevenZip | ArchiveKind::Rar | ArchiveKind::DiskImage => {
            format!("7z x -ounpacked {file}")
        }
    }
}

fn is_named_as_tar(file: &str) -> bool {
    [".tar.", ".tgz", ".txz", ".tbz", ".tzst"]
        .iter()
        .any(|part| file.contains(part))
}
