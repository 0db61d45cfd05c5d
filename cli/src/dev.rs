//! `wayfold dev`: the whole system on loopback, with its data under one folder.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use wayfold_api::Api;
use wayfold_gateway::{Gateway, Ports};
use wayfold_localstack::{Folder, Options, Stack, free_port, kept_secret, write_private};
use wayfold_protocols::{PROTOCOLS, osmand};
use wayfold_service::config::{Port, Secret, loopback};
use wayfold_service::http::serve;
use wayfold_service::listen::Listener;
use wayfold_service::telemetry::Telemetry;
use wayfold_service::{Config, Health, block_on, shutdown_on_signal};

use crate::demo;
use crate::ops::retention::run_unattended;
use crate::roles::migrate;

const PARTITIONS: NonZeroU16 = NonZeroU16::new(8).unwrap();
const ADDRESSES_FILE: &str = "dev.json";
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    /// Where all data is kept. A later run on the same folder carries on
    #[arg(long, default_value = ".wayfold")]
    dir: PathBuf,
    /// Send a simulated fleet with a day of history, and keep it moving
    #[arg(long)]
    demo: bool,
    /// A built-in rule set (vn, anywhere, three-fix) or a file [default: the folder's own; vn for a new one]
    #[arg(long, value_name = "NAME|FILE")]
    rules: Option<String>,
    /// Leave the processor out, to run your own or to rewind the group
    #[arg(long, conflicts_with = "demo")]
    no_processor: bool,
}

/// The contents of `dev.json`.
#[derive(serde::Serialize)]
pub struct Addresses {
    pub ingest_url: String,
    pub api_url: String,
    ops_url: String,
    pub token: String,
    pub database_url: String,
    kafka_brokers: String,
    config: PathBuf,
    /// Of the device protocols that are listening.
    ports: BTreeMap<&'static str, u16>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut config = Config::load(None)?;
    config.rules = arguments.rules.clone().or(config.rules);
    // Fails on a bad name before the servers are started for nothing.
    config.rules.as_deref().map(crate::files::rules).transpose()?;
    let telemetry = Telemetry::start(&config.ops, "dev")?;
    block_on(async {
        let shutdown = shutdown_on_signal()?;
        let folder = Folder::lock(&arguments.dir)?;
        // Its presence means "ready", and a crash leaves it behind.
        let withdraw = {
            let file = folder.path.join(ADDRESSES_FILE);
            move || std::fs::remove_file(&file).ok()
        };
        withdraw();
        tracing::info!(dir = %folder.path.display(), "starting Kafka and PostgreSQL");
        let stack = block_in_place(|| {
            Stack::start(folder, &Options { usual_ports: true, sync_kafka: true, ..Options::default() })
        })?;
        let outcome = serve_all(arguments, config, &stack, &telemetry, shutdown).await;
        withdraw();
        tracing::info!("stopping Kafka and PostgreSQL");
        block_in_place(|| drop(stack));
        outcome
    })
}

async fn serve_all(
    arguments: &Arguments,
    mut config: Config,
    stack: &Stack,
    telemetry: &Telemetry,
    shutdown: CancellationToken,
) -> Result<()> {
    let dir = &stack.folder.path;
    let token = Secret(kept_secret(&dir.join("token"))?);
    (config.gateway.token, config.api.token) = (token.clone(), token.clone());
    (config.devices.secret, config.devices.accept_unregistered) =
        (Secret(kept_secret(&dir.join("device-secret"))?), true);
    (config.devices.fixes_per_s, config.gateway.provider_events_per_s) = (NonZeroU32::MAX, NonZeroU32::MAX);
    config.database.url = Secret(stack.postgres.url());
    config.kafka.brokers = stack.kafka.brokers();
    (config.kafka.partitions, config.kafka.replicas, config.kafka.min_in_sync) =
        (PARTITIONS, NonZeroU16::MIN, NonZeroU16::MIN);
    // After a crash, the group waits this long for the member that is gone.
    config.processor.session_timeout = Duration::from_secs(6);
    migrate(&config).await?;

    let (gateway, api, ops) = listen(&mut config)?;
    let url = |listener: &Listener| format!("http://{}", listener.address());
    let addresses = Addresses {
        ingest_url: url(&gateway.http),
        api_url: url(&api),
        ops_url: url(&ops),
        token: token.0,
        database_url: stack.postgres.url(),
        kafka_brokers: stack.kafka.brokers(),
        config: dir.join("wayfold.toml"),
        ports: gateway.devices().map(|(protocol, address)| (protocol, address.port())).collect(),
    };
    // The database knows its rules, and a path to them might not hold for the next reader of this file.
    write_private(&addresses.config, &toml::to_string(&Config { rules: None, ..config.clone() })?)?;

    let health = Health::default();
    tokio::spawn(serve(ops, telemetry.routes(&health), shutdown.clone()));
    let (gateway_role, api_role) = (Gateway::new(&config)?, Api::new(&config)?);
    let processor = async {
        if arguments.no_processor {
            shutdown.cancelled().await;
            return Ok(());
        }
        wayfold_processor::run(&config, &health, shutdown.clone()).await
    };
    let attend = async {
        let work = async {
            tokio::try_join!(watch(stack), announce(arguments, stack, &addresses, &health), run_unattended(&config))
        };
        shutdown.run_until_cancelled(work).await.transpose().map(drop)
    };
    let (gateway, api, processor, worker, attended) = tokio::join!(
        then_stop(gateway_role.run(gateway, &health, shutdown.clone()), &shutdown),
        then_stop(api_role.run(api, &health, shutdown.clone()), &shutdown),
        then_stop(processor, &shutdown),
        then_stop(wayfold_worker::run(&config, &health, shutdown.clone()), &shutdown),
        then_stop(attend, &shutdown),
    );
    attended.and(gateway).and(api).and(processor).and(worker)
}

