//! Each fault, from its strike until it is healed.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Mutex;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};
use wayfold_localstack::Kafka;
use wayfold_service::kafka::Publisher;

use super::deployment::{self, Deployment, PARTITIONS};
use super::node::Node;
use super::relay::{Flow, Trap};
use super::rounds::Rounds;
use super::schedule::{Fault, Kind};
use super::{courier, persist, settle, stored};
use crate::role::Role;

/// A processor commits nothing while it has no partitions, or while a server is away.
const TRAP_PATIENCE: Duration = Duration::from_secs(60);

/// Returns whether it struck.
pub async fn inject(deployment: &Deployment, &Fault { kind, role, number, lasts, seed, .. }: &Fault) -> Result<bool> {
    let node = || match role {
        Some(Role::Gateway) => &deployment.gateways[number],
        Some(Role::Processor) => &deployment.processors[number],
        _ => &deployment.worker,
    };
    match kind {
        Kind::Kill => restart(node(), Signal::SIGKILL, lasts).await?,
        Kind::Terminate => restart(node(), Signal::SIGTERM, lasts).await?,
        Kind::Freeze => return freeze(node(), None, lasts).await,
        Kind::FreezeInTransaction => return freeze(node(), Some(Trap::BetweenStatements), lasts).await,
        Kind::FreezeInStatement => return freeze(node(), Some(Trap::InStatement), lasts).await,
        Kind::CutAfterCommit => {
            let _seized = node().seize().await?;
            return Ok(timeout(TRAP_PATIENCE, node().to_database.spring(Trap::AfterCommit)).await.is_ok());
        }
        Kind::JoinAndLeave => {
            let mut visitor = node().seize().await?;
            visitor.start()?;
            sleep(lasts).await;
            visitor.end(Signal::SIGTERM);
        }
        Kind::CutFromKafka => {
            let _seized = node().seize().await?;
            deployment.to_kafka.iter().for_each(|relay| relay.set(Flow::Stalled));
            sleep(lasts).await;
            deployment.to_kafka.iter().for_each(|relay| relay.set(Flow::Open));
        }
        Kind::KillBroker => kill_brokers(&deployment.brokers[number..=number], lasts).await?,
        Kind::KillKafka => kill_brokers(&deployment.brokers, lasts).await?,
        Kind::KillPostgres => {
            let mut database = deployment.database.lock().await;
            block_in_place(|| database.postgres.crash());
            sleep(lasts).await;
            block_in_place(|| database.postgres.resume())?;
        }
        Kind::Restore => restore(deployment, lasts).await?,
        Kind::Rewind => rewind(deployment, seed).await?,
        Kind::UnreadableRecord => send_unreadable(deployment, seed).await?,
        Kind::HotVehicle => {
            courier::send(deployment, Rounds::of_hot_vehicle(seed, deployment.first_ts), sleep(lasts)).await?;
        }
        Kind::RuleChange => change_rules(deployment, seed).await?,
    }
    Ok(true)
}

async fn restart(node: &Node, signal: Signal, lasts: Duration) -> Result<()> {
    let mut process = node.seize().await?;
    process.end(signal);
    sleep(lasts).await;
    process.start()
}

async fn freeze(node: &Node, trap: Option<Trap>, lasts: Duration) -> Result<bool> {
    let process = node.seize().await?;
    let _held = match trap {
        Some(trap) => match timeout(TRAP_PATIENCE, node.to_database.spring(trap)).await {
            Ok(held) => Some(held?),
            Err(_) => return Ok(false),
        },
        None => None,
    };
    process.signal(Signal::SIGSTOP);
    sleep(lasts).await;
    process.signal(Signal::SIGCONT);
    Ok(true)
}

