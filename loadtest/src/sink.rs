//! A stock sink that only upserts each vehicle's last position: Kafka Connect with Debezium's JDBC sink.
//!
//! Connect's own converters do not read protobuf, so it gets the same events as JSON, in a topic of its own.

use anyhow::{Context, Result, ensure};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde::Serialize;
use tokio::task::block_in_place;
use url::Url;
use wayfold_journey::Event;
use wayfold_localstack::{Connect, Stack};
use wayfold_proto::v1;
use wayfold_service::Config;
use wayfold_service::config::Kafka;
use wayfold_service::kafka::{ASK_TIMEOUT, Shipment, client_config, ensure_topics};
use wayfold_simulator::{Vehicle, plate};
use wayfold_store::{Store, columns};

use crate::preload::settle;
use crate::traffic::{Fleet, Reports, fill, sample};

/// A batch writes each vehicle once, so a large one spares PostgreSQL. Four times this gained nothing.
const BATCH: u32 = 50_000;
/// For each partition: enough to fill a batch from one, whose vehicles then repeat.
const FETCH_BYTES: u32 = 8 << 20;
/// A task is bound by the processor, and twice as many were slower.
const TASKS_PER_CORE: usize = 1;
/// A heap that never has to grow, and the collector that is meant for throughput.
const JAVA_OPTIONS: [&str; 4] = ["-Xms2G", "-Xmx2G", "-XX:-UseSerialGC", "-XX:+UseParallelGC"];
/// Progress is read from the group's offsets, so they must be fresh.
const WORKER: &str = "offset.flush.interval.ms=200\n";

/// The connector's, its topic's and its table's.
const NAME: &str = "last_position";
/// Spare room keeps an update on its page and out of the index.
const TABLE: &str = r#"create table last_position (
    id text collate "C" primary key, ts bigint not null, lat integer, lon integer, speed integer
) with (fillfactor = 70)"#;
/// Given to the converter once, so that no record carries it.
const SCHEMA: &str = concat!(
    r#"{"type":"struct","fields":[{"field":"id","type":"string"},{"field":"ts","type":"int64"},"#,
    r#"{"field":"lat","type":"int32","optional":true},{"field":"lon","type":"int32","optional":true},"#,
    r#"{"field":"speed","type":"int32","optional":true}]}"#,
);
const ROWS_PER_INSERT: usize = 20_000;

/// A record and a row, in the units of `v1::Event`.
#[derive(Debug, PartialEq, Serialize)]
struct Position<'a> {
    id: &'a str,
    ts: i64,
    lat: Option<i32>,
    lon: Option<i32>,
    speed: Option<i32>,
}

impl<'a> Position<'a> {
    fn of(event: &'a v1::Event) -> Self {
        Self { id: &event.vehicle_id, ts: event.ts(), lat: event.lat_e7, lon: event.lon_e7, speed: event.speed_dkmh }
    }
}

pub struct Sink {
    database: Url,
    pub store: Store,
    partitions: TopicPartitionList,
    /// Reads the offsets of the connector's group, and never joins it.
    onlooker: BaseConsumer,
}

