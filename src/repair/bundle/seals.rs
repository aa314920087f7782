//! Decides which seals `dyldoc bundle` renews, and reports those that remain invalid. A *seal* is
//! the part of a macOS bundle's signature that covers its files, and a *sealed directory* is the
//! one that it describes, such as an app's `Contents`.

use super::BundleJob;
use crate::diagnose::audit::{Inventory, seals};
use crate::model::{Finding, Name, Obstacle, Question, Report};
use crate::package::{Package, sealable};
use crate::repair::seal::{self, Seals};
use crate::repair::{Draft, Workload};

/// An app is always sealed. Elsewhere, only the seals that the plan breaks are renewed. Fails if a
/// seal needs a flag that the user has not given.
pub fn renew(draft: &mut Draft, job: &BundleJob, workload: &Workload) -> Result<Seals, Obstacle> {
    let top = job.package.top();
    let mut sealed_dirs = seal::enclosing_sealed_dirs(draft.target(), &draft.paths());
    if let Package::App(_) = job.package {
        sealed_dirs.extend(sealable::sealed_dirs_of(draft.target(), top));
        sealed_dirs.extend(job.inventory.sealed.iter().cloned());
    }
    // A bundle around the original does not change when a copy or an archive is written.
    if job.output.is_some() || job.archive.is_some() {
        sealed_dirs.retain(|sealed_dir| sealed_dir.is_under(top));
    }
    let mut consent = job.consent.clone();
    consent.seal_any_resources = true;
    let seals = seal::seal_all(draft, &sealed_dirs, &consent, workload);
    match seals.failed.iter().find(|(_, why)| why.needs_consent()) {
        Some((_, obstacle)) => Err(obstacle.clone()),
        None => Ok(seals),
    }
}

/// Adds to `report` the seals in the `finished` package that could not be made, or are invalid.
pub fn report_on(
    draft: &Draft,
    job: &BundleJob,
    finished: &Inventory,
    sealed: &Seals,
    report: &mut Report,
) {
    let mut findings = seals::check(draft.machine(), finished, Question::Portable);
    for (bundle, _) in &sealed.failed {
        findings.retain(|finding| finding.image.as_ref() != Some(bundle));
    }
    // A wheel holds no links, so its frameworks cannot be sealed, and nothing checks them.
    if job.package.keeps_links() {
        report.add(sealed.failures(finished, Question::Portable));
    }
    report.add(findings);
}

/// Whether the package is a bundle whose seals were valid before the plan.
pub fn were_valid(draft: &mut Draft, job: &BundleJob) -> bool {
    let is_top_bundle = |sealed_dir: &Name| sealable::bundle_of(sealed_dir) == *job.package.top();
    job.inventory.sealed.iter().any(is_top_bundle)
        && draft.without_plan(|machine| {
            let findings = seals::check(machine, job.inventory, Question::Portable);
            !findings.iter().any(Finding::is_error)
        })
}
