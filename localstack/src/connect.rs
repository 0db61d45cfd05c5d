//! Kafka Connect, standalone, with Debezium's JDBC sink: the stock sink that the benchmarks compare with.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result, bail, ensure};

use crate::child::{Child, Signals};
use crate::{Stack, maven, private_dir, write_private};

const DEBEZIUM_VERSION: &str = "3.6.0.Final";

pub struct Connect {
    child: Child,
}

impl Connect {
    /// Runs one connector. `worker` and `connector` are lines of a properties file. Blocks until the connector is
    /// created; its tasks take some seconds more.
    pub fn start(stack: &Stack, java_options: &[&str], worker: &str, connector: &str) -> Result<Self> {
        let jars = maven::jars("debezium-jdbc", DEBEZIUM_VERSION, include_str!("../connect/pom.xml"))
            .context("cannot fetch Debezium's JDBC sink")?;
        let dir = stack.folder.path.join("connect");
        private_dir(&dir.join("plugins"))?;
        // Jars that lie directly on the plugin path would each count as a plugin.
        let plugin = dir.join(format!("plugins/debezium-jdbc-{DEBEZIUM_VERSION}"));
        if !plugin.is_symlink() {
            symlink(jars, plugin)?;
        }
        let fixed = include_str!("../connect/worker.properties");
        let worker = format!("{fixed}bootstrap.servers={}\n{worker}", stack.kafka.brokers());
        fs::write(dir.join("worker.properties"), worker)?;
        fs::write(dir.join("log4j2.properties"), include_str!("../connect/log4j2.properties"))?;
        write_private(&dir.join("connector.properties"), connector)?;

        let mut java = stack.kafka.java();
        java.current_dir(&dir).args(java_options);
        java.args(["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties"]);
        let child = Child::start(java, Signals::USUAL, &dir.join("connect.log"), "Created connector");
        Ok(Self { child: child.context("Kafka Connect")? })
    }

    /// Fails if it has ended or logged an error. The process outlives a failed task, so waiting would never end.
    pub fn check(&self) -> Result<()> {
        ensure!(self.child.is_running(), "Kafka Connect has ended. {}", self.child.log_tail());
        if self.child.logged().contains(" ERROR ") {
            bail!("Kafka Connect has failed. {}", self.child.log_tail());
        }
        Ok(())
    }
}
