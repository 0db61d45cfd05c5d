//! All SQL: setting up, claiming a partition, the fenced commit, the queues, and what people read and change.

mod access;
mod claim;
mod commit;
mod corrections;
mod drivers;
mod error;
mod journal;
mod law;
mod outbox;
mod pool;
mod proposals;
mod read;
mod reassignment;
mod registry;
mod reports;
mod results;
mod setup;
mod state;
mod tracks;
pub mod values;
mod violations;
mod warnings;

pub use access::{Bearer, NewToken};
pub use claim::Claim;
pub use commit::{Batch, Commit, Counts, DeadLetter, Part};
pub use corrections::{Correction, Served, Waiting};
pub use drivers::{DriverState, QueuedTouch};
pub use error::Error;
pub use journal::{Journal, JournalRow};
pub use law::{LawChanges, Progress};
pub use outbox::{Failure, Message, Receiver, ReceiverKind, ReceiverSettings};
pub use pool::{Frame, Lane, Store};
pub use read::{Currency, Reading};
pub use reassignment::{Moved, Reassigned};
pub use registry::Edit;
pub use reports::{Hour, Round};
pub use setup::{Setup, Topic};
pub use state::{StoredVehicle, VehicleWrite};
pub use tokio_postgres::Row;
pub use violations::{Case, Subject};
pub use warnings::{Warning, WarningKind};

pub type Result<T> = std::result::Result<T, Error>;
