//! `dyldoc fix`, and the offer of it that `why` makes.

use std::path::{Path, PathBuf};

use super::config::ConfigArgs;
use super::options::{self, Format, TargetArgs};
use super::writing::{Outcome, WriteArgs};
use super::{Error, Status, output};
use crate::diagnose::audit::{self, Inventory};
use crate::diagnose::{Doctor, damaged};
use crate::model::{self, Code, Finding, Fix, Name, Process, Report, Severity, Verdict};
use crate::repair::{self, Consent, Draft, Mark, Repairs};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// Binaries, folders and bundles
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    config: ConfigArgs,
    /// Check the hash of every signed page, not only of the headers
    #[arg(long)]
    deep: bool,
    /// Repair folders for a clean machine: use only their own libraries, give those @rpath install names, and drop
    /// rpaths that lead elsewhere
    #[arg(long, conflicts_with = "output")]
    portable: bool,
    #[command(flatten)]
    consent: ConsentArgs,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Consent")]
struct ConsentArgs {
    /// Sign unsigned or changed arm64 code as it is now, which also approves any damage to it
    #[arg(long)]
    resign: bool,
    /// Edit files that are signed with a certificate, leaving them signed ad hoc
    #[arg(long)]
    replace_certificate: bool,
    /// Edit files that belong to Homebrew, MacPorts or Nix
    #[arg(long)]
    edit_managed: bool,
    /// Where an edit does not fit, drop rpaths that point into a build machine
    #[arg(long)]
    drop_build_rpaths: bool,
    /// Where an edit does not fit, drop LC_SOURCE_VERSION and an empty LC_DATA_IN_CODE
    #[arg(long)]
    drop_optional_commands: bool,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let mut session = args.target.session(args.write.format == Format::Human)?;
    (session.scope.deep, session.scope.exclude) = (args.deep || args.consent.resign, args.config.load()?.exclude);
    let inventory = survey(&mut session, &args.paths)?;
    let copy = args
        .write
        .output
        .as_ref()
        .map(|output| copy_paths(&mut session, &args.paths, &inventory, output))
        .transpose()?;
    let ConsentArgs { resign, replace_certificate, edit_managed, drop_build_rpaths, drop_optional_commands } =
        args.consent;
    let only_within = copy.as_ref().map(|(from, _)| from.clone());
    let consent = Consent {
        resign,
        replace_certificate,
        edit_managed,
        drop_build_rpaths,
        drop_optional_commands,
        only_within,
        without_links: args.portable,
    };
    let style = options::style(&session, args.write.verbose);
    let Session { machine, process, scope } = &mut session;
    if args.portable {
        if let Some(file) = inventory.named.iter().min() {
            return Err(Error(format!("--portable repairs folders, and {file} is a file")));
        }
        let confined_to = Some(std::sync::Arc::new(inventory.trees.iter().cloned().collect()));
        *process = Process { env: Vec::new(), cwd: "/".into(), confined_to, ..process.clone() };
    }
    let mut loads = audit::loads(machine, process, &inventory);
    let mut draft = Draft::new(machine);
    if args.portable
        && let Err(why) = repair::cut_ties(&mut draft, scope, &consent, &inventory)
    {
        output::error(format!("nothing was changed: {why}"));
        return Ok(Status::Failure);
    }
    let Repairs { mut cured, mut report } = repair::plan(&mut draft, scope, &consent, &loads);
    if let Some((from, to)) = copy.filter(|_| report.verdict != Verdict::Fails || !draft.is_empty()) {
        let moved = repair::relocate(&mut draft, scope, &mut loads, &from, &to, false)
            .and_then(|()| draft.check_certificates(&consent));
        match moved {
            Ok(()) => report.images = repair::images_of(draft.machine, scope, &loads),
            Err(why) => {
                draft.roll_back(Mark::default());
                let refusal = Finding::new(Severity::Error, Code::NotPortable, format!("no copy is written: {why}"));
                report.findings.insert(0, refusal.about(&from, None));
                cured.clear();
            }
        }
    }
    report.findings.splice(0..0, inventory.unreadable.iter().map(|(path, why)| damaged(path, why)));
    report.verdict = Verdict::of(&report.findings);
    let mut outcome = Outcome::of("fix", &draft, cured, report);
    for change in outcome.changes.iter_mut().filter(|change| change.copy_of.is_none() && change.link_to.is_none()) {
        if !scope.holds(&change.path) && !inventory.named.contains(&change.path) {
            change.notes.push(format!("{} was not named, but the fault lies in it", style.path(&change.path)));
        }
    }
    args.write.finish(&draft, outcome, &args.paths, &style)
}

