//! One RabbitMQ node, for the tests of providers' queues.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::child::{Child, Signals};
use crate::{free_port, private_dir};

/// Debian's command on the `PATH` is a wrapper that runs the system's own node.
const DEBIAN_SERVER: &str = "/usr/lib/rabbitmq/bin/rabbitmq-server";
const LOOPBACK: &str = "127.0.0.1";

pub struct RabbitMq {
    command: Box<dyn Fn() -> Result<Child> + Send + Sync>,
    port: u16,
    node: Option<Child>,
    /// Erlang would otherwise start one that outlives us.
    _port_mapper: Child,
}

impl RabbitMq {
    pub fn start(dir: &Path) -> Result<Self> {
        private_dir(dir)?;
        let [port, mapper_port, node_port] = [free_port(None)?, free_port(None)?, free_port(None)?];
        let mut mapper = Command::new("epmd");
        mapper.args(["-d", "-address", LOOPBACK, "-port", &mapper_port.to_string()]);
        let mapper = Child::start(mapper, Signals::USUAL, &dir.join("epmd.log"), "epmd running");
        let _port_mapper = mapper.context("RabbitMQ is needed; `make test-extra` installs it")?;
        let dir = dir.to_owned();
        let command = move || {
            let mut node =
                Command::new(if Path::new(DEBIAN_SERVER).exists() { DEBIAN_SERVER } else { "rabbitmq-server" });
            node.current_dir(&dir).envs(["HOME", "RABBITMQ_MNESIA_BASE", "RABBITMQ_LOG_BASE"].map(|name| (name, &dir)));
            node.envs(
                ["CONF_ENV", "CONFIG", "ENABLED_PLUGINS"].map(|file| (format!("RABBITMQ_{file}_FILE"), dir.join(file))),
            );
            let ports =
                [("RABBITMQ_NODE_PORT", port), ("ERL_EPMD_PORT", mapper_port), ("RABBITMQ_DIST_PORT", node_port)];
            node.envs(ports.map(|(name, port)| (name, port.to_string()))).envs([
                ("RABBITMQ_NODENAME", "wayfold@localhost"),
                ("RABBITMQ_NODE_IP_ADDRESS", LOOPBACK),
                ("ERL_EPMD_ADDRESS", LOOPBACK),
                ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1}"),
                ("RABBITMQ_LOGS", "-"),
                // Makes the script become the node, so that signals reach it.
                ("RUNNING_UNDER_SYSTEMD", "true"),
            ]);
            Child::start(node, Signals::USUAL, &dir.join("rabbitmq.log"), "Server startup complete").context("RabbitMQ")
        };
        Ok(Self { node: Some(command()?), command: Box::new(command), port, _port_mapper })
    }

    pub fn url(&self) -> String {
        format!("amqp://guest:guest@{LOOPBACK}:{}/%2f", self.port)
    }

    /// Stops it in order, and starts it on its port and data.
    pub fn restart(&mut self) -> Result<()> {
        self.node = None;
        self.node = Some((self.command)()?);
        Ok(())
    }
}
