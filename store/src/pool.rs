//! A bounded pool of connections, and transactions that end in bounded time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError, Runtime};
use parking_lot::Mutex;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::types::ToSql;
use tokio_postgres::{NoTls, Row, Statement};
use wayfold_service::metrics::METRICS;

use crate::law::LawCache;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Connects only when first used, so a role can start during an outage.
#[derive(Clone)]
pub struct Store {
    pool: Pool,
    shared: Arc<Shared>,
}

/// What a process has learnt of its database.
#[derive(Default)]
pub(crate) struct Shared {
    pub partitioned_days: Mutex<HashSet<i32>>,
    pub law: LawCache,
}

impl Store {
    pub fn new(url: &str, connections: usize) -> Result<Self> {
        let unusable = |_| Error::Setup("database.url is not a URL like postgresql://user:password@host/name".into());
        let mut config: tokio_postgres::Config = url.parse().map_err(unusable)?;
        config
            .application_name("wayfold")
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .connect_timeout(CONNECT_TIMEOUT)
            .keepalives_idle(Duration::from_secs(30));
        let pool = Pool::builder(Manager::new(config, NoTls))
            .max_size(connections)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(2 * CONNECT_TIMEOUT))
            .build()
            .expect("a runtime is named");
        Ok(Self { pool, shared: Arc::default() })
    }

    /// Waits its turn for a connection.
    pub async fn lane(&self) -> Result<Lane> {
        let client = self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error.into(),
            error => Error::Unavailable(error.to_string()),
        })?;
        Ok(Lane { client: Some(client), mid_transaction: false, closes: false, shared: self.shared.clone() })
    }
}

/// One connection. If it is dropped inside a transaction, the connection is closed instead of reused.
pub struct Lane {
    client: Option<Object>,
    mid_transaction: bool,
    closes: bool,
    pub(crate) shared: Arc<Shared>,
}

/// How a transaction begins and ends, and how long all of it may take.
#[derive(Clone, Copy)]
pub struct Frame {
    pub(crate) begin: &'static str,
    pub(crate) end: &'static str,
    pub(crate) timeout: Duration,
}

/// Statements are joined to arrays of unknown length, for which only an index is ever the right plan.
macro_rules! begin_write {
    () => {
        "begin isolation level read committed; set local statement_timeout = '60s'; set local jit = off;
         set local idle_in_transaction_session_timeout = '30s'; set local enable_seqscan = off;
         set local enable_hashjoin = off; set local enable_mergejoin = off"
    };
}

impl Frame {
    pub const WRITE: Self = Self { begin: begin_write!(), end: "commit", timeout: Duration::from_secs(60) };
    /// A lock that one partition waits for must not hold up the others.
    pub(crate) const SHARED_WRITE: Self =
        Self { begin: concat!(begin_write!(), "; set local lock_timeout = '2s'"), ..Self::WRITE };
    /// Only a plain index scan marks the dead entries of a queue, so that the next can pass over them.
    pub const READ: Self = Self {
        begin: "begin isolation level repeatable read read only; set local statement_timeout = '10s';
                set local jit = off; set local enable_seqscan = off; set local enable_bitmapscan = off",
        end: "commit",
        timeout: Duration::from_secs(10),
    };
    /// A read that may take minutes.
    pub const SCAN: Self = Self {
        begin: "begin isolation level repeatable read read only; set local jit = off;
                set local max_parallel_workers_per_gather = 0",
        end: "commit",
        timeout: Duration::from_secs(300),
    };
    /// Counts all that a partition has ever stored.
    pub(crate) const CENSUS: Self = Self { timeout: Duration::from_secs(6 * 3600), ..Self::SCAN };
    /// One statement with no transaction around it, so that a client that freezes holds no lock.
    pub(crate) const ALONE: Self = Self { begin: "", end: "", timeout: Duration::from_secs(60) };
    /// Changes of rules, zones and the registry take turns, so that generations commit in their order.
    pub(crate) const LAW: Self = Self {
        begin: "begin isolation level read committed; set local jit = off; lock table law_change in exclusive mode",
        end: "commit",
        timeout: Duration::from_secs(3600),
    };
}

impl Lane {
    pub(crate) fn client(&self) -> &Object {
        self.client.as_ref().expect("present until dropped")
    }

    pub(crate) fn client_mut(&mut self) -> &mut Object {
        self.client.as_mut().expect("present until dropped")
    }

    /// Leaves nothing of this session, such as its locks, to the next user.
    pub(crate) fn close_when_dropped(&mut self) {
        self.closes = true;
    }

    async fn statement(&self, sql: &str) -> Result<Statement> {
        METRICS.database_statements.add(1, &[]);
        Ok(self.client().prepare_cached(sql).await?)
    }

    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        Ok(self.client().query(&self.statement(sql).await?, parameters).await?)
    }

    pub async fn execute(&self, sql: &str, parameters: Parameters<'_>) -> Result<u64> {
        Ok(self.client().execute(&self.statement(sql).await?, parameters).await?)
    }

    /// Runs one statement, in bounded time.
    pub(crate) async fn alone(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.transaction(Frame::ALONE, async |lane| lane.query(sql, parameters).await).await
    }

    /// For a statement whose rows are each one JSON value.
    pub(crate) async fn json(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<serde_json::Value>> {
        Ok(self.alone(sql, parameters).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Runs `body` as one transaction, which is rolled back unless every statement of it succeeded.
    pub async fn transaction<T>(&mut self, frame: Frame, body: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        if std::mem::replace(&mut self.mid_transaction, true) {
            return Err(Error::Unavailable("the connection was left inside a transaction".into()));
        }
        let run = async {
            self.client().batch_execute(frame.begin).await?;
            let outcome = body(self).await;
            let ended = self
                .client()
                .batch_execute(if outcome.is_ok() || frame.begin.is_empty() { frame.end } else { "rollback" })
                .await;
            match (outcome, ended) {
                (outcome, Ok(())) => Ok(outcome),
                (Err(first), Err(_)) => Err(first),
                (Ok(_), Err(error)) => Err(Error::from(error)),
            }
        };
        let timed_out = |_| Error::Unavailable(format!("no answer within {:?}", frame.timeout));
        let outcome = tokio::time::timeout(frame.timeout, run).await.map_err(timed_out)??;
        self.mid_transaction = false;
        outcome
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if self.mid_transaction || self.closes {
            drop(self.client.take().map(Object::take));
        }
    }
}
