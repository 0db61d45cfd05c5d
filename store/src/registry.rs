//! Vehicles, drivers, operators, devices and providers, with their dates.

use std::ops::Range;

use futures_util::TryStreamExt;
use serde_json::json;
use tokio_postgres::Row;
use tokio_postgres::types::Json;
use wayfold_input::registry::{Entries, Entry, Kind, MAX_ENTRIES_PER_ID, class_history, overlay};
use wayfold_journey::{Cause, ClassHistory, Law, RuleSet, VehicleId, changed_span};
use wayfold_proto::partition_of;

use crate::pool::Frame;
use crate::values::{seconds_in, time, vehicle};
use crate::{Claim, Error, Lane, Result, columns, setup};

const IDS_PER_STATEMENT: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    /// The given entries are laid over an id's stored ones.
    Add,
    /// They are its whole history.
    Replace,
    /// They count only for an id that has none.
    IfUnknown,
}

fn add(entries: &mut Entries, row: &Row) -> Result<()> {
    let (from, until) = (seconds_in(row, "valid_from"), seconds_in(row, "valid_until"));
    let Json(attributes) = row.try_get("attributes")?;
    entries.entry(row.get("id")).or_default().push(Entry { from, until, attributes });
    Ok(())
}

fn entries_of(rows: &[Row]) -> Result<Entries> {
    let mut entries = Entries::new();
    rows.iter().try_for_each(|row| add(&mut entries, row))?;
    Ok(entries)
}

impl Lane {
    pub async fn entries(&self, kind: Kind, ids: &[&str]) -> Result<Entries> {
        let sql = "select * from registry where kind = $1 and id = any($2) order by id, valid_from";
        entries_of(&self.query(sql, &[&kind.name(), &ids]).await?)
    }