/// Takes the usual ports on loopback, or any others where those are taken. Leaves the configuration with "any port" and
/// no device ports, so that a role started with it does not collide with ours.
fn listen(config: &mut Config) -> Result<(Ports, Listener, Listener)> {
    let usual_or_any = |usual| anyhow::Ok(loopback(if free_port(Some(usual))? == usual { usual } else { 0 }));
    // A protocol has one number for TCP and UDP.
    let mut numbers = BTreeMap::new();
    let usual_ports =
        PROTOCOLS.iter().map(|p| (p.name, p.usual_port, p.is_udp)).chain([(osmand::NAME, osmand::USUAL_PORT, false)]);
    for (name, usual, is_udp) in usual_ports {
        let address = loopback(*numbers.entry(usual).or_insert(free_port(Some(usual))?));
        let is_taken = is_udp && UdpSocket::bind(address).is_err();
        config.ports.insert(name.into(), Port::plain(if is_taken { loopback(0) } else { address }));
    }
    config.gateway.listen = usual_or_any(config.gateway.listen.port())?;
    (config.gateway.tls, config.gateway.proxy_protocol) = (false, false);
    let gateway = Ports::bind(config)?;
    (config.gateway.listen, config.ports) = (loopback(0), BTreeMap::new());
    let bind = |address: &mut SocketAddr, section| {
        let port = Port::plain(usual_or_any(std::mem::replace(address, loopback(0)).port())?);
        Listener::bind(port, section, &config.tls)
    };
    Ok((gateway, bind(&mut config.api.listen, "api")?, bind(&mut config.ops.listen, "ops")?))
}

/// When one part ends, for whatever reason, the others finish their work and end too.
async fn then_stop(part: impl Future<Output = Result<()>>, shutdown: &CancellationToken) -> Result<()> {
    let _stop = shutdown.drop_guard_ref();
    part.await
}

async fn watch(stack: &Stack) -> Result<()> {
    loop {
        ensure!(stack.kafka.is_running(), "Kafka has stopped; see kafka/kafka.log in the data folder");
        ensure!(stack.postgres.is_running(), "PostgreSQL has stopped; see postgres/postgres.log in the data folder");
        tokio::time::sleep(POLL).await;
    }
}

async fn announce(arguments: &Arguments, stack: &Stack, addresses: &Addresses, health: &Health) -> Result<()> {
    let dir = &stack.folder.path;
    while !health.readiness_faults().is_empty() {
        tokio::time::sleep(POLL).await;
    }
    let fleet = if arguments.demo { Some(demo::send_history(addresses, dir).await?) } else { None };
    let file = dir.join(ADDRESSES_FILE);
    write_private(&file, &serde_json::to_string_pretty(addresses)?)?;
    println!("Wayfold is ready. Ctrl-C stops it.\n");
    println!("  Send events   {}/v1/events", addresses.ingest_url);
    let ports: Vec<_> = addresses.ports.iter().map(|(protocol, port)| format!("{protocol} {port}")).collect();
    println!("  Device ports  {}", ports.join(", "));
    println!("  API           {}", addresses.api_url);
    println!("  Metrics       {}/metrics", addresses.ops_url);
    println!("  Token         {}", addresses.token);
    println!("  All of these  {}\n", file.display());
    match fleet {
        Some(fleet) => {
            demo::print_examples(addresses, &stack.postgres.program("psql"));
            demo::keep_moving(fleet, addresses).await
        }
        None => Ok(()),
    }
}
