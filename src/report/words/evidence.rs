//! The line of the binary that shows a cause.

use super::terms;
use crate::model::*;

/// A line of the binary to point at: `LC_RPATH  $ORIGIN/lib`, with a part of it underlined.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub label: &'static str,
    pub text: Name,
    /// Byte offsets into `text`.
    pub underline: std::ops::Range<usize>,
    pub remark: String,
}

pub fn evidence(cause: &Cause) -> Option<Evidence> {
    let whole = |Quoted { tag, text }: &Quoted, remark: &str| Evidence {
        label: tag,
        text: text.clone(),
        underline: 0..text.len(),
        remark: remark.into(),
    };
    Some(match cause {
        Cause::OriginInRpath(Some(token)) => {
            let remark = format!("use {} instead", terms(token.runtime).origin);
            Evidence {
                underline: 0..token.len,
                ..whole(&token.rpath, &remark)
            }
        }
        Cause::RelativePath(
            RelativePath::FromWorkingDirectory(Some(path))
            | RelativePath::Refused(path, _)
            | RelativePath::ForeignToken { name: path, .. },
        ) => whole(path, ""),
        Cause::RpathMisses(RpathMisses::Known {
            first, leads_to, ..
        }) => {
            let remark = match leads_to {
                RpathEnd::OtherDir => "the library is not in this directory",
                RpathEnd::ListOfDirs => "treated as one directory; each needs its own rpath",
                RpathEnd::Nowhere => "no such directory",
            };
            whole(first, remark)
        }
        Cause::DuplicateRpath(Some(RepeatedRpath::Simulated { rpath, .. })) => whole(
            &Quoted {
                tag: "LC_RPATH",
                text: rpath.clone(),
            },
            "duplicate",
        ),
        _ => return None,
    })
}
