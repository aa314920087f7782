//! Looks up a load's system libraries in the text stubs (`.tbd` files) of an SDK, which stand in
//! for a missing shared cache, and reports how the SDK was used. `sdk.rs` reads the stubs.

use std::sync::Arc;

use super::sdk::{SdkTarget, StubExports};
use super::state::DyldState;
use crate::model::{Assumption, Issue, Name, NodeId, Origin, UnusedBecause};

impl DyldState<'_> {
    fn sdk_target(&self) -> SdkTarget {
        SdkTarget {
            arch: self.graph.context.arch,
            platform: self.platform,
            macos: self.policy.macos(),
        }
    }

    /// The install name of the SDK's library at `path`. A damaged stub counts as absent.
    pub fn sdk_install_name(&self, path: &Name) -> Option<Name> {
        self.sdk?.install_name(path, self.sdk_target()).ok()?
    }

    /// The exports of a node, if it comes from the SDK.
    pub fn sdk_exports(&self, node: NodeId) -> Option<Arc<StubExports>> {
        let (sdk, node) = (self.sdk?, &self.graph.nodes[node]);
        (node.origin == Origin::Sdk).then(|| sdk.exports(&node.path, self.sdk_target()))
    }

    /// Records in the graph which needed stubs could not be read, and whether the SDK was used.
    pub fn record_sdk_use(&mut self) {
        let Some(sdk) = self.sdk else { return };
        let mut damaged = Vec::new();
        for (id, node) in self.graph.nodes.iter().enumerate() {
            if node.origin == Origin::Assumed {
                damaged.extend(sdk.install_name(&node.path, self.sdk_target()).err());
            } else if self.process.check_symbols
                && let Some(exports) = self.sdk_exports(id)
            {
                damaged.extend_from_slice(&exports.damaged);
            }
        }
        damaged.sort_by_key(|(path, _)| path.clone());
        damaged.dedup();
        for (stub, why) in damaged {
            let issue = Issue::StubUnreadable(why);
            self.graph.unchecked.push((stub, issue));
        }
        let has = |origin| self.graph.nodes.iter().any(|node| node.origin == origin);
        if has(Origin::Sdk) {
            let assumption = Assumption::Sdk(sdk.dir().clone());
            self.graph.assumptions.push(assumption);
        } else if has(Origin::Assumed) {
            let why = UnusedBecause::SdkHasNoStubs(self.graph.context.arch);
            let unused = (sdk.dir().clone(), Issue::OptionUnused("sdk", why));
            self.graph.unchecked.push(unused);
        }
    }
}
