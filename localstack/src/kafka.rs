//! One Apache Kafka node in KRaft mode, from jars that Maven fetches into the user's cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use crate::child::{Child, Signals, run};
use crate::cluster::{self, Member};
use crate::{INSTALL_HINT, Options, free_port, kept_secret, maven, on_free_port, private_dir};

const VERSION: &str = "4.4.0";
const MIN_JAVA: u32 = 17;
const USUAL_PORT: u16 = 9092;
pub(crate) const CLUSTER_ID: &str = "cluster-id";

pub struct Kafka {
    dir: PathBuf,
    jars: PathBuf,
    port: u16,
    sync: bool,
    /// `None` for a node that is its own quorum.
    member: Option<Member>,
    child: Option<Child>,
}

impl Kafka {
    pub(crate) fn start(dir: &Path, options: &Options) -> Result<Self> {
        on_free_port(options.usual_ports.then_some(USUAL_PORT), |port| {
            Self::start_on(dir, port, options.sync_kafka, None)
        })
    }

    pub(crate) fn start_on(dir: &Path, port: u16, sync: bool, member: Option<Member>) -> Result<Self> {
        check_java()?;
        let jars = maven::jars("kafka", VERSION, include_str!("../kafka/pom.xml")).context("cannot fetch Kafka")?;
        private_dir(dir)?;
        let mut kafka = Self { dir: dir.into(), jars, port, sync, member, child: None };
        kafka.resume().map(|()| kafka)
    }

    pub fn brokers(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn is_running(&self) -> bool {
        self.child.as_ref().is_some_and(Child::is_running)
    }

    pub fn stop(&mut self) {
        self.child = None;
    }

    /// For freezing and waking it.
    pub fn signal(&self, signal: Signal) {
        self.child.iter().for_each(|child| _ = child.signal(signal));
    }

    /// Starts it on its port and data.
    pub fn resume(&mut self) -> Result<()> {
        let place = self.member.as_ref().map_or_else(|| self.own_quorum(), |member| Ok(member.properties()))?;
        let mut properties = format!("{}{place}", include_str!("../kafka/server.properties"));
        if self.sync {
            properties.push_str("log.flush.interval.messages=1\n");
        }
        fs::write(self.dir.join("server.properties"), properties)?;
        fs::write(self.dir.join("log4j2.properties"), include_str!("../kafka/log4j2.properties"))?;
        if !self.dir.join("data/meta.properties").exists() {
            // Any 22 hexadecimal digits are a cluster id.
            let keeper = self.member.as_ref().map_or(&self.dir, |member| &member.cluster_dir);
            let cluster_id = &kept_secret(&keeper.join(CLUSTER_ID))?[..22];
            self.tool("kafka.tools.StorageTool", &["format", "-t", cluster_id, "-c", "server.properties"])?;
        }
        let mut broker = self.java();
        let (java_options, signals) = match self.member {
            Some(_) => (cluster::JAVA_OPTIONS, cluster::SIGNALS),
            None => (&["-Xmx1G"][..], Signals::USUAL),
        };
        broker.args(java_options).args(["kafka.Kafka", "server.properties"]);
        let child = Child::start(broker, signals, &self.dir.join("kafka.log"), "Kafka Server started");
        self.child = Some(child.context("Kafka")?);
        Ok(())
    }

    /// A static quorum is not recorded with the data, so the controller's port may change between runs.
    fn own_quorum(&self) -> Result<String> {
        let (broker, controller) = (self.brokers(), format!("127.0.0.1:{}", free_port(None)?));
        Ok(format!(
            "controller.quorum.voters=1@{controller}\nlisteners=PLAINTEXT://{broker},CONTROLLER://{controller}\n"
        ))
    }

    /// Runs one of Kafka's own command-line tools by its class, and returns what it printed.
    pub fn tool(&self, class: &str, arguments: &[&str]) -> Result<String> {
        run(self.java().arg("-XX:TieredStopAtLevel=1").arg(class).args(arguments))
    }

    /// Java with Kafka on its class path.
    pub fn java(&self) -> Command {
        let mut java = Command::new(java());
        java.current_dir(&self.dir).arg("-cp").arg(self.jars.join("*"));
        java.args([
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            "-Dfile.encoding=UTF-8",
            "-Dlog4j2.configurationFile=log4j2.properties",
        ]);
        java
    }
}

fn java() -> PathBuf {
    std::env::var_os("JAVA_HOME").map_or("java".into(), |home| Path::new(&home).join("bin/java"))
}

fn check_java() -> Result<()> {
    let printed = run(Command::new(java()).arg("-version"))?;
    let major = printed.split(" version \"").nth(1).and_then(|text| text.split(['.', '"', '-']).next()?.parse().ok());
    ensure!(major.is_some_and(|major: u32| major >= MIN_JAVA), "Kafka needs Java {MIN_JAVA} or later ({INSTALL_HINT})");
    Ok(())
}
