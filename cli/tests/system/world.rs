//! Kafka, PostgreSQL, a gateway and an API of one test's own.

use std::process::Command;
use std::time::Duration;

use prost::Message as _;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};
use wayfold_journey::{Event, VehicleId};
use wayfold_localstack::{Folder, Options, Stack};
use wayfold_proto::{PROTOBUF, v1};
pub use wayfold_service::http::loopback_client as client;

use crate::process::{Process, eventually, finish, text, wayfold};

pub const TOKEN: &str = "a-token-for-the-tests";
pub const EVENTS: &str = "wayfold.events";
pub const PARTITIONS: i32 = 4;
const ASK: Duration = Duration::from_secs(30);

/// The two servers alone.
pub struct Servers {
    pub stack: Stack,
    _dir: TempDir,
}

impl Servers {
    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        Self { stack: Stack::start(Folder::lock(dir.path()).unwrap(), &Options::default()).unwrap(), _dir: dir }
    }

    /// `settings` are variables without their prefix.
    pub fn command(&self, role: &str, settings: &[(&str, &str)]) -> Command {
        let (brokers, url) = (self.stack.kafka.brokers(), self.stack.postgres.url());
        let usual = [
            ("KAFKA__BROKERS", brokers.as_str()),
            ("KAFKA__PARTITIONS", "4"),
            ("KAFKA__REPLICAS", "1"),
            ("KAFKA__MIN_IN_SYNC", "1"),
            ("DATABASE__URL", &url),
            ("GATEWAY__TOKEN", TOKEN),
            ("API__TOKEN", TOKEN),
            ("GATEWAY__LISTEN", "127.0.0.1:0"),
            ("API__LISTEN", "127.0.0.1:0"),
            ("OPS__LISTEN", "127.0.0.1:0"),
            ("PROCESSOR__SESSION_TIMEOUT", "4s"),
        ];
        let mut command = wayfold(&[role]);
        command.envs(usual.iter().chain(settings).map(|(name, value)| (format!("WAYFOLD_{name}"), value)));
        command
    }

    /// A command that ends by itself. Its words are parted by spaces.
    pub fn admin(&self, words: &str) -> Result<String, String> {
        let (command, arguments) = words.split_once(' ').unwrap();
        finish(self.command(command, &[]).args(arguments.split(' ')))
    }

    /// A command for a bad day, with its exit status and its JSON.
    pub fn tool(&self, words: &str) -> (i32, Value) {
        let mut words = words.split(' ');
        let output = self.command(words.next().unwrap(), &[]).args(words).arg("--json").output().unwrap();
        let printed = serde_json::from_slice(&output.stdout);
        (output.status.code().unwrap(), printed.unwrap_or_else(|_| String::from_utf8_lossy(&output.stderr).into()))
    }

    /// Gives the path of a new file.
    pub fn file(&self, name: &str, content: impl ToString) -> String {
        let path = self.stack.folder.path.join(name);
        std::fs::write(&path, content.to_string()).unwrap();
        text(&path).into()
    }

    pub fn run(&self, role: &str, settings: &[(&str, &str)]) -> Process {
        Process::start(&mut self.command(role, settings))
    }

    pub async fn session(&self) -> Client {
        connect(&self.stack.postgres.url()).await
    }

    /// Rows as lines, with `|` between values.
    pub async fn sql(&self, sql: &str) -> String {
        let messages = self.session().await.simple_query(sql).await.unwrap();
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).unwrap_or("")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        });
        rows.collect::<Vec<_>>().join("\n")
    }

    pub async fn sql_becomes(&self, sql: &str, expected: &str) {
        let what = format!("{expected:.1000} from {sql}");
        eventually(&what, async || Some(self.sql(sql).await).filter(|found| found != expected).map_or(Ok(()), Err))
            .await;
    }

    pub fn kafka_client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.stack.kafka.brokers());
        config
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        self.kafka_client().set("group.id", group).set("enable.auto.commit", "false").create().unwrap()
    }

    pub fn kafka_tool(&self, class: &str, arguments: &str) -> String {
        let arguments = format!("--bootstrap-server {} {arguments}", self.stack.kafka.brokers());
        self.stack
            .kafka
            .tool(&format!("org.apache.kafka.tools.{class}"), &arguments.split(' ').collect::<Vec<_>>())
            .unwrap()
    }

    /// With Kafka's own tool, which needs the processors stopped.
    pub fn rewind(&self) {
        let reset = format!("--group wayfold --topic {EVENTS} --reset-offsets --to-earliest --execute");
        self.kafka_tool("consumer.group.ConsumerGroupCommand", &reset);
        assert_eq!(self.group_offset(), 0);
    }

    pub fn records_in(&self, topic: &str) -> i64 {
        let consumer = self.consumer("tests");
        // A broker that has just started leads its partitions one by one.
        let end = |partition| {
            (0..100).find_map(|_| {
                consumer.fetch_watermarks(topic, partition, ASK).inspect_err(|_| std::thread::sleep(ASK / 300)).ok()
            })
        };
        let partitions = (0..100).find_map(|_| wayfold_service::kafka::describe(consumer.client(), topic).ok());
        (0..partitions.unwrap().partitions).map(|partition| end(partition).unwrap().1).sum()
    }

    /// The sum of the processors' committed offsets.
    pub fn group_offset(&self) -> i64 {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(EVENTS, 0, PARTITIONS - 1);
        let committed = self.consumer("wayfold").committed_offsets(list, ASK).unwrap();
        committed.elements().iter().map(|entry| entry.offset().to_raw().unwrap().max(0)).sum()
    }

    /// Each record's partition, key and value.
    pub fn read_topic(&self, topic: &str) -> Vec<(i32, String, Vec<u8>)> {
        let (consumer, mut list) = (self.consumer("tests"), TopicPartitionList::new());
        list.add_partition_range(topic, 0, PARTITIONS - 1);
        list.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&list).unwrap();
        let next = |_| {
            let record = (0..60).find_map(|_| consumer.poll(Duration::from_secs(1))).unwrap().unwrap();
            let key = String::from_utf8(record.key().unwrap_or_default().into()).unwrap();
            (record.partition(), key, record.payload().unwrap().into())
        };
        (0..self.records_in(topic)).map(next).collect()
    }

    pub fn dead_letters(&self) -> Vec<v1::DeadLetter> {
        self.letters("wayfold.dead-letters")
    }

    pub fn letters(&self, topic: &str) -> Vec<v1::DeadLetter> {
        self.read_topic(topic).iter().map(|(.., value)| v1::DeadLetter::decode(&value[..]).unwrap()).collect()
    }

    /// Waits until no late event and no change of the law has yet to be applied.
    pub async fn corrected(&self) {
        self.caught_up().await;
        self.sql_becomes("select count(*), (select partitions_behind from recomputing) from correction", "0|0").await;
    }

    /// Waits until the database has committed all that Kafka has.
    pub async fn caught_up(&self) {
        self.sql_becomes("select sum(next_offset) from partitions", &self.records_in(EVENTS).to_string()).await;
    }
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// The two HTTP addresses of a running system.
#[derive(Clone)]
pub struct Http {
    pub ingest_url: String,
    pub api_url: String,
    pub token: String,
}

