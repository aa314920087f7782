//! Plain types shared by every layer. Nothing here touches a file.

mod arch;
mod code;
mod edit;
pub mod elf;
mod finding;
mod graph;
mod image;
pub mod macho;
mod name;
mod process;
mod version;

pub use arch::Arch;
pub use code::Code;
pub use edit::{Change, Edit, FileChange, Line, Remedy};
pub use finding::{
    Cause, Evidence, Finding, FindingKey, Fix, Found, ImageEntry, Report, Severity, Tried, Verdict,
};
pub use graph::{
    Attempt, Context, Doubt, Edge, Graph, Node, NodeId, Origin, Outcome, Purpose, Rule, Unbound,
};
pub use image::{
    Binary, Dependency, Detail, FileId, FileRef, Format, Image, Kind, Linkage, Unreadable,
};
pub use name::Name;
pub use process::Process;
pub use version::Version;
