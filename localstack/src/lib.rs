//! Real Apache Kafka and PostgreSQL as child processes on loopback, for `wayfold dev`, the tests and the
//! benchmarks. The children stop when their handle is dropped or this process dies, and reopen their data.

mod child;
mod cluster;
mod connect;
mod kafka;
mod maven;
mod port;
mod postgres;
mod rabbitmq;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
pub use child::{Child, Signals};
pub use cluster::{Broker, start_cluster};
pub use connect::Connect;
pub use kafka::Kafka;
pub use port::ReservedPort;
pub use postgres::Postgres;
pub use rabbitmq::RabbitMq;

const INSTALL_HINT: &str = "on Debian or Ubuntu: apt-get install default-jre-headless maven postgresql; \
                            on macOS: brew install openjdk maven postgresql@18";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Try 9092 and 5432 before any free port.
    pub usual_ports: bool,
    /// Kafka acknowledges a record only once it is on disk, since there is no other broker to hold a copy.
    pub sync_kafka: bool,
    /// PostgreSQL settings, each as `name=value`.
    pub postgres_settings: Vec<String>,
}

/// A data folder that no other process uses while this is held.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self> {
        private_dir(dir)?;
        let path = dir.canonicalize()?;
        let lock = File::create(path.join("lock")).with_context(|| format!("cannot write in {}", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another Wayfold is running in {}", path.display()),
            locked => locked?,
        }
        Ok(Self { path, _lock: lock })
    }
}

pub struct Stack {
    pub kafka: Kafka,
    pub postgres: Postgres,
    /// Last, so that it is held until both have stopped.
    pub folder: Folder,
}

impl Stack {
    /// Blocks until both accept connections. All data and logs go into the folder.
    pub fn start(folder: Folder, options: &Options) -> Result<Self> {
        let (kafka, postgres) = std::thread::scope(|scope| {
            let kafka = scope.spawn(|| Kafka::start(&folder.path.join("kafka"), options));
            let postgres = Postgres::start(&folder.path.join("postgres"), options);
            (kafka.join().expect("starting Kafka does not panic"), postgres)
        });
        Ok(Self { kafka: kafka?, postgres: postgres?, folder })
    }
}

/// A random secret that is made once and kept in a file that only its owner can read.
pub fn kept_secret(path: &Path) -> Result<String> {
    if !path.exists() {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        write_private(path, &format!("{:032x}", u128::from_le_bytes(bytes)))?;
    }
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a file that only its owner can read, and that appears whole or not at all.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("no folder")?)?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?.sync_all()?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn private_dir(dir: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot create {}", dir.display()))
}

fn cache_dir() -> Result<PathBuf> {
    Ok(dirs::cache_dir().context("this user has no cache folder; set XDG_CACHE_HOME")?.join("wayfold"))
}

/// Runs `start` on a free port. Another process can take a port between our look and the child's bind, so
/// that failure is tried again.
fn on_free_port<T>(mut usual: Option<u16>, mut start: impl FnMut(u16) -> Result<T>) -> Result<T> {
    let mut tries_left = 3;
    loop {
        match start(free_port(usual.take())?) {
            Err(error) if tries_left > 0 && format!("{error:#}").contains("already in use") => tries_left -= 1,
            started => return started,
        }
    }
}

/// `usual` if nothing listens there, and otherwise any free port.
pub fn free_port(usual: Option<u16>) -> Result<u16> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    Ok(bind(usual.unwrap_or(0)).or_else(|_| bind(0))?.local_addr()?.port())
}
