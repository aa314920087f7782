//! One load's use of an SDK.

use std::sync::Arc;

use super::sdk::{Exports, Setting};
use super::visit::DyldState;
use crate::model::{Assumption, Issue, Name, NodeId, Origin, UnusedBecause};

impl DyldState<'_> {
    fn setting(&self) -> Setting {
        Setting {
            arch: self.graph.context.arch,
            platform: self.platform,
            macos: self.policy.0,
        }
    }

    /// The install name under which the SDK has a path. A damaged stub counts as none.
    pub fn stubbed_name(&self, path: &Name) -> Option<Name> {
        self.sdk?.install_name(path, self.setting()).ok().flatten()
    }

    pub fn stubbed_exports(&self, node: NodeId) -> Option<Arc<Exports>> {
        let node = Some(&self.graph.nodes[node]).filter(|node| node.origin == Origin::Sdk)?;
        Some(self.sdk?.exports(&node.path, self.setting()))
    }

    /// Records the stubs that were wanted and could not be read, and whether the SDK was of any use.
    pub fn account_for_stubs(&mut self) {
        let Some(sdk) = self.sdk else { return };
        let mut damaged = Vec::new();
        for (id, node) in self.graph.nodes.iter().enumerate() {
            if node.origin == Origin::Assumed {
                damaged.extend(sdk.install_name(&node.path, self.setting()).err());
            } else if self.process.check_symbols {
                damaged.extend(
                    self.stubbed_exports(id)
                        .iter()
                        .flat_map(|exports| exports.damaged.clone()),
                );
            }
        }
        damaged.sort_by(|a, b| a.0.cmp(&b.0));
        damaged.dedup();
        let unread = damaged
            .into_iter()
            .map(|(stub, why)| (stub, Issue::StubUnreadable(why)));
        self.graph.unchecked.extend(unread);
        let has = |origin| self.graph.nodes.iter().any(|node| node.origin == origin);
        if has(Origin::Sdk) {
            self.graph.caveats.push(Assumption::Sdk(sdk.dir().clone()));
        } else if has(Origin::Assumed) {
            let why = UnusedBecause::SdkLacksAll(self.graph.context.arch);
            let unused = (sdk.dir().clone(), Issue::OptionUnused("sdk", why));
            self.graph.unchecked.push(unused);
        }
    }
}
