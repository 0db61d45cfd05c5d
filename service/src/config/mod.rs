//! The settings and their defaults. `docs/configuration.md` describes each, and a test keeps it complete.

mod inlets;
mod load;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::time::Duration;

use anyhow::{Result, ensure};
pub use inlets::{Devices, Feed, Port, Tls};
use serde::{Deserialize, Serialize};
use wayfold_journey::{LookBack, RuleSet};

const MIB: usize = 1 << 20;
const DAY: Duration = Duration::from_secs(86_400);
const MIN_TOKEN_CHARS: usize = 16;

/// Text that never shows in logs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub rules: Option<String>,
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    pub kafka: Kafka,
    pub database: Database,
    pub tls: Tls,
    pub gateway: Gateway,
    pub devices: Devices,
    /// By protocol.
    pub ports: BTreeMap<String, Port>,
    /// By provider.
    pub feeds: BTreeMap<String, Feed>,
    pub processor: Processor,
    pub warnings: Warnings,
    pub api: Api,
    pub ops: Ops,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    pub brokers: String,
    pub topic: String,
    pub dead_letter_topic: String,
    pub notice_topic: String,
    pub access_topic: String,
    pub pulse_topic: String,
    pub report_topic: String,
    pub unread_topic: String,
    pub group: String,
    pub partitions: NonZeroU16,
    pub replicas: NonZeroU16,
    pub min_in_sync: NonZeroU16,
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    #[serde(with = "humantime_serde")]
    pub delivery_timeout: Duration,
    pub max_queued_records: NonZeroU32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Database {
    pub url: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    pub listen: SocketAddr,
    pub tls: bool,
    pub proxy_protocol: bool,
    pub token: Secret,
    pub max_body_bytes: usize,
    pub max_unpacked_bytes: usize,
    pub max_events: usize,
    pub max_buffered_bytes: usize,
    pub provider_events_per_s: NonZeroU32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Processor {
    pub lanes: NonZeroUsize,
    pub correction_lanes: NonZeroUsize,
    pub batch_events: NonZeroUsize,
    #[serde(with = "humantime_serde")]
    pub batch_wait: Duration,
    #[serde(with = "humantime_serde")]
    pub look_back: Duration,
    pub look_back_events: usize,
    pub state_rows_per_s: u32,
    #[serde(with = "humantime_serde")]
    pub max_state_age: Duration,
    pub write_through: bool,
    #[serde(with = "humantime_serde")]
    pub session_timeout: Duration,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Warnings {
    #[serde(with = "humantime_serde")]
    pub rest_lead: Duration,
    #[serde(with = "humantime_serde")]
    pub silence: Duration,
    #[serde(with = "humantime_serde")]
    pub feed_silence: Duration,
    #[serde(with = "humantime_serde")]
    pub max_age: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    pub listen: SocketAddr,
    pub tls: bool,
    pub proxy_protocol: bool,
    pub token: Secret,
    pub connections: NonZeroUsize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ops {
    pub listen: SocketAddr,
    pub tls: bool,
    pub log: String,
    pub log_json: bool,
    pub otlp_metrics_url: Option<String>,
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

fn positive<T: TryInto<N, Error: fmt::Debug>, N>(value: T) -> N {
    value.try_into().expect("a default is above 0")
}

impl Default for Config {
    fn default() -> Self {
        Self {
            rules: None,
            retention: 400 * DAY,
            kafka: Kafka::default(),
            database: Database::default(),
            tls: Tls::default(),
            gateway: Gateway::default(),
            devices: Devices::default(),
            ports: BTreeMap::new(),
            feeds: BTreeMap::new(),
            processor: Processor::default(),
            warnings: Warnings::default(),
            api: Api::default(),
            ops: Ops::default(),
        }
    }
}

impl Default for Kafka {
    fn default() -> Self {
        Self {
            brokers: String::new(),
            topic: "wayfold.events".into(),
            dead_letter_topic: "wayfold.dead-letters".into(),
            notice_topic: "wayfold.notices".into(),
            access_topic: "wayfold.access".into(),
            pulse_topic: "wayfold.pulses".into(),
            report_topic: "wayfold.reports".into(),
            unread_topic: "wayfold.unread-frames".into(),
            group: "wayfold".into(),
            partitions: positive(64_u16),
            replicas: positive(3_u16),
            min_in_sync: positive(2_u16),
            retention: 7 * DAY,
            delivery_timeout: Duration::from_secs(4),
            max_queued_records: positive(500_000_u32),
        }
    }
}

impl Default for Gateway {
    fn default() -> Self {
        Self {
            listen: loopback(8080),
            tls: false,
            proxy_protocol: false,
            token: Secret::default(),
            max_body_bytes: 16 * MIB,
            max_unpacked_bytes: 32 * MIB,
            max_events: 50_000,
            max_buffered_bytes: 256 * MIB,
            provider_events_per_s: positive(100_000_u32),
        }
    }
}

impl Default for Processor {
    fn default() -> Self {
        Self {
            lanes: positive(4_usize),
            correction_lanes: positive(2_usize),
            batch_events: positive(20_000_usize),
            batch_wait: Duration::from_millis(100),
            look_back: Duration::from_secs(30 * 60),
            look_back_events: 10,
            state_rows_per_s: 5_000,
            max_state_age: Duration::from_secs(10 * 60),
            write_through: false,
            session_timeout: Duration::from_secs(10),
        }
    }
}

impl Default for Warnings {
    fn default() -> Self {
        let minutes = Duration::from_mins;
        Self { rest_lead: minutes(15), silence: minutes(30), feed_silence: minutes(10), max_age: minutes(15) }
    }
}

impl Warnings {
    /// Short enough for a feed to be known dead before its vehicles are silent.
    pub fn dead_feed_s(&self) -> i64 {
        self.feed_silence.min(self.silence / 2).as_secs().max(1) as i64
    }

    /// Whether driving that went on until `end` is about to pass its limit, and a warning can still help.
    pub fn rest_is_due(&self, driving_s: i64, end: i64, rules: &RuleSet, now: i64) -> bool {
        let left_s = rules.at(end).rules.continuous_driving_s - driving_s;
        now - end <= self.max_age.as_secs() as i64 && (0..=self.rest_lead.as_secs() as i64).contains(&left_s)
    }
}

impl Default for Api {
    fn default() -> Self {
        Self {
            listen: loopback(8081),
            tls: false,
            proxy_protocol: false,
            token: Secret::default(),
            connections: positive(8_usize),
        }
    }
}

impl Default for Ops {
    fn default() -> Self {
        Self { listen: loopback(9464), tls: false, log: "info".into(), log_json: false, otlp_metrics_url: None }
    }
}

/// The value of a setting without a default, or how to give it.
fn required<'a>(value: &'a str, key: &str) -> Result<&'a str> {
    let variable = key.to_uppercase().replace('.', "__");
    ensure!(!value.trim().is_empty(), "{key} is not set; put it in the --config file or in WAYFOLD_{variable}");
    Ok(value.trim())
}

impl Kafka {
    pub fn brokers(&self) -> Result<&str> {
        required(&self.brokers, "kafka.brokers")
    }
}

impl Gateway {
    pub fn port(&self) -> Port {
        Port { listen: self.listen, tls: self.tls, proxy_protocol: self.proxy_protocol }
    }
}

impl Api {
    pub fn port(&self) -> Port {
        Port { listen: self.listen, tls: self.tls, proxy_protocol: self.proxy_protocol }
    }
}

impl Ops {
    pub fn port(&self) -> Port {
        Port { tls: self.tls, ..Port::plain(self.listen) }
    }
}

impl Processor {
    pub fn look_back(&self) -> LookBack {
        LookBack { seconds: self.look_back.as_secs().min(u32::MAX.into()) as i64, events: self.look_back_events }
    }
}

impl Database {
    pub fn url(&self) -> Result<&str> {
        required(&self.url.0, "database.url")
    }
}

impl Secret {
    pub fn token(&self, key: &str) -> Result<&str> {
        let token = required(&self.0, key)?;
        ensure!(token.len() >= MIN_TOKEN_CHARS, "{key} must have at least {MIN_TOKEN_CHARS} characters");
        Ok(token)
    }
}