impl Sink {
    /// Stores a row for each vehicle in an empty database, and fills the sink's topic.
    pub async fn prepare(kafka: &Kafka, database_url: &str, fleet: Fleet, events: u64) -> Result<Self> {
        let kafka = Kafka { topic: NAME.into(), ..kafka.clone() };
        let topic = ensure_topics(&Config { kafka: kafka.clone(), ..Config::default() }).await?.events;
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(NAME, 0, topic.partitions - 1);
        let onlooker = client_config(&kafka)?.set("group.id", format!("connect-{NAME}")).create()?;
        let sink = Self { database: database_url.parse()?, store: Store::new(database_url, 1)?, partitions, onlooker };
        let add = |shipment: &mut Shipment<'_>, record: &v1::Event| {
            let json = serde_json::to_vec(&Position::of(record)).expect("it has no map");
            shipment.add_bytes(NAME, Some(&record.vehicle_id), None, Some(&json));
        };
        fill(&kafka, Reports::new(sink.preload(fleet).await?), events, add).await?;
        Ok(sink)
    }

    async fn preload(&self, fleet: Fleet) -> Result<Vec<Vehicle>> {
        let lane = self.store.lane().await?;
        lane.execute(TABLE, &[]).await?;
        let sql = "insert into last_position
                   select * from unnest($1::text[], $2::int8[], $3::int4[], $4::int4[], $5::int4[])";
        let mut vehicles = Vec::new();
        for first in (0..fleet.vehicles).step_by(ROWS_PER_INSERT) {
            let mut newest = Vec::new();
            for number in (first..fleet.vehicles).take(ROWS_PER_INSERT) {
                let (vehicle, past) = fleet.vehicle(number);
                newest.push(last_of(number, past));
                vehicles.push(vehicle);
            }
            let rows: Vec<_> = newest.iter().map(Position::of).collect();
            lane.execute(sql, columns!(rows, |row| [row.id, row.ts, row.lat, row.lon, row.speed])).await?;
        }
        // The store has one connection.
        drop(lane);
        settle(&self.store).await?;
        Ok(vehicles)
    }

    /// Blocks until the connector is created. It drains the topic until the result is dropped.
    /// Poll `Connect::check` along with `committed`: a failed task only stops the count.
    pub fn start(&self, stack: &Stack) -> Result<Connect> {
        Connect::start(stack, &JAVA_OPTIONS, WORKER, &self.connector()?)
    }

    fn connector(&self) -> Result<String> {
        let url = &self.database;
        let (host, port) = (url.host_str().context("the database has no host")?, url.port().unwrap_or(5432));
        let (path, user, password) = (url.path(), url.username(), url.password().unwrap_or_default());
        let tasks = (TASKS_PER_CORE * std::thread::available_parallelism()?.get()).min(self.partitions.count());
        // UNNEST cost a little less than the driver's `reWriteBatchedInserts`. One statement may not update a row
        // twice, so both need the reduction buffer.
        Ok(format!(
            "name={NAME}
             connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
             topics={NAME}
             value.converter=org.apache.kafka.connect.json.JsonConverter
             value.converter.schema.content={SCHEMA}
             connection.url=jdbc:postgresql://{host}:{port}{path}
             connection.username={user}
             connection.password={password}
             connection.pool.min_size=1
             insert.mode=upsert
             primary.key.mode=record_value
             primary.key.fields=id
             dialect.postgres.unnest.insert.enabled=true
             use.reduction.buffer=true
             tasks.max={tasks}
             batch.size={BATCH}
             consumer.override.max.poll.records={BATCH}
             consumer.override.max.partition.fetch.bytes={FETCH_BYTES}
            "
        ))
    }

    /// Events that are in PostgreSQL. Counting updated rows would miss those that a batch merges.
    pub async fn committed(&self) -> Result<u64> {
        let offsets = block_in_place(|| self.onlooker.committed_offsets(self.partitions.clone(), ASK_TIMEOUT))?;
        // A partition without a commit has a negative one.
        Ok(offsets.elements().iter().filter_map(|entry| u64::try_from(entry.offset().to_raw()?).ok()).sum())
    }

    /// Holds a sample of the rows against the simulator, and all of them against the count of committed events.
    pub async fn verify(&self, fleet: Fleet) -> Result<()> {
        let (committed, lane) = (self.committed().await?, self.store.lane().await?);
        // A vehicle reports at most once in an interval.
        let sql = "select coalesce(sum((ts - $1) / $2 + 1), 0)::int8 from last_position where ts >= $1";
        let reached: i64 = lane.query(sql, &[&fleet.start, &fleet.interval_s]).await?[0].get(0);
        ensure!(reached as u64 >= committed, "{committed} events count as committed, but the rows show {reached}");
        for number in sample(fleet.vehicles) {
            let id = plate(number);
            let sql = "select id, ts, lat, lon, speed from last_position where id = $1";
            let row = lane.query(sql, &[&id.as_str()]).await?.pop().with_context(|| format!("{id} has no row"))?;
            let stored =
                Position { id: row.get(0), ts: row.get(1), lat: row.get(2), lon: row.get(3), speed: row.get(4) };
            let given = last_of(number, fleet.events(number, stored.ts));
            ensure!(stored == Position::of(&given), "{stored:?} is stored, but {:?} was sent", Position::of(&given));
        }
        Ok(())
    }
}

/// An empty event stands in for a vehicle that has been silent all along.
fn last_of(number: u32, mut events: Vec<Event>) -> v1::Event {
    v1::Event::of(&plate(number), &events.pop().unwrap_or_default())
}
