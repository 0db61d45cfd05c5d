//! All that a drill runs: three brokers, PostgreSQL, and the roles with their relays.

use std::path::Path;

use anyhow::{Result, anyhow};
use fastrand::Rng;
use rdkafka::consumer::BaseConsumer;
use tokio::sync::Mutex;
use tokio::task::block_in_place;
use wayfold_journey::{RuleSet, Utc};
use wayfold_localstack::{Kafka, Options, Postgres, ReservedPort, kept_secret, start_cluster};
use wayfold_service::Config;
use wayfold_service::config::{Secret, loopback};
use wayfold_service::kafka::{client_config, ensure_topics};
use wayfold_store::{Row, Store, Topic};

use super::node::Node;
use super::persist;
use super::relay::Relay;
use super::schedule::{GATEWAYS, PROCESSORS, RELAYED_PROCESSOR, VISITING_PROCESSOR};
use super::verdict::Record;
use crate::role::{Role, name};

pub const PARTITIONS: u16 = 8;
/// So few that most events are only in the journal when a fault strikes.
const STATE_ROWS_PER_S: u32 = 20;
/// Counts the transactions that pass the fence with a cursor that is out of date. Keys and row guards stop most of those
/// later, so the results alone would not show a broken fence. A sequence outlasts their rollback.
const FENCE_WATCH: [&str; 4] = [
    "create sequence drill_breaches",
    "create function drill_breach() returns trigger language plpgsql as $$ begin
         if tg_table_name = 'partition_owner' then
             perform nextval('drill_breaches');
         else
             perform nextval('drill_breaches') from batch_commit
             where (generation, partition) = (new.generation, new.partition) and first_offset >= new.first_offset limit 1;
         end if;
         return new;
     end $$",
    "create trigger drill_breach before update on partition_owner for each row
     when (new.next_offset < old.next_offset) execute function drill_breach()",
    "create trigger drill_breach before insert on batch_commit for each row execute function drill_breach()",
];

pub struct Deployment {
    pub gateways: Vec<Node>,
    pub processors: Vec<Node>,
    pub worker: Node,
    pub to_kafka: Vec<Relay>,
    pub brokers: Vec<Mutex<Kafka>>,
    pub database: Mutex<Database>,
    /// Held from taking a copy of the database until it is restored.
    pub copy: Mutex<()>,
    /// This and `store` reach the servers past the relays.
    pub config: Config,
    pub store: Store,
    /// Where the vehicles' clocks start.
    pub first_ts: i64,
    pub record: parking_lot::Mutex<Record>,
}

pub struct Database {
    pub postgres: Postgres,
    /// Those that must be in force.
    pub rules: RuleSet,
    _port: ReservedPort,
}

/// The default rules, and from some hour of the drill stricter ones, which also give drivers violations of their own.
pub fn rules(first_ts: i64, seed: u64) -> Result<RuleSet> {
    let mut rng = Rng::with_seed(seed).fork();
    let base = RuleSet::built_in(RuleSet::DEFAULT).expect("the default is built in");
    Ok(RuleSet::parse(&format!(
        "{}\n[[version]]\nfrom = '{}'\nclass.unknown.limit_kmh = {}\ncontinuous_driving_s = {}\ndaily_driving_s = {}\n",
        base.definition(),
        Utc(first_ts + rng.i64(0..4) * 3600),
        rng.u32(70..90),
        rng.u32(150..240) * 60,
        rng.u32(240..480) * 60,
    ))?)
}

impl Deployment {
    pub async fn start(dir: &Path, first_ts: i64) -> Result<Self> {
        let listeners = [Relay::bind().await?, Relay::bind().await?, Relay::bind().await?];
        let relays = [listeners[0].local_addr()?, listeners[1].local_addr()?, listeners[2].local_addr()?];
        let (port, options) = (ReservedPort::new()?, Options::default());
        let (brokers, postgres) = block_in_place(|| {
            std::thread::scope(|scope| {
                let postgres = scope.spawn(|| Postgres::start_on(&dir.join("postgres"), port.address.port(), &options));
                let brokers = start_cluster(&dir.join("kafka"), relays)?;
                anyhow::Ok((brokers, postgres.join().map_err(|_| anyhow!("starting PostgreSQL panicked"))??))
            })
        })?;
        let to_kafka = listeners.into_iter().zip(&brokers).map(|(own, broker)| Relay::start(own, broker.behind_relay));
        let to_kafka = to_kafka.collect::<Result<_>>()?;

        let mut config = Config::default();
        config.kafka.brokers = brokers.iter().map(|broker| broker.kafka.brokers()).collect::<Vec<_>>().join(",");
        config.kafka.partitions = PARTITIONS.try_into()?;
        config.database.url = Secret(postgres.url());
        config.gateway.token = Secret(kept_secret(&dir.join("token"))?);
        config.ops.listen = loopback(0);
        config.processor.state_rows_per_s = STATE_ROWS_PER_S;
        let (store, rules) = (Store::new(&postgres.url(), 2)?, rules(first_ts, 0)?);
        migrate(&config, &store, &rules).await?;

        let node = async |role, number| {
            let mut config = config.clone();
            if (role, number) == (Role::Processor, RELAYED_PROCESSOR) {
                config.kafka.brokers = relays.map(|relay| relay.to_string()).join(",");
            }
            let node = Node::new(role, config, dir.join(format!("{}-{number}", name(&role)))).await?;
            if (role, number) != (Role::Processor, VISITING_PROCESSOR) {
                node.seize().await?.start()?;
            }
            anyhow::Ok(node)
        };
        let (mut gateways, mut processors) = (Vec::new(), Vec::new());
        for number in 0..GATEWAYS {
            gateways.push(node(Role::Gateway, number).await?);
        }
        for number in 0..=PROCESSORS {
            processors.push(node(Role::Processor, number).await?);
        }
        Ok(Self {
            gateways,
            processors,
            worker: node(Role::Worker, 0).await?,
            to_kafka,
            brokers: brokers.into_iter().map(|broker| Mutex::new(broker.kafka)).collect(),
            database: Mutex::new(Database { postgres, rules, _port: port }),
            copy: Mutex::default(),
            config,
            store,
            first_ts,
            record: Default::default(),
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.gateways.iter().chain(&self.processors).chain([&self.worker])
    }

    pub async fn rows(&self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.store.lane().await?.query(sql, &[]).await?)
    }

    /// Reads and sets the processors' offsets, without being one of them.
    pub fn group(&self) -> Result<BaseConsumer> {
        let kafka = &self.config.kafka;
        Ok(client_config(kafka)?.set("group.id", &kafka.group).set("enable.auto.commit", "false").create()?)
    }
}

async fn migrate(config: &Config, store: &Store, rules: &RuleSet) -> Result<()> {
    let found = persist("the topics", || ensure_topics(config)).await?.events;
    let topic = Topic { name: config.kafka.topic.clone(), id: found.id, partitions: found.partitions };
    store.migrate(&topic, Some(rules)).await?;
    let lane = store.lane().await?;
    // The topic is then owed every revision.
    lane.execute("update receiver set wants_doubtful = true where kind = 'topic'", &[]).await?;
    for statement in FENCE_WATCH {
        lane.execute(statement, &[]).await?;
    }
    Ok(())
}
