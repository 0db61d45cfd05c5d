//! The step from one generation of the topic to the next: close it, empty the journal, and move every vehicle.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wayfold_proto::partition_of;

use crate::partitions::overtaken;
use crate::pool::Frame;
use crate::values::vehicle;
use crate::{Lane, Result, Setup, Topic, columns};

const IDS_PER_STATEMENT: usize = 100_000;

/// Each goes by the temporary table `home`, and takes the new generation as its parameter.
const MOVES: [&str; 2] = [
    // No row has an event of the new generation. Its slots can be dealt anew, since the journal is empty.
    "update vehicle_state s set generation = $1, partition = h.partition, slot = h.slot, last_event_seq = -1
     from (
         select vehicle_id, h.partition, row_number() over (partition by h.partition order by s.slot) - 1 as slot
         from home h join vehicle_state s using (vehicle_id)
     ) h where s.vehicle_id = h.vehicle_id",
    "update correction c set generation = $1, partition = h.partition from home h where c.vehicle_id = h.vehicle_id",
];

impl Lane {
    /// While it is closed, no processor claims a partition. Those that own one go on until they are fenced.
    pub async fn set_closing(&mut self, setup: &Setup, closing: bool) -> Result<()> {
        let sql = "update topic_generation set closing = $2 where generation = $1";
        self.alone(sql, &[&setup.generation, &closing]).await.map(drop)
    }

    /// Binds the database to `topic`. Partitions go on at their cursors, but for those that `restarts` gives another
    /// offset. False, and nothing has changed, if a journal is not empty.
    pub async fn next_topic_generation(
        &mut self,
        setup: &Setup,
        (topic, restarts): (&Topic, &BTreeMap<i32, i64>),
        (actor, action, detail): (&str, &str, &Value),
    ) -> Result<bool> {
        let generation = setup.generation + 1;
        self.transaction(Frame::LAW, async |lane| {
            let owners = "select from partition_owner where generation = $1 order by partition for update";
            if lane.query(owners, &[&setup.generation]).await?.is_empty() {
                return Err(overtaken());
            }
            if !lane.query("select from journal limit 1", &[]).await?.is_empty() {
                return Ok(false);
            }
            let sql = "insert into topic_generation (generation, topic, topic_id, partitions) values ($1, $2, $3, $4)";
            lane.execute(sql, &[&generation, &topic.name, &topic.id, &topic.partitions]).await?;
            let cursors = "select jsonb_agg(next_offset order by partition) from partition_owner";
            let cursors: Value = lane.query(cursors, &[]).await?[0].get(0);
            lane.carry_partitions(generation, topic.partitions, restarts).await?;
            lane.move_vehicles(generation, topic.partitions).await?;
            let detail = json!({"generation": generation, "cursors": cursors, "restarts": restarts, "order": detail});
            lane.audit(actor, action, &[("topic".into(), detail)]).await?;
            Ok(true)
        })
        .await
    }

    async fn carry_partitions(&self, generation: i32, partitions: i32, restarts: &BTreeMap<i32, i64>) -> Result<()> {
        // Vehicles change partitions, so each must count as far behind as the furthest.
        let carry = "with behind as (
                         select min(rule_generation) as rules, min(silence_judged_until) as silence from partition_owner
                     ), added as (
                         insert into partition_owner (generation, partition, rule_generation, silence_judged_until)
                         select $1, n, rules, silence
                         from behind, generate_series((select count(*)::int4 from partition_owner), $2::int4 - 1) n
                     )
                     update partition_owner set generation = $1, epoch = epoch + 1, flushed_offset = next_offset,
                         rule_generation = rules, silence_judged_until = silence from behind";
        self.execute(carry, &[&generation, &partitions]).await?;
        let restart = "update partition_owner o
                       set earlier_offsets = earlier_offsets + next_offset - r.start, next_offset = r.start,
                           flushed_offset = r.start, last_record = null, replaying_at = null
                       from unnest($1::int4[], $2::int8[]) r (partition, start) where o.partition = r.partition";
        let restarts: Vec<_> = restarts.iter().collect();
        self.execute(restart, columns!(restarts, |&(partition, start)| [partition, start])).await.map(drop)
    }

    async fn move_vehicles(&self, generation: i32, partitions: i32) -> Result<()> {
        // Not through the cache of statements, since the table ends with the transaction.
        let client = self.client();
        let known = "select vehicle_id from vehicle_state union select id from registry where kind = 'vehicles'
                     union select vehicle_id from class_change
                     union select vehicle_id from reassignment where vehicle_id is not null";
        let home = r#"create temporary table home (vehicle_id text collate "C", partition integer) on commit drop"#;
        client.batch_execute(home).await?;
        for rows in self.query(known, &[]).await?.chunks(IDS_PER_STATEMENT) {
            let ids: Vec<&str> = rows.iter().map(|row| row.get(0)).collect();
            let homes = ids.iter().map(|id| Ok(partition_of(&vehicle(id)?, partitions))).collect::<Result<Vec<_>>>()?;
            client.execute("insert into home select unnest($1::text[]), unnest($2::int4[])", &[&ids, &homes]).await?;
        }
        client.batch_execute("analyze home").await?;
        for sql in MOVES {
            client.execute(sql, &[&generation]).await?;
        }
        for (table, id) in [("registry", "id"), ("class_change", "vehicle_id"), ("reassignment", "vehicle_id")] {
            let sql = format!(
                "update {table} t set partition = h.partition from home h
                 where t.{id} = h.vehicle_id and t.partition <> h.partition"
            );
            client.batch_execute(&sql).await?;
        }
        Ok(())
    }
}