pub async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

pub fn batch(events: &[(VehicleId, Event)]) -> Vec<u8> {
    v1::EventBatch { events: events.iter().map(|(id, event)| v1::Event::of(id, event)).collect() }.encode_to_vec()
}

impl Http {
    pub fn posting(&self, content_type: &str, body: impl Into<reqwest::Body>) -> reqwest::RequestBuilder {
        let request = client().post(format!("{}/v1/events", self.ingest_url)).bearer_auth(&self.token);
        request.header("content-type", content_type).body(body)
    }

    pub fn feeding(&self) -> reqwest::RequestBuilder {
        client().post(format!("{}/v1/feed", self.ingest_url)).bearer_auth(&self.token)
    }

    /// Sends again until it is acknowledged, as a device does.
    pub async fn send(&self, events: &[(VehicleId, Event)]) {
        let receipt =
            eventually("an acknowledgement", async || match answer(self.posting(PROTOBUF, batch(events))).await {
                (200, receipt) => Ok(receipt),
                refusal => Err(format!("{refusal:?}")),
            });
        assert_eq!(receipt.await, serde_json::json!({"accepted": events.len(), "rejected": []}));
    }

    /// `route` is a method and a path, such as `GET rules`.
    pub fn calling(&self, route: &str) -> reqwest::RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        client().request(method.parse().unwrap(), format!("{}/v1/{path}", self.api_url)).bearer_auth(&self.token)
    }

    /// It must succeed.
    pub async fn call(&self, route: &str, body: Value) -> Value {
        let (status, found) = answer(self.calling(route).json(&body)).await;
        assert_eq!(status, 200, "{route}: {found}");
        found
    }

    pub async fn read(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null).await
    }

    /// The same addresses with a new token.
    pub async fn with_token(&self, order: Value) -> Self {
        Self { token: self.call("POST tokens", order).await["token"].as_str().unwrap().into(), ..self.clone() }
    }

    /// A vehicle's route, without what only a stored violation has.
    pub async fn get(&self, path: &str) -> (u16, Value) {
        let (status, mut found) = answer(self.calling(&format!("GET vehicles/{path}"))).await;
        for violation in found.get_mut("violations").and_then(Value::as_array_mut).into_iter().flatten() {
            let fields = violation.as_object_mut().unwrap();
            assert!(fields.remove("id").and(fields.remove("excused")).is_some(), "{path}: {violation} has no record");
        }
        (status, found)
    }

    /// Waits until the API's four lists are those of `expected`.
    pub async fn shows(&self, id: &str, expected: &Value) {
        eventually(&format!("the timeline of {id}"), async || {
            let (_, found) = self.get(&format!("{id}/timeline")).await;
            let differing =
                ["periods", "spells", "violations", "days"].into_iter().find(|list| found[list] != expected[list]);
            differing.map_or(Ok(()), |list| Err(format!("{list}: {} instead of {}", found[list], expected[list])))
        })
        .await;
    }
}

pub struct World {
    pub http: Http,
    pub gateway: Process,
    pub api: Process,
    pub servers: Servers,
}

impl World {
    pub async fn start(gateway_settings: &[(&str, &str)]) -> Self {
        let servers = Servers::start();
        finish(&mut servers.command("migrate", &[])).unwrap();
        let (gateway, api) = (servers.run("gateway", gateway_settings), servers.run("api", &[]));
        let (ingest_url, api_url) = (gateway.url("gateway is listening").await, api.url("API is listening").await);
        gateway.readiness_becomes(200, "ok").await;
        Self { http: Http { ingest_url, api_url, token: TOKEN.into() }, gateway, api, servers }
    }

    pub async fn import(&self, kind: &str, csv: impl ToString) {
        let (status, found) = answer(self.http.calling(&format!("POST registry/{kind}")).body(csv.to_string())).await;
        assert_eq!(status, 200, "{found}");
    }
}

impl std::ops::Deref for World {
    type Target = Servers;

    fn deref(&self) -> &Servers {
        &self.servers
    }
}
