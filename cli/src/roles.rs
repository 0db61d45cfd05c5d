//! Runs one role, or the migration, as its own process.

use anyhow::Result;
use wayfold_api::Api;
use wayfold_gateway::{Gateway, Ports};
use wayfold_service::kafka::{Topics, ensure_topics};
use wayfold_service::listen::Listener;
use wayfold_service::telemetry::start_logs;
use wayfold_service::{Config, block_on, run_role};
use wayfold_store::{Setup, Store, Topic};

#[derive(Clone, Copy)]
pub enum Role {
    Gateway,
    Processor,
    Worker,
    Api,
}

pub fn run(role: Role, config: &Config) -> Result<()> {
    let name = match role {
        Role::Gateway => "gateway",
        Role::Processor => "processor",
        Role::Worker => "worker",
        Role::Api => "api",
    };
    run_role(name, config, async |health, shutdown| match role {
        Role::Gateway => Gateway::new(config)?.run(Ports::bind(config)?, health, shutdown).await,
        Role::Processor => wayfold_processor::run(config, health, shutdown).await,
        Role::Worker => wayfold_worker::run(config, health, shutdown).await,
        Role::Api => {
            Api::new(config)?.run(Listener::bind(config.api.port(), "api", &config.tls)?, health, shutdown).await
        }
    })
}

pub fn run_migration(config: &Config) -> Result<()> {
    start_logs(&config.ops)?;
    let Setup { topic, rules, .. } = block_on(migrate(config))?;
    println!("Ready: topic {} with {} partitions, rule set {}.", topic.name, topic.partitions, rules.name());
    Ok(())
}

pub async fn migrate(config: &Config) -> Result<Setup> {
    let rules = config.rules.as_deref().map(crate::files::rules).transpose()?;
    let store = Store::new(config.database.url()?, 1)?;
    let Topics { events, access, reports } = ensure_topics(config).await?;
    let topic = Topic { name: config.kafka.topic.clone(), id: events.id, partitions: events.partitions };
    let setup = store.migrate(&topic, rules.as_ref()).await?;
    store.lane().await?.fill_access_topic(&access.id).await?;
    store.lane().await?.bind_report_topic(&reports.id).await?;
    store.lane().await?.promise_retention(config.retention).await?;
    Ok(setup)
}
