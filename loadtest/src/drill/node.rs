//! One role's place in the deployment, which process after process fills.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::block_in_place;
use wayfold_localstack::{Child, ReservedPort};
use wayfold_service::Config;
use wayfold_service::config::Secret;

use super::relay::Relay;
use crate::role::{self, Role};

pub struct Node {
    role: Role,
    config: Config,
    /// Each process adds its count to this, for its log.
    stem: PathBuf,
    process: Mutex<Process>,
    pub to_database: Relay,
    /// Where it listens, if it is a gateway.
    pub port: ReservedPort,
}

#[derive(Default)]
struct Process {
    child: Option<Child>,
    count: usize,
}

/// The right to act on a node. Other faults on it wait meanwhile.
pub struct Seized<'a> {
    node: &'a Node,
    process: MutexGuard<'a, Process>,
}

impl Node {
    pub async fn new(role: Role, mut config: Config, stem: PathBuf) -> Result<Self> {
        let mut url = url::Url::parse(config.database.url()?)?;
        let server = wayfold_service::config::loopback(url.port().context("the database has no port")?);
        let to_database = Relay::start(Relay::bind().await?, server)?;
        url.set_port(Some(to_database.address.port())).ok();
        config.database.url = Secret(url.into());
        let port = ReservedPort::new()?;
        config.gateway.listen = port.address;
        Ok(Self { role, config, stem, process: Mutex::default(), to_database, port })
    }

    /// Fails if its process has ended unasked: no fault of the drill gives it cause to.
    pub async fn seize(&self) -> Result<Seized<'_>> {
        let process = self.process.lock().await;
        if let Some(child) = &process.child {
            ensure!(child.is_running(), "a role has stopped by itself. {}", child.log_tail());
        }
        Ok(Seized { node: self, process })
    }
}

impl Seized<'_> {
    pub fn start(&mut self) -> Result<()> {
        let Node { role, config, stem, .. } = self.node;
        self.process.count += 1;
        let log = stem.with_added_extension(format!("{}.log", self.process.count));
        self.process.child = Some(role::spawn(*role, config.clone(), None, &log)?);
        Ok(())
    }

    pub fn id(&self) -> Option<i32> {
        self.process.child.as_ref().map(Child::id)
    }

    pub fn signal(&self, signal: Signal) {
        self.process.child.iter().for_each(|child| _ = child.signal(signal));
    }

    /// Returns once it has ended, and says whether it was running.
    pub fn end(&mut self, signal: Signal) -> bool {
        self.signal(signal);
        block_in_place(|| self.process.child.take().is_some())
    }
}

impl Drop for Process {
    /// It may be frozen, or waiting for servers that are gone.
    fn drop(&mut self) {
        self.child.take().into_iter().for_each(Child::crash);
    }
}
