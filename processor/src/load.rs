//! Loads a claimed partition, for its owner or to empty its journal.

use anyhow::Result;
use tokio::task::block_in_place;
use wayfold_service::{Config, now_ms};
use wayfold_store::{Claim, Commit, Lane, Setup, Store};

use crate::partition::{Partition, Policy, Recovery};

/// The journal is folded under the law of `newest`. What that changes is still to be queued, or is in the queue.
pub(crate) async fn load(lane: &mut Lane, claim: &mut Claim, newest: &Setup, config: &Config) -> Result<Partition> {
    claim.rules = newest.rules.clone();
    let (place, law) = ((claim.partition, claim.next_offset), (&claim.rules, lane.load_classes(claim).await?));
    let mut recovery = Recovery::new(Policy::new(config, newest), place, law, lane.load_vehicles(claim).await?);
    lane.load_journal(claim, |row| recovery.take(row, now_ms())).await?;
    let mut partition = recovery.finish();
    partition.learn(lane.load_reassigned(claim).await?);
    partition.quarantined = claim.quarantined.clone();
    // Before any batch is folded under it, so that the queued spans go by the ledgers as the old law left them.
    if claim.rule_generation < newest.rule_generation {
        adopt(lane, claim, &mut partition, newest).await?;
    }
    Ok(partition)
}

/// Judges by the law of `newest` from now on, and gives the number of refolds that this queues.
pub(crate) async fn adopt(
    lane: &mut Lane,
    claim: &mut Claim,
    partition: &mut Partition,
    newest: &Setup,
) -> Result<usize> {
    let changes = lane.law_changes(claim, newest).await?;
    let corrections = block_in_place(|| partition.adopt(&newest.rules, changes));
    (claim.rule_generation, claim.rules) = (newest.rule_generation, newest.rules.clone());
    let commit = Commit { corrections, ..Commit::between_batches(claim) };
    lane.commit(claim, &commit).await?;
    Ok(commit.corrections.len())
}

/// Takes the partition from its owner, and writes every row that is behind the journal.
pub async fn flush(store: &Store, setup: &Setup, config: &Config, number: i32) -> Result<()> {
    let mut claim = store.lane().await?.claim(setup, number, "a command", fastrand::i64(..)).await?;
    let newest = store.setup().await?;
    let mut lane = store.lane().await?;
    let mut partition = load(&mut lane, &mut claim, &newest, config).await?;
    loop {
        lane.commit(&mut claim, &block_in_place(|| partition.flush())).await?;
        if !partition.has_unwritten_rows() {
            return Ok(());
        }
    }
}
