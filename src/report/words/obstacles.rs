//! Why a fix cannot be applied. Each message is a clause that follows text such as "not fixed: ".

use std::fmt::{self, Display, Formatter};

use super::names::FileNames;
use super::{causes, issues, list};
use crate::model::{EditError, Obstacle, Swap};

impl Display for Obstacle {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use Obstacle::*;
        f.write_str(&match self {
            Tie(files) => format!(
                "{} match the missing library equally well, so dyldoc cannot choose one",
                list(files)
            ),
            NoRemedy(Some(cause)) => causes::sentence(cause, &FileNames::unknown()),
            NoRemedy(None) => "no edit to the binaries can fix this error".into(),
            SearchTooLong => "dyldoc gave up looking for a fix, because it reached its limit on \
                the number of changes to try"
                .into(),
            OutsideRoot(library) => format!(
                "{library} is outside --root, so the system being checked does not have it; copy \
                 the library into the --root directory, or use `dyldoc bundle`"
            ),

            NeedsResign => {
                "re-signing the file would also make any damage to its code look valid; pass \
                 --resign to allow that"
                    .into()
            }
            NeedsStackConsent => "clearing the executable stack flag crashes any code that does \
                run on the stack; pass --clear-execstack to allow that"
                .into(),
            NeedsChecksumConsent(path, checksum) => format!(
                "{} verifies itself against {} in FIPS mode, and would fail that check after an \
                 edit; pass --replace-certificate to allow the edit",
                path.leaf(),
                checksum.leaf()
            ),
            NeedsCertificateConsent(path) => format!(
                "{} is signed with a certificate, and an edit would invalidate the signature; pass \
                 --replace-certificate to allow that",
                path.leaf()
            ),
            OwnedBy(path, manager) => {
                format!("{path} is managed by {manager}; pass --edit-managed to change it anyway")
            }
            BazelSource(path) => format!(
                "{path} is not one of Bazel's outputs, which only link to it; pass --edit-managed \
                 to change it anyway"
            ),
            BelongsToSystem(path) => {
                format!("{path} is a system file; pass -o to write a fixed copy")
            }
            NeedsLink(path) => format!(
                "the fix needs a symlink at {path}, but `dyldoc bundle` and --portable do not use \
                 symlinks as fixes, because packaging may not preserve them"
            ),
            OutsideCopy(path) => {
                format!("the fix needs to change {path}, which is outside the copy that -o writes")
            }

            Edit {
                file,
                error: error @ EditError::HeaderPaddingTooSmall { .. },
                more_padding_possible: true,
            } => format!(
                "{file} {error}, or try to free some padding with --drop-build-rpaths and \
                 --drop-optional-commands"
            ),
            Edit { file, error, .. } => format!("{file} {error}"),
            EditAfterMove(file, error) => format!(
                "{} must be edited to work at its new path, but it {error}",
                file.leaf()
            ),

            DoesNotFix => "dyldoc simulated a possible fix, but the error remained".into(),
            OtherSliceFails { failing, fixed } => format!(
                "the file would still fail on {failing}; pass --arch {fixed} to fix only that \
                 architecture"
            ),
            LeadsTo {
                library,
                fault,
                because,
            } => {
                let change = match library {
                    Some(library) => format!("{library} was found, but using it"),
                    None => "the fix".into(),
                };
                let error = issues::summary_headline(fault);
                format!("{change} leads to another error ({error}): {because}")
            }
            ChangesLibrary(Swap {
                client,
                dependency,
                old,
                new,
            }) => format!(
                "the change would make {} load {dependency} from {new} instead of {old}",
                client.leaf()
            ),
            Breaks(fault) => format!(
                "the change would cause a new error: {}",
                issues::summary_headline(fault)
            ),
            Together(regression) => format!(
                "with all fixes applied together, {regression}; fix the files one at a time"
            ),

            LibraryLost { client, dependency } => {
                format!("the change would stop {client} from loading {dependency}")
            }
            SymbolLost { client, symbol } => {
                format!("the change would leave {client} without the symbol {symbol}")
            }
            NoLongerLoads(file) => format!("the change would stop {file} from loading"),

            Seal(obstacle) => obstacle.to_string(),

            ReplacesLoadedFile(path) => format!(
                "the output would overwrite {path}, which the input needs in order to load; pass a \
                 different path to -o"
            ),
            Unreadable(path, why) => format!("{path} {why}"),
            LibraryDirOutside(dir) => format!(
                "the directory for bundled libraries is a symlink to {dir}, outside the package \
                 being bundled"
            ),
            LibraryDirTaken(dir) => {
                format!("{dir} is not a directory, so the libraries cannot be copied into it")
            }
            LocatesFilesByOwnPath { program, home } => format!(
                "{} appears to look up its own path at run time, so most likely a copy would not \
                 find its files in {home}",
                program.leaf()
            ),
            Privileged(program, why) => format!(
                "{} {why}, so the loader ignores paths relative to the program",
                program.leaf()
            ),
            NestedPackage(inner) => format!(
                "the nested package {inner} must contain its own libraries; run `dyldoc bundle` on \
                 that path first"
            ),
            RecordNotRenewed(why) => format!("the wheel's RECORD cannot be updated: {why}"),
            SingleFile => {
                "it is a single file; pass the app, wheel or directory that contains it".into()
            }
            NotADir(path) => format!("{path} exists, but is not a directory"),
            PathTaken(path) => format!(
                "{path} already exists as a different file; choose another destination with --add \
                 SRC:DEST"
            ),
            AddsSystemLibrary(path) => format!(
                "--add: {path} cannot be shipped: it must come from the system, because the \
                 process may already have loaded the system's library of that name"
            ),
            AddsOtherPlatform(path) => format!(
                "--add: {path} is built for a different architecture or operating system than the \
                 package being bundled"
            ),
            StripFailed { program, file, why } => format!(
                "`{program}` could not strip {file} ({why}); set the STRIP environment variable to \
                 a tool that supports the file, or omit --strip"
            ),
            SeveralMetadataDirs => {
                "the wheel has several .dist-info directories, but installers accept only one"
                    .into()
            }
            ForAndroid => {
                "the wheel is for Android, whose loader is not simulated; use auditwheel instead"
                    .into()
            }
            LinkToOtherWheel(name) => format!(
                "the path is a symlink to a wheel with a different name, {name}; replace the \
                 symlink with a copy, or pass that wheel instead"
            ),
            NoWheel => "-w requires a .whl file with a standard name and a .dist-info/WHEEL file \
                inside; use -o for anything else"
                .into(),
            OtherOperatingSystem => {
                "the binaries are built for a different operating system than --plat specifies"
                    .into()
            }
            UnknownTag(tag) => {
                format!("the wheel's platform tag, {tag}, does not match the binaries inside")
            }
            ConflictsWithTag(option) => format!(
                "{option} specifies a platform that is not in the wheel's tag; build the wheel for \
                 that platform"
            ),
            NoTagForArchs(archs) => format!(
                "no platform tag covers {}; use -o instead of -w to write the wheel without \
                 changing its tag",
                list(archs)
            ),
            ScratchUnwritable(why) => format!("that temporary directory is not writable: {why}"),
            ScratchNotOwned => "that temporary directory is not owned by the current user, or \
                others can write to it"
                .into(),
            Io(why) | Invalid(why) => why.clone(),
        })
    }
}
