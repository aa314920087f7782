//! Plain types shared by every layer. Nothing here touches a file.

mod absences;
mod arch;
mod code;
mod edit;
pub mod elf;
mod file_type;
mod finding;
mod graph;
mod image;
pub mod log;
pub mod macho;
mod name;
mod process;
mod requirement;
mod runtime;
mod version;

pub use absences::{Absences, LoaderMessage, SearchDir};
pub use arch::Arch;
pub use code::Code;
pub use edit::{Change, ChangeNote, Edit, EditError, FileChange, Line, Remedy, Sealing};
pub use file_type::{ArchiveKind, FileType, IoError, OtherKind, Unreadable};
pub use finding::*;
pub use graph::Binding;
pub use graph::{
    Attempt, Context, Doubt, Edge, Graph, Halt, HaltReason, LossReason, LostEntry, Node, NodeId,
    Origin, Outcome, Purpose, Rule, Unbound,
};
pub use image::{Binary, Dependency, Detail, FileId, FileRef, Format, Image, Kind, Linkage};
pub use name::Name;
pub use process::{Process, User};
pub use requirement::{Demand, Requirement, System};
pub use runtime::{ForeignSystem, Restriction, Runtime};
pub use version::Version;
