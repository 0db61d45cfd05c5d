//! Binds the database to a topic that has changed. If it is interrupted, running it again finishes it.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde_json::Value;
use wayfold_service::Config;
use wayfold_store::{Setup, Store, Topic};

use crate::output::Ticker;

/// A processor that was about to claim a partition when the generation closed can fill its journal once more.
const ROUNDS: usize = 3;

pub struct Succession<'a> {
    pub config: &'a Config,
    pub store: &'a Store,
    pub setup: &'a Setup,
}

impl Succession<'_> {
    /// `prepare` runs once the journals have been emptied for the first time. `record` goes to the audit log.
    pub async fn run(
        &self,
        next: (&Topic, &BTreeMap<i32, i64>),
        record: (&str, &str, &Value),
        prepare: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.store.lane().await?.set_closing(self.setup, true).await?;
        let prepared = async {
            self.flush().await?;
            prepare.await
        };
        if let Err(error) = prepared.await {
            self.store.lane().await?.set_closing(self.setup, false).await?;
            return Err(error);
        }
        for _ in 0..ROUNDS {
            eprintln!("moving the vehicles' rows");
            if self.store.lane().await?.next_topic_generation(self.setup, next, record).await? {
                return Ok(());
            }
            self.flush().await?;
        }
        bail!("a processor is still writing the journal; stop the processors, and run this again")
    }

    async fn flush(&self) -> Result<()> {
        let (partitions, mut ticker) = (self.setup.topic.partitions, Ticker::start());
        for number in 0..partitions {
            ticker.tell(format_args!("emptying the journal: partition {number} of {partitions}"));
            // Until its turn an owner goes on. It can win the partition back only if it began to before the closing.
            let flush = async || wayfold_processor::flush(self.store, self.setup, self.config, number).await;
            if flush().await.is_err() {
                flush().await?;
            }
        }
        Ok(())
    }
}
