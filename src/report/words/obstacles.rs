//! What stands in the way of a repair, as a clause.

use std::fmt::{self, Display, Formatter};

use super::remote::Parties;
use super::{causes, issues, list};
use crate::model::{EditError, Obstacle, Swap};

impl Display for Obstacle {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use Obstacle::*;
        match self {
            Tie(files) => write!(f, "{} fit equally well", list(files)),
            NoRemedy(Some(cause)) => f.write_str(&causes::sentence(cause, &Parties::default())),
            NoRemedy(None) => write!(f, "no edit cures it"),
            SearchTooLong => write!(f, "the search for a plan passed its limit"),
            OutsideRoot(library) => {
                write!(
                    f,
                    "{library} is outside --root, so the target has no such file; copy it in, or use `dyldoc bundle`"
                )
            }

            NeedsResign => write!(
                f,
                "signing it as it is would also approve any damage to it; --resign allows that"
            ),
            NeedsStackConsent => write!(
                f,
                "code that really runs on the stack would crash without the flag; --clear-execstack allows that"
            ),
            NeedsChecksumConsent(path, checksum) => write!(
                f,
                "{} checks itself against {} in FIPS mode, and would fail that after an edit; --replace-certificate allows the edit",
                path.leaf(),
                checksum.leaf()
            ),
            NeedsCertificateConsent(path) => {
                write!(
                    f,
                    "{} is signed with a certificate, which an edit voids; --replace-certificate allows that",
                    path.leaf()
                )
            }
            OwnedBy(path, manager) => write!(
                f,
                "{path} belongs to {manager}; --edit-managed allows changing it"
            ),
            BelongsToSystem(path) => {
                write!(f, "{path} belongs to the system; -o writes a repaired copy")
            }
            NeedsLink(path) => write!(
                f,
                "that needs a link at {path}, and not every way of packing keeps links"
            ),
            OutsideCopy(path) => write!(
                f,
                "that needs a change to {path}, which is no part of the copy"
            ),

            Edit {
                file,
                error: error @ EditError::NoRoom { .. },
                more_room_possible: true,
            } => {
                write!(
                    f,
                    "{file} {error}, or try --drop-build-rpaths and --drop-optional-commands"
                )
            }
            Edit { file, error, .. } => write!(f, "{file} {error}"),
            EditInNewPlace(file, error) => write!(f, "in its new place, {} {error}", file.leaf()),

            DoesNotCure => write!(f, "the change was simulated, and does not cure it"),
            OtherSliceFails { failing, cured } => {
                write!(
                    f,
                    "it would still fail on {failing}; pass --arch {cured} to repair just that architecture"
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
                    issues::of_summary(fault)
                )
            }
            LeadsTo {
                library: None,
                fault,
                because,
            } => write!(
                f,
                "after the change, {}: {because}",
                issues::of_summary(fault)
            ),
            Diverts(Swap {
                client,
                dependency,
                old,
                new,
            }) => {
                write!(
                    f,
                    "{} would get {dependency} from {new} instead of {old}",
                    client.leaf()
                )
            }
            Breaks(fault) => f.write_str(&issues::of_summary(fault)),
            Together(harm) => write!(
                f,
                "with all the repairs made, {harm}; repair the files one by one"
            ),

            LibraryLost { client, dependency } => {
                write!(f, "{client} loads {dependency} now, and no longer would")
            }
            SymbolLost { client, symbol } => write!(
                f,
                "{client} loads now, and would then lack the symbol {symbol}"
            ),
            NoLongerLoads(file) => write!(f, "{file} loads now, and no longer would"),

            Seal(obstacle) => obstacle.fmt(f),

            ReplacesLoadedFile(path) => write!(f, "it would replace {path}, which the load uses"),
            Unreadable(path, why) => write!(f, "{path} {why}"),
            LibraryDirOutside(dir) => write!(
                f,
                "its directory for libraries is a link to {dir}, outside it"
            ),
            LibraryDirTaken(dir) => {
                write!(f, "{dir}, where libraries go, is not a directory")
            }
            FindsItsFiles { program, home } => write!(
                f,
                "{} asks where it lies, and a copy of it would not find its files in {home}",
                program.leaf()
            ),
            Privileged(program, why) => write!(
                f,
                "{} {why}, so the loader takes no path that is relative to it",
                program.leaf()
            ),
            NestedPackage(inner) => write!(
                f,
                "{inner} must hold its own libraries; bundle it by itself first"
            ),
            RecordNotRenewed(why) => write!(f, "RECORD cannot be renewed: {why}"),
            SingleFile => write!(
                f,
                "it is a single file; name the app, wheel or directory that holds it"
            ),
            NotADir(path) => write!(f, "{path} is in the way of a directory"),
            PlaceTaken(path) => write!(
                f,
                "{path} is another file already; pass a different DEST to --add"
            ),
            AddsSystemLibrary(path) => write!(
                f,
                "--add: {path} has to come from the system, since a process has only one library of that name"
            ),
            AddsOtherPlatform(path) => write!(
                f,
                "--add: {path} is for another architecture or operating system than its binaries"
            ),
            StripFailed { program, file, why } => write!(
                f,
                "`{program}` could not strip {file} ({why}); set STRIP to a strip that reads it, or leave --strip out"
            ),
            SeveralMetadataDirs => write!(
                f,
                "it has several .dist-info directories, and installers take only one"
            ),
            ForAndroid => write!(
                f,
                "it is for Android, whose loader is not simulated; use auditwheel"
            ),
            LinkToOtherWheel(name) => write!(
                f,
                "it is a link to a wheel of another name, {name}; copy it, or name that one"
            ),
            NoWheel => write!(
                f,
                "-w takes a packed wheel that has a .dist-info/WHEEL and its usual name; -o takes anything else"
            ),
            OtherOperatingSystem => write!(
                f,
                "its files are for another operating system than --plat names"
            ),
            UnknownTag(tag) => write!(
                f,
                "its tag {tag} does not name the platform of its binaries"
            ),
            ConflictsWithTag(option) => write!(
                f,
                "{option} names a platform that its tag does not; build the wheel for that platform"
            ),
            NoTagForArchs(archs) => write!(
                f,
                "no platform tag names {}; -o keeps the wheel's name",
                list(archs)
            ),
            ScratchUnwritable(why) => write!(f, "that cannot be written: {why}"),
            ScratchNotOwned => write!(f, "that is not this user's own directory"),
            Io(why) | Invalid(why) => f.write_str(why),
        }
    }
}
