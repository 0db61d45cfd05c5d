//! A PostgreSQL cluster of our own, run by the newest server that is installed.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use crate::child::{Child, Signals, run};
use crate::{INSTALL_HINT, Options, cache_dir, kept_secret, on_free_port, private_dir};

const MIN_VERSION: u32 = 15;
const USUAL_PORT: u16 = 5432;
const ROLE: &str = "wayfold";
const COPY: &str = "data.copy";
const SIGNALS: Signals = Signals { stop: Signal::SIGINT, crash: Signal::SIGQUIT };

pub struct Postgres {
    server: Server,
    password: String,
    settings: Vec<String>,
    port: u16,
    child: Option<Child>,
}

/// The programs, and how to run them on one cluster.
struct Server {
    dir: PathBuf,
    bin: PathBuf,
    /// Arguments to `setpriv`, when we are root: PostgreSQL refuses to be.
    demotion: Vec<String>,
}

impl Postgres {
    pub(crate) fn start(dir: &Path, options: &Options) -> Result<Self> {
        on_free_port(options.usual_ports.then_some(USUAL_PORT), |port| Self::start_on(dir, port, options))
    }

    pub fn start_on(dir: &Path, port: u16, options: &Options) -> Result<Self> {
        private_dir(dir)?;
        let password = kept_secret(&dir.join("password"))?;
        let server = Server::for_cluster(dir)?;
        if !dir.join("data").exists() {
            server.create_cluster().context("cannot create the PostgreSQL cluster")?;
        }
        let mut postgres = Self { server, password, settings: options.postgres_settings.clone(), port, child: None };
        postgres.resume().map(|()| postgres)
    }

    /// The URL of the database that every cluster starts with.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("postgresql://{ROLE}:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    /// A client program of this server, such as `psql`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.server.bin.join(name)
    }

    pub fn is_running(&self) -> bool {
        self.child.as_ref().is_some_and(Child::is_running)
    }

    /// Ends it without a checkpoint, so that the next start recovers from the log.
    pub fn crash(&mut self) {
        self.child.take().into_iter().for_each(Child::crash);
    }

    /// Copies the running cluster, in place of any earlier copy.
    pub fn back_up(&self) -> Result<()> {
        let copy = self.server.dir.join(COPY);
        if copy.exists() {
            fs::remove_dir_all(&copy)?;
        }
        let mut backup = self.server.command("pg_basebackup");
        backup.args(["--host=127.0.0.1", "--port", &self.port.to_string(), "--username", ROLE]);
        backup.args(["--checkpoint=fast", "--no-sync", "--no-manifest", "--pgdata"]).arg(copy);
        run(backup.env("PGPASSWORD", &self.password)).map(drop)
    }

    /// Crashes it, and starts the copy on its port. All that was committed since is gone.
    pub fn restore(&mut self) -> Result<()> {
        let [data, copy] = ["data", COPY].map(|name| self.server.dir.join(name));
        ensure!(copy.exists(), "PostgreSQL has no copy to restore");
        self.crash();
        fs::remove_dir_all(&data)?;
        fs::rename(copy, data)?;
        self.resume()
    }

    /// Starts it on its port and data.
    pub fn resume(&mut self) -> Result<()> {
        let mut server = self.server.command("postgres");
        server.arg("-D").arg(self.server.dir.join("data")).args(["-p", &self.port.to_string()]);
        let fixed = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC"];
        for setting in fixed.into_iter().chain(self.settings.iter().map(String::as_str)) {
            server.args(["-c", setting]);
        }
        let child = Child::start(server, SIGNALS, &self.server.dir.join("postgres.log"), "ready to accept connections");
        self.child = Some(child.context("PostgreSQL")?);
        Ok(())
    }
}