    /// The ids after `after`. For an operator, only its own entries.
    pub async fn entries_page(
        &mut self,
        kind: Kind,
        operator: Option<&str>,
        after: &str,
        limit: i64,
    ) -> Result<Entries> {
        let own = match (operator, kind) {
            (None, _) => "$2::text is null",
            (_, Kind::Operators) => "id = $2",
            _ => "attributes->>'operator_id' = $2",
        };
        let sql = format!(
            "select * from registry where kind = $1 and {own} and id = any(array(
                 select distinct id from registry where kind = $1 and {own} and id > $3 order by id limit $4
             )) order by id, valid_from"
        );
        let read = async |lane: &Self| lane.query(&sql, &[&kind.name(), &operator, &after, &limit]).await;
        entries_of(&self.transaction(Frame::READ, read).await?)
    }

    /// When a vehicle or a driver was this operator's, with adjoining entries joined.
    pub async fn tenure(&self, kind: Kind, id: &str, operator: &str) -> Result<Vec<Range<i64>>> {
        let mut spans = Vec::<Range<i64>>::new();
        let entries = self.entries(kind, &[id]).await?.into_values().flatten();
        for entry in entries.filter(|entry| entry.attributes.get("operator_id").is_some_and(|owner| owner == operator))
        {
            match spans.last_mut().filter(|last| last.end == entry.from) {
                Some(last) => last.end = entry.until,
                None => spans.push(entry.from..entry.until),
            }
        }
        Ok(spans)
    }

    pub async fn law_of(&self, id: &VehicleId, rules: &RuleSet) -> Result<Law> {
        let entries = self.entries(Kind::Vehicles, &[id.as_str()]).await?.into_values().next().unwrap_or_default();
        Ok(rules.law_of(&class_history(&entries)))
    }

    /// Of every registered vehicle of the partition.
    pub async fn load_classes(&mut self, claim: &Claim) -> Result<Vec<(VehicleId, ClassHistory)>> {
        let sql = "select id, valid_from, valid_until, jsonb_strip_nulls(jsonb_build_object('class', attributes->'class')) as attributes
                   from registry where partition = $1 order by id, valid_from";
        self.transaction(Frame::SCAN, async |lane| {
            let mut rows = std::pin::pin!(lane.client().query_raw(sql, [claim.partition]).await?);
            let mut entries = Entries::new();
            while let Some(row) = rows.try_next().await? {
                add(&mut entries, &row)?;
            }
            entries.iter().map(|(id, entries)| Ok((vehicle(id)?, class_history(entries)))).collect()
        })
        .await
    }

    /// Changes all of these ids or none, and returns how many differ from before. `progress` is told how many
    /// have been looked at.
    pub async fn register(
        &mut self,
        kind: Kind,
        edit: Edit,
        given: &Entries,
        actor: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<usize> {
        self.transaction(Frame::LAW, async |lane| {
            let partitions = setup::read(lane).await?.topic.partitions;
            let (ids, mut changed, mut generation) = (given.keys().map(String::as_str).collect::<Vec<_>>(), 0, None);
            for (done, ids) in ids.chunks(IDS_PER_STATEMENT).enumerate() {
                let mut stored = lane.entries(kind, ids).await?;
                let mut changes = Vec::new();
                for &id in ids {
                    let before = stored.remove(id).unwrap_or_default();
                    let after = match edit {
                        Edit::IfUnknown if !before.is_empty() => continue,
                        Edit::Add => overlay(&before, &given[id]),
                        Edit::Replace | Edit::IfUnknown => overlay(&[], &given[id]),
                    };
                    if after.len() > MAX_ENTRIES_PER_ID {
                        return Err(Error::Invalid(format!("{id} would have over {MAX_ENTRIES_PER_ID} entries")));
                    }
                    let partition = (kind == Kind::Vehicles).then_some(partition_of(&vehicle(id)?, partitions));
                    changes.extend((after != before).then_some(Rewritten { id, partition, before, after }));
                }
                lane.rewrite(kind, &changes, actor).await?;
                match kind {
                    Kind::Vehicles => lane.queue_class_changes(&changes, &mut generation, actor).await?,
                    Kind::Devices | Kind::Providers => {
                        lane.queue_reassignments((kind, &changes), partitions, &mut generation, actor).await?
                    }
                    Kind::Drivers | Kind::Operators => {}
                }
                changed += changes.len();
                progress(done * IDS_PER_STATEMENT + ids.len());
            }
            Ok(changed)
        })
        .await
    }

    async fn rewrite(&self, kind: Kind, changes: &[Rewritten<'_>], actor: &str) -> Result<()> {
        let delete = "delete from registry where id = any($1) and kind = $2";
        self.execute(delete, columns!(changes, |change| [change.id], kind.name())).await?;
        let rows: Vec<_> = changes.iter().flat_map(|change| change.after.iter().map(move |e| (change, e))).collect();
        let insert = "insert into registry (id, partition, valid_from, valid_until, attributes, kind)
                      select unnest($1::text[]), unnest($2::int4[]), unnest($3::timestamptz[]),
                          unnest($4::timestamptz[]), unnest($5::jsonb[]), $6::text";
        self.execute(
            insert,
            columns!(rows, |(c, e)| [c.id, c.partition, time(e.from), time(e.until), Json(&e.attributes)], kind.name()),
        )
        .await?;
        let entry =
            |c: &Rewritten<'_>| (format!("{}/{}", kind.name(), c.id), json!({"before": c.before, "after": c.after}));
        self.audit(actor, "register", &changes.iter().map(entry).collect::<Vec<_>>()).await?;
        let concerns_gateways = |change: &&Rewritten<'_>| {
            matches!(kind, Kind::Devices | Kind::Providers)
                || change.before.iter().chain(&change.after).any(|e| e.attributes.contains_key("provider_id"))
        };
        self.tell_gateways(kind.name(), &changes.iter().filter(concerns_gateways).map(|c| c.id).collect::<Vec<_>>())
            .await
    }

    /// One edit takes one generation, and none if no result depends on it.
    pub(crate) async fn generation_once(&self, taken: &mut Option<i32>, cause: Cause, actor: &str) -> Result<i32> {
        match *taken {
            Some(generation) => Ok(generation),
            None => Ok(*taken.insert(self.next_generation(cause, None, actor).await?)),
        }
    }

    async fn queue_class_changes(
        &self,
        changes: &[Rewritten<'_>],
        generation: &mut Option<i32>,
        actor: &str,
    ) -> Result<()> {
        let spans = changes.iter().filter_map(|change| {
            let span = changed_span(&class_history(&change.before), &class_history(&change.after))?;
            Some((change.partition?, change.id, span))
        });
        let spans: Vec<_> = spans.collect();
        if spans.is_empty() {
            return Ok(());
        }
        let generation = self.generation_once(generation, Cause::ClassChange, actor).await?;
        self.queue_vehicles(generation, &spans).await
    }
}

pub(crate) struct Rewritten<'a> {
    pub id: &'a str,
    partition: Option<i32>,
    pub before: Vec<Entry>,
    pub after: Vec<Entry>,
}
