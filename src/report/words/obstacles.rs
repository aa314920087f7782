//! Why a fix cannot be applied. Each message is a clause that follows text such as "not fixed: ".

use std::fmt::{self, Display, Formatter};

use super::names::FileNames;
use super::{causes, issues, list};
use crate::model::{EditError, Obstacle, Swap};

impl Display for Obstacle {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use Obstacle::*;
        match self {
            Tie(files) => write!(
                f,
                "{} match equally well, so dyldoc cannot choose which library \
                to use",
                list(files)
            ),
            NoRemedy(Some(cause)) => f.write_str(&causes::sentence(cause, &FileNames::default())),
            NoRemedy(None) => write!(f, "no edit to the binaries can fix this error"),
            SearchTooLong => write!(
                f,
                "dyldoc gave up on a fix after reaching its limit on \
                attempts or depth"
            ),
            OutsideRoot(library) => {
                write!(
                    f,
                    "{library} is outside --root, so the system being checked does not have it; \
                     copy the library into the --root directory, or use `dyldoc bundle`"
                )
            }

            NeedsResign => write!(
                f,
                "re-signing the file would also make any damage to its code look valid; pass \
                 --resign to allow that"
            ),
            NeedsStackConsent => write!(
                f,
                "clearing the executable stack flag crashes any code that does run on the stack; \
                 pass --clear-execstack to allow that"
            ),
            NeedsChecksumConsent(path, checksum) => write!(
                f,
                "{} verifies itself against {} in FIPS mode, and would fail that check after an \
                 edit; pass --replace-certificate to allow the edit",
                path.leaf(),
                checksum.leaf()
            ),
            NeedsCertificateConsent(path) => {
                write!(
                    f,
                    "{} is signed with a certificate, and an edit would invalidate the signature; \
                     pass --replace-certificate to allow that",
                    path.leaf()
                )
            }
            OwnedBy(path, manager) => write!(
                f,
                "{path} is managed by {manager}; pass --edit-managed to change it anyway"
            ),
            BelongsToSystem(path) => {
                write!(f, "{path} is a system file; pass -o to write a fixed copy")
            }
            NeedsLink(path) => write!(
                f,
                "the fix needs a symlink at {path}, but not every package format preserves symlinks"
            ),
            OutsideCopy(path) => write!(
                f,
                "the fix needs to change {path}, which is outside the copy that -o writes"
            ),

            Edit {
                file,
                error: error @ EditError::HeaderPaddingTooSmall { .. },
                more_padding_possible: true,
            } => {
                write!(
                    f,
                    "{file} {error}, or try --drop-build-rpaths and --drop-optional-commands"
                )
            }
            Edit { file, error, .. } => write!(f, "{file} {error}"),
            EditAfterMove(file, error) => write!(f, "at its new path, {} {error}", file.leaf()),

            DoesNotFix => write!(f, "the change was simulated, and does not fix the error"),
            OtherSliceFails { failing, fixed } => {
                write!(
                    f,
                    "the file would still fail on {failing}; pass --arch {fixed} to fix only that \
                     architecture"
                )
            }
            LeadsTo {
                library: Some(library),
                fault,
                because,
            } => {
                write!(
                    f,
                    "{library} was found, but then {}: {because}",
                    issues::summary_headline(fault)
                )
            }
            LeadsTo {
                library: None,
                fault,
                because,
            } => write!(
                f,
                "after the change, {}: {because}",
                issues::summary_headline(fault)
            ),
            ChangesLibrary(Swap {
                client,
                dependency,
                old,
                new,
            }) => {
                write!(
                    f,
                    "{} would load {dependency} from {new} instead of {old}",
                    client.leaf()
                )
            }
            Breaks(fault) => f.write_str(&issues::summary_headline(fault)),
            Together(regression) => write!(
                f,
                "with all fixes applied together, {regression}; fix the files one at a time"
            ),

            LibraryLost { client, dependency } => {
                write!(
                    f,
                    "the change would stop {client} from loading {dependency}"
                )
            }
            SymbolLost { client, symbol } => write!(
                f,
                "the change would leave {client} without the symbol {symbol}"
            ),
            NoLongerLoads(file) => write!(f, "the change would stop {file} from loading"),

            Seal(obstacle) => obstacle.fmt(f),

            ReplacesLoadedFile(path) => write!(
                f,
                "the output would overwrite {path}, which is one of the loaded files of the \
                 input; pass a different path to -o"
            ),
            Unreadable(path, why) => write!(f, "{path} {why}"),
            LibraryDirOutside(dir) => write!(
                f,
                "the directory for bundled libraries is a symlink to {dir}, outside the package \
                 being bundled"
            ),
            LibraryDirTaken(dir) => {
                write!(
                    f,
                    "the library destination {dir} is not a directory, so libraries cannot \
                    be copied into it"
                )
            }
            LocatesFilesByOwnPath { program, home } => write!(
                f,
                "{} looks up its own path at run time, so a copy would not find its files in \
                 {home}",
                program.leaf()
            ),
            Privileged(program, why) => write!(
                f,
                "{} {why}, so the loader ignores paths relative to the program",
                program.leaf()
            ),
            NestedPackage(inner) => write!(
                f,
                "the nested package {inner} must contain its own libraries; run `dyldoc bundle` \
                 on that path first"
            ),
            RecordNotRenewed(why) => write!(f, "the wheel's RECORD cannot be updated: {why}"),
            SingleFile => write!(
                f,
                "it is a single file; pass the app, wheel or directory that contains it"
            ),
            NotADir(path) => write!(f, "{path} exists, but is not a directory"),
            PathTaken(path) => write!(
                f,
                "{path} already exists as a different file; choose another destination with --add \
                 SRC:DEST"
            ),
            AddsSystemLibrary(path) => write!(
                f,
                "--add: {path} must come from the system, because a process can load only one \
                 library of that name"
            ),
            AddsOtherPlatform(path) => write!(
                f,
                "--add: {path} is built for a different architecture or operating system than the \
                 package being bundled"
            ),
            StripFailed { program, file, why } => write!(
                f,
                "`{program}` could not strip {file} ({why}); set the STRIP environment variable to \
                 a tool that supports the file, or omit --strip"
            ),
            SeveralMetadataDirs => write!(
                f,
                "the wheel has several .dist-info directories, but installers accept only one"
            ),
            ForAndroid => write!(
                f,
                "the wheel is for Android, whose loader is not simulated; use auditwheel instead"
            ),
            LinkToOtherWheel(name) => write!(
                f,
                "the path is a symlink to a wheel with a different name, {name}; replace the \
                 symlink with a copy, or pass that wheel instead"
            ),
            NoWheel => write!(
                f,
                "-w requires a .whl file with a standard name and a .dist-info/WHEEL file inside; \
                 use -o for anything else"
            ),
            OtherOperatingSystem => write!(
                f,
                "its binaries are built for a different operating system than --plat specifies"
            ),
            UnknownTag(tag) => write!(f, "its platform tag {tag} does not match its binaries"),
            ConflictsWithTag(option) => write!(
                f,
                "{option} specifies a platform that is not in the wheel's tag; build the wheel for \
                 that platform"
            ),
            NoTagForArchs(archs) => write!(
                f,
                "no platform tag covers {}; use -o instead of -w to write the wheel without \
                 changing its tag",
                list(archs)
            ),
            ScratchUnwritable(why) => write!(f, "that directory is not writable: {why}"),
            ScratchNotOwned => write!(
                f,
                "that directory is not owned by the current user, or others can write to it"
            ),
            Io(why) | Invalid(why) => f.write_str(why),
        }
    }
}