impl Server {
    fn for_cluster(dir: &Path) -> Result<Self> {
        let installed = installed();
        let bin = match fs::read_to_string(dir.join("data/PG_VERSION")) {
            Ok(made_by) => {
                installed.into_iter().find(|(version, _)| version.to_string() == made_by.trim()).with_context(|| {
                    format!("{} was made by PostgreSQL {}, which is not installed", dir.display(), made_by.trim())
                })
            }
            Err(_) => installed
                .into_iter()
                .filter(|(version, _)| *version >= MIN_VERSION)
                .max()
                .with_context(|| format!("PostgreSQL {MIN_VERSION} or later is not installed ({INSTALL_HINT})")),
        };
        let mut server = Self { dir: dir.into(), bin: bin?.1, demotion: Vec::new() };
        if geteuid().is_root() {
            server.demotion = server.demotion()?;
        }
        Ok(server)
    }

    /// The least privilege with which another user reaches the programs and the data, either of which may
    /// lie under a folder that only root can enter.
    fn demotion(&self) -> Result<Vec<String>> {
        let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
        let user = user.context("there is no user postgres or nobody to run PostgreSQL as")?;
        for path in [self.dir.clone(), self.dir.join("password")] {
            chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        }
        let plain = format!("--reuid={} --regid={} --clear-groups --pdeathsig=keep", user.uid, user.gid);
        let with = |cap| format!("{plain} --securebits=+no_setuid_fixup --inh-caps=-all,+{cap} --ambient-caps=+{cap}");
        let reaches = |arguments: &Vec<String>| {
            let mut test = Command::new("setpriv");
            test.args(arguments).args(["test", "-x"]).arg(self.bin.join("postgres")).args(["-a", "-w"]).arg(&self.dir);
            run(&mut test).is_ok()
        };
        [plain.clone(), with("dac_read_search"), with("dac_override")]
            .iter()
            .map(|arguments| arguments.split(' ').map(str::to_owned).collect())
            .find(reaches)
            .with_context(|| {
                let (name, dir) = (&user.name, self.dir.display());
                format!("cannot run PostgreSQL as {name} in {dir}; install util-linux, or run as an ordinary user")
            })
    }

    fn command(&self, program: &str) -> Command {
        let program = self.bin.join(program);
        let mut command = Command::new(if self.demotion.is_empty() { program.as_path() } else { "setpriv".as_ref() });
        if !self.demotion.is_empty() {
            command.args(&self.demotion).arg(program);
        }
        // The log is read for readiness, so it must be in English.
        command.current_dir(&self.dir).env("LC_ALL", "C");
        command
    }

    /// Builds it aside, so that an interrupted attempt is never taken for a cluster.
    fn create_cluster(&self) -> Result<()> {
        let unfinished = self.dir.join("data.new");
        if unfinished.exists() {
            fs::remove_dir_all(&unfinished)?;
        }
        let mut initdb = self.command("initdb");
        initdb.args(["--username", ROLE, "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]);
        run(initdb.arg(&unfinished))?;
        Ok(fs::rename(unfinished, self.dir.join("data"))?)
    }
}

/// Each server's major version and folder of programs. `PG_BIN` names the only one to consider.
fn installed() -> Vec<(u32, PathBuf)> {
    let folders: Vec<PathBuf> = match std::env::var_os("PG_BIN") {
        Some(bin) => vec![bin.into()],
        None => {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let packaged = ["/usr/lib/postgresql", "/usr", "/opt/homebrew/opt", "/usr/local/opt"].map(PathBuf::from);
            let parents = packaged.into_iter().chain(cache_dir());
            let homes = parents.filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten();
            std::env::split_paths(&path).chain(homes.map(|home| home.path().join("bin"))).collect()
        }
    };
    let version = |bin: &Path| {
        let printed = run(Command::new(bin.join("postgres")).arg("--version")).ok()?;
        printed.split_whitespace().nth(2)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    let servers =
        folders.into_iter().filter_map(|bin| bin.canonicalize().ok()).filter(|bin| bin.join("initdb").exists());
    servers.filter_map(|bin| Some((version(&bin)?, bin))).collect()
}