fn survey(session: &mut Session, paths: &[PathBuf]) -> Result<Inventory, Error> {
    let progress = output::progress();
    let (inventory, errors) = session.survey(paths, false, &|count| progress.inc(count as u64));
    if let Some(error) = errors.into_iter().next() {
        let is_archive = error.0.ends_with("a zip archive");
        let advice = "`dyldoc bundle` repairs wheels for macOS; unpack any other first";
        return Err(if is_archive { Error(format!("{error}; {advice}")) } else { error });
    }
    for local in paths.iter().filter(|local| local.is_file()) {
        session.loadable(local)?;
    }
    match inventory.binaries.is_empty() && inventory.unreadable.is_empty() {
        true => Err(Error::about(&paths[0], "holds no binary; symbolic links in a folder are not followed")),
        false => Ok(inventory),
    }
}

/// The real paths of what is copied and of the copy.
fn copy_paths(
    session: &mut Session,
    paths: &[PathBuf],
    inventory: &Inventory,
    output: &Path,
) -> Result<(Name, Name), Error> {
    match inventory.trees.iter().chain(&inventory.named).next() {
        Some(from) if paths.len() == 1 => Ok((from.clone(), super::writing::destination(session, from, output)?)),
        _ => Err(Error("-o writes a copy of one file or folder, and several are named".into())),
    }
}

/// Puts `dyldoc fix` first among the cures of each finding that a proved plan cures, and says of the others what
/// stands in the way.
pub fn offer(session: &mut Session, file: &Path, target: &TargetArgs, report: &mut Report) {
    if report.findings.iter().all(|finding| finding.remedies.is_empty()) {
        return;
    }
    let Ok(subject) = session.subject(file) else { return };
    let inventory = Inventory {
        named: [subject.file.path.clone()].into_iter().collect(),
        binaries: vec![subject],
        ..Inventory::default()
    };
    let loads = audit::loads(&session.machine, &session.process, &inventory);
    let mut draft = Draft::new(&mut session.machine);
    let repairs = repair::plan(&mut draft, &session.scope, &Consent::default(), &loads);
    let steps = draft.steps();
    draft.roll_back(Mark::default());
    // patchelf sets a file's whole run path at once, so its commands do not add up.
    let doctor = Doctor { machine: &session.machine, process: &session.process, scope: &session.scope };
    let by_hand = loads.iter().all(|load| load.format == model::Format::MachO).then(|| doctor.by_hand(&steps));
    let file =
        Name::from_os(if Name::from_os(file).starts_with(b"-") { Path::new(".").join(file) } else { file.into() });
    let words = ["dyldoc fix".into(), file.quoted()]
        .into_iter()
        .chain(target.words())
        .chain(session.scope.deep.then(|| "--deep".into()));
    let command = words.collect::<Vec<String>>().join(" ");
    let cured: foldhash::HashSet<_> = repairs.cured.iter().map(|finding| finding.key()).collect();
    let left: foldhash::HashMap<_, _> =
        repairs.report.findings.iter().map(|finding| (finding.key(), finding)).collect();
    for finding in report.findings.iter_mut().filter(|finding| !finding.remedies.is_empty()) {
        if cured.contains(&finding.key()) {
            // Each finding's own guess may clash with another's, or not fit. The plan is known to work.
            for (fix, commands) in finding.fixes.iter_mut().filter(|fix| fix.is_by_hand()).zip(&by_hand) {
                fix.commands.clone_from(commands);
            }
            finding.fixes.insert(0, Fix::command("apply a repair that simulation has proved", vec![command.clone()]));
        } else if let Some(why) =
            left.get(&finding.key()).and_then(|left| left.notes.first()?.strip_prefix("not repaired: "))
        {
            finding.fixes.retain(|fix| !(fix.is_by_hand() && why.contains("has no room")));
            finding.notes.insert(0, format!("`dyldoc fix` would stop: {why}"));
        }
    }
}
