//! Settings, from defaults, then a TOML file, then `WAYFOLD_SECTION__KEY` variables.
//! `docs/configuration.md` describes each, and a test keeps it complete.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use config::{Environment, File, FileFormat};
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
    pub gateway: Gateway,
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
    pub token: Secret,
    pub max_body_bytes: usize,
    pub max_unpacked_bytes: usize,
    pub max_events: usize,
    pub max_buffered_bytes: usize,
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
    pub max_age: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    pub listen: SocketAddr,
    pub token: Secret,
    pub connections: NonZeroUsize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ops {
    pub listen: SocketAddr,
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
            gateway: Gateway::default(),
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
            token: Secret::default(),
            max_body_bytes: 16 * MIB,
            max_unpacked_bytes: 32 * MIB,
            max_events: 50_000,
            max_buffered_bytes: 256 * MIB,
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
        Self { rest_lead: minutes(15), silence: minutes(30), max_age: minutes(15) }
    }
}

impl Warnings {
    /// Whether driving that went on until `end` is about to pass its limit, and a warning can still help.
    pub fn rest_is_due(&self, driving_s: i64, end: i64, rules: &RuleSet, now: i64) -> bool {
        let left_s = rules.at(end).rules.continuous_driving_s - driving_s;
        now - end <= self.max_age.as_secs() as i64 && (0..=self.rest_lead.as_secs() as i64).contains(&left_s)
    }
}

impl Default for Api {
    fn default() -> Self {
        Self { listen: loopback(8081), token: Secret::default(), connections: positive(8_usize) }
    }
}

impl Default for Ops {
    fn default() -> Self {
        Self { listen: loopback(9464), log: "info".into(), log_json: false, otlp_metrics_url: None }
    }
}

impl Config {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Self::load_with(file, Environment::default())
    }

    fn load_with(file: Option<&Path>, variables: Environment) -> Result<Self> {
        let mut sources = config::Config::builder();
        if let Some(path) = file {
            let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            sources = sources.add_source(File::from_str(&text, FileFormat::Toml));
        }
        let variables = variables.prefix("WAYFOLD").prefix_separator("_").separator("__");
        let config = sources.add_source(variables).build().and_then(config::Config::try_deserialize::<Self>);
        let config = config.map_err(|error| {
            anyhow::anyhow!(
                "bad configuration, in the file or a WAYFOLD_ variable: {}",
                without_values(&error.to_string())
            )
        })?;
        config.check().context("bad configuration")?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        let Self { kafka, gateway, processor, warnings, .. } = self;
        ensure!(self.retention >= DAY, "retention must be at least a day");
        ensure!(kafka.min_in_sync <= kafka.replicas, "kafka.min_in_sync cannot exceed kafka.replicas");
        let topics =
            [&kafka.topic, &kafka.dead_letter_topic, &kafka.notice_topic, &kafka.access_topic, &kafka.pulse_topic];
        ensure!(BTreeSet::from(topics).len() == topics.len(), "each of the kafka topics must have a name of its own");
        ensure!(
            [warnings.rest_lead, warnings.silence, warnings.max_age]
                .iter()
                .all(|time| (Duration::from_secs(1)..=DAY).contains(time)),
            "each of the warnings settings must be between a second and a day"
        );
        ensure!(kafka.delivery_timeout >= Duration::from_secs(1), "kafka.delivery_timeout must be at least 1s");
        ensure!(
            gateway.max_events <= kafka.max_queued_records.get() as usize,
            "gateway.max_events cannot exceed kafka.max_queued_records, or a full request would never fit"
        );
        ensure!(
            gateway.max_body_bytes.saturating_add(gateway.max_unpacked_bytes) <= gateway.max_buffered_bytes,
            "gateway.max_buffered_bytes must hold gateway.max_body_bytes and gateway.max_unpacked_bytes together"
        );
        ensure!(
            (Duration::from_secs(1)..=DAY).contains(&processor.max_state_age),
            "processor.max_state_age must be between a second and a day"
        );
        ensure!(
            (Duration::from_millis(1)..=Duration::from_millis(200)).contains(&processor.batch_wait),
            "processor.batch_wait must be between 1ms and 200ms"
        );
        Ok(())
    }
}

/// A syntax error shows its line, and a type error quotes its value. Either may be a secret.
fn without_values(error: &str) -> String {
    let error = error.lines().filter(|line| !line.contains(" |")).collect::<Vec<_>>().join(": ");
    match error.split_once("string \"").and_then(|(before, rest)| Some((before, rest.rsplit_once('"')?.1))) {
        Some((before, after)) => format!("{before}text{after}"),
        None => error,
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

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let saved = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&saved, file).unwrap();
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Config::load_with(Some(saved.path()), Environment::default().source(Some(variables)))
    }

    fn error(file: &str, variables: &[(&str, &str)]) -> String {
        format!("{:#}", load(file, variables).unwrap_err())
    }

    #[test]
    fn variables_win_over_the_file_and_the_file_over_defaults() {
        let file = "\u{feff}[processor]\r\nlanes = 2\r\nbatch_wait = \"50ms\"";
        let variables = [("WAYFOLD_PROCESSOR__LANES", "9"), ("WAYFOLD_API__TOKEN", "0000000000000007")];
        let config = load(file, &variables).unwrap();
        assert_eq!((config.processor.lanes.get(), config.processor.batch_wait.as_millis()), (9, 50));
        assert_eq!(config.api.token.token("api.token").unwrap(), "0000000000000007");
        assert_eq!((config.kafka.replicas.get(), config.kafka.min_in_sync.get()), (3, 2));
    }

    #[test]
    fn unknown_keys_and_impossible_values_are_refused_by_name() {
        assert!(error("[kafka]\nbroker = \"x\"", &[]).contains("broker"));
        assert!(error("", &[("WAYFOLD_GATEWAY__TOKN", "x")]).contains("tokn"));
        assert!(error("[processor]\nlanes = 0", &[]).contains("lanes"));
        assert!(error("[kafka]\nreplicas = 1", &[]).contains("min_in_sync"));
    }

    #[test]
    fn secrets_stay_out_of_errors_and_debug_output() {
        let message = error("[api]\ntoken = hunter2hunter2hunter2", &[]);
        assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
        let message = error("", &[("WAYFOLD_DATABASE", "postgres://u:hunter2@h/d")]);
        assert!(message.contains("database") && !message.contains("hunter2"), "{message}");
        let config = load("[database]\nurl = \"postgres://u:hunter2@h/d\"", &[]).unwrap();
        assert!(!format!("{config:?}").contains("hunter2"));
    }

    #[test]
    fn every_setting_is_documented() {
        let page = include_str!("../../docs/configuration.md");
        for (section, value) in serde_json::to_value(Config::default()).unwrap().as_object().unwrap() {
            let keys = match value.as_object() {
                Some(table) => table.keys().map(|key| format!("{section}.{key}")).collect(),
                None => vec![section.clone()],
            };
            keys.iter().for_each(|key| assert!(page.contains(&format!("| `{key}` |")), "{key} is undocumented"));
        }
    }
}
