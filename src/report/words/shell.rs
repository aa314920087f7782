//! Builds shell commands for the user to paste. Every path and name in them is quoted.

use crate::model::{ArchiveKind, FixCommand, ManualStep, Name, Shortcut, ToolRun};

/// The shell that the commands will be pasted into.
#[derive(Clone, Default)]
pub struct Shell {
    /// The working directory. Paths inside it are written as relative paths.
    pub dir: Option<Name>,
    /// Paths under these directories are written through Bazel's symlinks to them.
    pub shortcuts: Vec<Shortcut>,
}

impl Shell {
    /// Quotes a path on this machine as one shell word.
    pub fn word(&self, path: &Name) -> String {
        if let Some(short) = Shortcut::apply(&self.shortcuts, path) {
            return argument(&short);
        }
        // A relative path that starts with a dash would be mistaken for an option.
        if let Some(dir) = &self.dir
            && let Some(relative) = path.inside(dir)
            && !relative.starts_with(b"-")
        {
            return relative.quoted();
        }
        path.quoted()
    }

    pub fn fix(&self, command: &FixCommand) -> String {
        let short = Shortcut::apply(&self.shortcuts, &command.file);
        let mut line = format!(
            "dyldoc fix {}",
            argument(short.as_ref().unwrap_or(&command.file))
        );
        for (option, value) in &command.options {
            line += &match value {
                Some(value) if value.starts_with(b"-") => format!(" --{option}={}", value.quoted()),
                Some(value) => format!(" --{option} {}", value.quoted()),
                None => format!(" --{option}"),
            };
        }
        line
    }

    /// Joins the commands of a step into one line, so that it cannot be pasted in part.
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
                let mut commands = Vec::new();
                if *is_read_only {
                    commands.push(format!("chmod u+w {file}"));
                }
                commands.extend(runs.iter().map(|run| format!("{} {file}", tool_run(run))));
                if *needs_signing {
                    commands.push(sign("-", &file));
                }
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

/// Quotes a path as one shell word that cannot be mistaken for an option.
pub fn argument(path: &Name) -> String {
    if path.starts_with(b"-") {
        Name::concat(&[b"./", path]).quoted()
    } else {
        path.quoted()
    }
}

/// A codesign command; the identity `-` means ad hoc.
/// `--preserve-metadata` keeps the entitlements and the hardened runtime flag.
pub fn sign(identity: &str, file: &str) -> String {
    format!(
        "codesign --force --sign {identity} --preserve-metadata=identifier,entitlements,flags \
         {file}"
    )
}

pub fn unquarantine(file: &str) -> String {
    format!("xattr -d com.apple.quarantine {file}")
}

/// A command that exports an environment variable, or unsets it if `value` is `None`.
pub fn set(variable: &str, value: Option<&Name>) -> String {
    match value {
        Some(value) => format!("export {variable}={}", value.quoted()),
        None => format!("unset {variable}"),
    }
}

/// A command that extracts an archive into the directory `unpacked`, or decompresses a single file
/// next to itself. For a container image, it is the command that checks the image directly.
pub fn unpack(kind: ArchiveKind, file: &str) -> String {
    match kind {
        ArchiveKind::Zip => format!("unzip {file} -d unpacked"),
        ArchiveKind::Gzip if !is_named_as_tar(file) => format!("gzip -dk {file}"),
        ArchiveKind::Xz if !is_named_as_tar(file) => format!("xz -dk {file}"),
        ArchiveKind::Bzip2 if !is_named_as_tar(file) => format!("bzip2 -dk {file}"),
        ArchiveKind::Zstd if !is_named_as_tar(file) => format!("zstd -dk {file}"),
        ArchiveKind::Tar
        | ArchiveKind::UnsupportedTar
        | ArchiveKind::Gzip
        | ArchiveKind::Xz
        | ArchiveKind::Bzip2
        | ArchiveKind::Zstd => format!("mkdir unpacked && tar -xf {file} -C unpacked"),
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
