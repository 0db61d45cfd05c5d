//! The schema, and the rule set and topic that a database is bound to.

use wayfold_journey::RuleSet;

use crate::law::insert_rule_set;
use crate::pool::Frame;
use crate::{Error, Lane, Result, Store};

refinery::embed_migrations!("../migrations");

/// "wayfold" in ASCII.
const MIGRATION_LOCK: i64 = 0x0077_6179_666f_6c64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    /// Kafka's id, which a topic that is deleted and made again does not keep.
    pub id: String,
    pub partitions: i32,
}

/// What all roles must agree on, which is why it is read from the database and not from their settings.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Of the newest change to rules, zones or classes.
    pub rule_generation: i32,
    pub rules: RuleSet,
    pub generation: i32,
    pub topic: Topic,
    /// Whether a command is preparing the next generation of the topic.
    pub is_closing: bool,
}

impl Setup {
    /// Offsets mean something only on the topic that they were read from.
    pub fn check_topic(&self, found: &Topic) -> Result<()> {
        let Topic { name, id, partitions } = &self.topic;
        let fault = if &found.name != name {
            format!("this database reads topic {name}, but kafka.topic is {}", found.name)
        } else if &found.id != id {
            format!(
                "topic {name} is not the one that this database has read: it was made again, or this is another cluster; \
                 see `wayfold accept-gap`"
            )
        } else if found.partitions != *partitions {
            format!(
                "topic {name} now has {} partitions instead of {partitions}, which moves vehicles; see `wayfold repartition`",
                found.partitions
            )
        } else {
            return Ok(());
        };
        Err(Error::Setup(fault))
    }

    pub fn check_name(&self, name: &str) -> Result<()> {
        self.check_topic(&Topic { name: name.into(), ..self.topic.clone() })
    }

    pub fn check_open(&self) -> Result<()> {
        let fault = "`wayfold repartition` or `accept-gap` is under way; if it was interrupted, run it again";
        if self.is_closing { Err(Error::Setup(fault.into())) } else { Ok(()) }
    }

    pub fn check_rules(&self, wanted: &RuleSet) -> Result<()> {
        if wanted.clone().with_speed_zones(self.rules.speed_zones().clone()).differs_from(&self.rules).is_none() {
            return Ok(());
        }
        Err(Error::Setup(format!(
            "this database's results follow rule set {}, and the values of {} differ; `wayfold rules publish` changes them",
            self.rules.name(),
            wanted.name()
        )))
    }
}

impl Store {
    /// Brings the schema up to date, and binds a new database to `topic` and `rules`. Runs take turns.
    pub async fn migrate(&self, topic: &Topic, rules: Option<&RuleSet>) -> Result<Setup> {
        let mut lane = self.lane().await?;
        lane.close_when_dropped();
        lane.execute("select pg_advisory_lock($1)", &[&MIGRATION_LOCK]).await?;
        let encoding: String = lane.query("show server_encoding", &[]).await?[0].get(0);
        if encoding != "UTF8" {
            return Err(Error::Setup(format!("the database's encoding must be UTF8, not {encoding}")));
        }
        let client: &mut tokio_postgres::Client = lane.client_mut();
        let migrated = migrations::runner().set_migration_table_name("schema_version").run_async(client).await;
        migrated.map_err(|error| Error::Setup(format!("cannot migrate: {error}")))?;

        let default = RuleSet::built_in(RuleSet::DEFAULT).expect("the default is built in");
        lane.execute("begin", &[]).await?;
        let first = "insert into law_change (generation, cause, made_by) values (1, 'rule_change', 'migrate')
                     on conflict do nothing";
        if lane.execute(first, &[]).await? == 1 {
            insert_rule_set(&lane, 1, rules.unwrap_or(&default), "migrate").await?;
        }
        lane.execute(
            "with topic as (
                 insert into topic_generation (generation, topic, topic_id, partitions) values (1, $1, $2, $3)
                 on conflict do nothing returning generation, partitions
             )
             insert into partition_owner (generation, partition)
             select generation, generate_series(0, partitions - 1) from topic",
            &[&topic.name, &topic.id, &topic.partitions],
        )
        .await?;
        lane.execute("commit", &[]).await?;
        let setup = read(&lane).await?;
        setup.check_topic(topic)?;
        // Once another set has been published, the configured one is only history.
        if lane.query("select from rule_set where generation > 1", &[]).await?.is_empty() {
            rules.map_or(Ok(()), |rules| setup.check_rules(rules))?;
        }
        Ok(setup)
    }

    pub async fn setup(&self) -> Result<Setup> {
        self.lane().await?.transaction(Frame::READ, read).await
    }
}

pub(crate) async fn read(lane: &Lane) -> Result<Setup> {
    let unmigrated = || Error::Setup("the database's schema is missing or too old; run wayfold migrate".into());
    let needed = migrations::runner().get_migrations().iter().map(refinery::Migration::version).max();
    if !lane.query("select to_regclass('schema_version') is not null", &[]).await?[0].get::<_, bool>(0)
        || lane.query("select max(version) from schema_version", &[]).await?[0].get::<_, Option<i32>>(0) < needed
    {
        return Err(unmigrated());
    }
    let newest = "select generation, topic, topic_id, partitions, closing from topic_generation order by generation desc limit 1";
    let row = lane.query(newest, &[]).await?.pop().ok_or_else(unmigrated)?;
    let (rule_generation, rules) = lane.newest_law().await?;
    let topic = Topic { name: row.get(1), id: row.get(2), partitions: row.get(3) };
    Ok(Setup { rule_generation, rules, generation: row.get(0), topic, is_closing: row.get(4) })
}