async fn kill_brokers(brokers: &[Mutex<Kafka>], lasts: Duration) -> Result<()> {
    let mut seized = Vec::new();
    for broker in brokers {
        seized.push(broker.lock().await);
    }
    seized.iter().for_each(|broker| broker.signal(Signal::SIGKILL));
    block_in_place(|| seized.iter_mut().for_each(|broker| broker.stop()));
    sleep(lasts).await;
    // Together, since none is ready before a majority runs.
    block_in_place(|| {
        std::thread::scope(|scope| {
            let starting: Vec<_> = seized.iter_mut().map(|broker| scope.spawn(|| broker.resume())).collect();
            starting.into_iter().try_for_each(|broker| broker.join().expect("starting Kafka does not panic"))
        })
    })
}

/// The roles run on, as they do when a replica that was behind takes over.
async fn restore(deployment: &Deployment, age: Duration) -> Result<()> {
    let _copy = deployment.copy.lock().await;
    let rules_in_copy = {
        let database = deployment.database.lock().await;
        block_in_place(|| database.postgres.back_up())?;
        database.rules.clone()
    };
    sleep(age).await;
    let mut database = deployment.database.lock().await;
    // With the worker cut off, these are all the notices that it can have sent.
    deployment.nodes().for_each(|node| node.to_database.set(Flow::Severed));
    let notices = persist("the notices so far", || stored::notices(deployment)).await?;
    deployment.record.lock().notices_before_restores.extend(notices);
    block_in_place(|| database.postgres.restore())?;
    database.rules = rules_in_copy;
    deployment.nodes().for_each(|node| node.to_database.set(Flow::Open));
    Ok(())
}

/// Kafka lets only an empty group be rewound.
async fn rewind(deployment: &Deployment, seed: u64) -> Result<()> {
    let mut processors = Vec::new();
    for node in &deployment.processors {
        processors.push(node.seize().await?);
    }
    processors.iter().for_each(|processor| processor.signal(Signal::SIGTERM));
    processors.retain_mut(|processor| processor.end(Signal::SIGTERM));
    let group = deployment.group()?;
    let offsets = persist("the group's offsets", || async { settle::group_offsets(deployment, &group) }).await?;
    let (mut rng, mut rewound) = (Rng::with_seed(seed), TopicPartitionList::new());
    for (partition, offset) in (0..).zip(offsets) {
        rewound.add_partition_offset(&deployment.config.kafka.topic, partition, Offset::Offset(rng.i64(0..=offset)))?;
    }
    persist("the rewind", || async { Ok(block_in_place(|| group.commit(&rewound, CommitMode::Sync))?) }).await?;
    processors.iter_mut().try_for_each(|processor| processor.start())
}

/// Straight to Kafka, since a gateway would refuse it.
async fn send_unreadable(deployment: &Deployment, seed: u64) -> Result<()> {
    let kafka = &deployment.config.kafka;
    let (publisher, partition) = (Publisher::new(kafka)?, (seed % u64::from(PARTITIONS)) as i32);
    let attempt = || async {
        // Each attempt differs, since one that is not confirmed may arrive all the same.
        let payload = [&[0xff; 11][..], &fastrand::u64(..).to_be_bytes()].concat();
        let mut shipment = publisher.shipment();
        shipment.add_bytes(&kafka.topic, None, Some(partition), Some(&payload));
        let is_confirmed = shipment.send().await.is_ok();
        deployment.record.lock().unreadable.insert(payload, is_confirmed);
        ensure!(is_confirmed, "Kafka has not confirmed it");
        Ok(())
    };
    persist("an unreadable record to be taken", attempt).await
}

async fn change_rules(deployment: &Deployment, seed: u64) -> Result<()> {
    let (mut database, store) = (deployment.database.lock().await, &deployment.store);
    let new = deployment::rules(deployment.first_ts, seed)?;
    let old = persist("the rules in force", || async { Ok(store.setup().await?.rules) }).await?;
    store.lane().await?.publish(&old, &new, None, "drill").await?;
    database.rules = new;
    Ok(())
}
