//! Code signatures and quarantine (R37).

use bstr::ByteSlice;

use super::{Doctor, plural};
use crate::format::macho::stale_pages;
use crate::model::macho::SignatureFault;
use crate::model::*;

/// In the quarantine attribute's flags: the user has agreed to open the file.
const USER_APPROVED: u32 = 0x40;

fn resigning(doctor: &Doctor, finding: &mut Finding, file: &Name) {
    let summary =
        "sign it as it is now, if you trust its content (`dyldoc fix --resign` does the same)";
    finding.fixes = vec![doctor.command_on(file, summary, super::signing_command)];
    finding.remedies = vec![Remedy::edit(file, Edit::Resign)];
}

/// Recasts the finding for a load that failed on unsigned arm64 code at `path`.
pub fn refused(doctor: &Doctor, graph: &Graph, path: &Name, finding: Finding) -> Finding {
    let Some(file) = doctor.file(graph, path) else {
        return finding;
    };
    let binary = doctor.machine.binary(&file).ok();
    let mut faults = binary
        .iter()
        .flat_map(|binary| &binary.images)
        .filter_map(|image| image.macho()?.signature.as_ref()?.fault.clone());
    let message = match faults.next() {
        Some(SignatureFault::Damaged(why)) => {
            format!("{} is arm64 code, and {why}", file.path.leaf())
        }
        _ => format!("{} is arm64 code without a signature", file.path.leaf()),
    };
    let mut finding = Finding {
        code: Code::InvalidSignature,
        message,
        ..finding
    }
    .about(&file.path, None);
    resigning(doctor, &mut finding, &file.path);
    finding
}

impl Doctor<'_> {
    pub(super) fn stale_signature(&self, file: &FileRef, image: &Image) -> Option<Finding> {
        let signature = image.macho()?.signature.as_ref()?;
        let leaf = file.path.leaf();
        let stale_code = || {
            stale_pages(&*self.machine.target.open(file).ok()?, image)
                .ok()
                .filter(|pages| !pages.is_empty())
        };
        let stale_code = self.scope.deep.then(stale_code).flatten();
        // Intel code may run with a bad signature, unless it is hardened.
        let is_fatal = image.arch.is_arm64();
        let message = match (&stale_code, &signature.fault) {
            (Some(pages), _) => format!(
                "{leaf} was changed after it was signed, in {} from offset {:#x}",
                plural(pages.len(), "page"),
                pages[0]
            ),
            (None, Some(SignatureFault::StaleHeader)) => {
                format!("the load commands of {leaf} were changed after it was signed")
            }
            (None, Some(SignatureFault::Damaged(why))) if !is_fatal => {
                format!("{leaf} is signed, but {why}")
            }
            _ => return None,
        };
        let severity = if is_fatal {
            Severity::Error
        } else {
            Severity::Warning
        };
        let mut finding =
            Finding::new(severity, Code::InvalidSignature, message).about(&file.path, None);
        resigning(self, &mut finding, &file.path);
        if stale_code.is_none() && signature.fault == Some(SignatureFault::StaleHeader) {
            finding.fixes[0].summary = "sign it again".into();
            finding
                .fixes
                .push(Fix::source("sign after the last edit, not before"));
            finding
                .remedies
                .insert(0, Remedy::edit(&file.path, Edit::RehashHeader));
        }
        if is_fatal {
            finding.loader_message = Some("Killed: 9".into());
            finding
                .notes
                .push("the kernel kills the process, and dyld prints nothing".into());
        }
        Some(finding)
    }

    /// Gatekeeper's decision is closed source and asks Apple's servers, so this is never more than a warning.
    pub(super) fn quarantine(&self, file: &FileRef, image: &Image) -> Option<Finding> {
        let is_certified = image
            .macho()?
            .signature
            .as_ref()
            .is_some_and(|signature| signature.certified);
        let attribute = self
            .machine
            .target
            .attribute(&file.path, "com.apple.quarantine")?;
        let flags = attribute
            .split_str(";")
            .next()
            .and_then(|hex| u32::from_str_radix(hex.to_str().ok()?, 16).ok());
        if flags.is_some_and(|flags| flags & USER_APPROVED != 0) {
            return None;
        }
        let (severity, why) = match is_certified {
            true => (
                Severity::Note,
                "It was downloaded, so Gatekeeper blocks it unless it is notarised.",
            ),
            false => (
                Severity::Warning,
                "It was downloaded and has no developer's signature, so Gatekeeper will block it.",
            ),
        };
        let mut finding = Finding::new(
            severity,
            Code::Quarantined,
            format!("{} is in quarantine", file.path.leaf()),
        )
        .about(&file.path, None);
        finding.causes.push(Cause::new(Code::Quarantined, why));
        let command = |word: &str| format!("xattr -d com.apple.quarantine {word}");
        finding.fixes = vec![
            self.command_on(
                &file.path,
                "release it, if you trust where it came from",
                command,
            ),
            Fix::source("sign and notarise it"),
        ];
        Some(finding)
    }
}
