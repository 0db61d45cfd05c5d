//! From defaults, then a TOML file, then `WAYFOLD_SECTION__KEY` variables.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use config::{Environment, File, FileFormat};

use super::{Config, DAY};

impl Config {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Self::load_with(file, Environment::default())
    }

    /// Of another deployment, to which our variables do not apply.
    pub fn load_file_alone(file: &Path) -> Result<Self> {
        Self::load_with(Some(file), Environment::default().source(Some(Default::default())))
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
        let Self { kafka, gateway, devices, processor, warnings, .. } = self;
        ensure!(self.retention >= DAY, "retention must be at least a day");
        ensure!(kafka.min_in_sync <= kafka.replicas, "kafka.min_in_sync cannot exceed kafka.replicas");
        let topics = [
            &kafka.topic,
            &kafka.dead_letter_topic,
            &kafka.notice_topic,
            &kafka.access_topic,
            &kafka.pulse_topic,
            &kafka.report_topic,
            &kafka.unread_topic,
        ];
        ensure!(BTreeSet::from(topics).len() == topics.len(), "each of the kafka topics must have a name of its own");
        ensure!(
            [warnings.rest_lead, warnings.silence, warnings.feed_silence, warnings.max_age]
                .iter()
                .all(|time| (Duration::from_secs(1)..=DAY).contains(time)),
            "each of the warnings settings must be between a second and a day"
        );
        ensure!(
            [devices.login_timeout, devices.idle_timeout]
                .iter()
                .all(|time| (Duration::from_secs(1)..=7 * DAY).contains(time)),
            "devices.login_timeout and devices.idle_timeout must be between a second and a week"
        );
        ensure!(devices.closing_time <= Duration::from_secs(3600), "devices.closing_time must be at most an hour");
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
        let page = include_str!("../../../docs/configuration.md");
        for (section, value) in serde_json::to_value(Config::default()).unwrap().as_object().unwrap() {
            let keys = match value.as_object() {
                Some(table) => table.keys().map(|key| format!("{section}.{key}")).collect(),
                None => vec![section.clone()],
            };
            keys.iter().for_each(|key| assert!(page.contains(&format!("| `{key}` |")), "{key} is undocumented"));
        }
    }
}
