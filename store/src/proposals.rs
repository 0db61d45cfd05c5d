//! What feeds say of the registry. Unknown entries are added, and changes wait for an administrator.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tokio_postgres::types::Json;
use wayfold_input::registry::{Entries, Entry, Kind};
use wayfold_journey::TIME_RANGE;

use crate::pool::Frame;
use crate::values::{seconds_in, time};
use crate::{Edit, Error, Lane, Result, columns};

type Attributes = BTreeMap<String, String>;

const PROPOSAL_JSON: &str = "jsonb_build_object('id', id, 'source', source, 'kind', kind, 'entry_id', entry_id,
    'attributes', attributes, 'proposed_at', utc(proposed_at))";

fn holding<'a>(entries: &'a Entries, id: &str, at: i64) -> Option<&'a Attributes> {
    entries.get(id)?.iter().find(|entry| (entry.from..entry.until).contains(&at)).map(|entry| &entry.attributes)
}

/// What differs from the entry that holds. A feed only guesses at a class, so it challenges none.
fn news(said: &Attributes, current: Option<&Attributes>) -> Attributes {
    let is_news = |(name, value): &(&String, &String)| match current.and_then(|current| current.get(*name)) {
        Some(known) => known != *value && *name != "class",
        None => true,
    };
    said.iter().filter(is_news).map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Lane {
    /// Doing it again changes nothing. `provider` is set if the feed may speak only for that one.
    pub async fn hear_registrations(
        &mut self,
        (source, provider): (&str, Option<&str>),
        kind: Kind,
        said: &BTreeMap<String, Attributes>,
        at: i64,
    ) -> Result<()> {
        let barred = self.transaction(Frame::READ, async |lane| lane.barred(provider, kind, said, at).await).await?;
        let always = |attributes: &Attributes| Entry {
            from: TIME_RANGE.start,
            until: TIME_RANGE.end,
            attributes: attributes.clone(),
        };
        let own =
            said.iter().filter(|(id, _)| !barred.contains(*id)).map(|(id, entry)| (id.clone(), vec![always(entry)]));
        self.register(kind, Edit::IfUnknown, &own.collect(), source, drop).await?;

        self.transaction(Frame::WRITE, async |lane| {
            let stored = lane.entries(kind, &said.keys().map(String::as_str).collect::<Vec<_>>()).await?;
            let rows: Vec<_> = said.iter().map(|(id, entry)| (id, news(entry, holding(&stored, id, at)))).collect();
            // A changed proposal is a new one, so that nobody accepts what they have not seen.
            let outdate = r#"delete from proposal p using unnest($1::text[], $2::jsonb[]) s (id, attributes)
                             where (kind, entry_id, source) = ($3, s.id collate "C", $4) and p.attributes <> s.attributes"#;
            lane.execute(outdate, columns!(rows, |(id, news)| [id, Json(news)], kind.name(), source)).await?;
            let propose = "insert into proposal (entry_id, attributes, kind, source, proposed_at)
                           select *, $3::text, $4::text, $5::timestamptz from unnest($1::text[], $2::jsonb[]) s (id, attributes)
                           where attributes <> '{}' on conflict do nothing";
            lane.execute(propose, columns!(rows, |(id, news)| [id, Json(news)], kind.name(), source, time(at))).await.map(drop)
        })
        .await
    }

    /// The ids whose adding would give the provider a vehicle that may be another's: one that is known by its events or
    /// its devices, or one that it would reach through a device of its own.
    async fn barred(
        &self,
        provider: Option<&str>,
        kind: Kind,
        said: &BTreeMap<String, Attributes>,
        at: i64,
    ) -> Result<BTreeSet<String>> {
        match kind {
            Kind::Vehicles if provider.is_some() => {
                let sql = r#"select said.id from unnest($1::text[]) said (id)
                             where exists (select from vehicle_state where vehicle_id = said.id collate "C")
                                 or exists (select from registry where kind = 'devices' and attributes->>'vehicle_id' = said.id)"#;
                Ok(self.query(sql, &[&said.keys().collect::<Vec<_>>()]).await?.iter().map(|row| row.get(0)).collect())
            }
            Kind::Devices if provider.is_some() => {
                let linked: Vec<_> =
                    said.iter().filter_map(|(id, entry)| Some((id, entry.get("vehicle_id")?.as_str()))).collect();
                let vehicles = self
                    .entries(Kind::Vehicles, &linked.iter().map(|&(_, vehicle)| vehicle).collect::<Vec<_>>())
                    .await?;
                let provider_of = |vehicle| holding(&vehicles, vehicle, at)?.get("provider_id").map(String::as_str);
                Ok(linked
                    .into_iter()
                    .filter(|&(_, vehicle)| provider_of(vehicle) != provider)
                    .map(|(id, _)| id.clone())
                    .collect())
            }
            _ => Ok(BTreeSet::new()),
        }
    }

    /// Those that wait, newest first, each with what the registry says now.
    pub async fn proposals(&mut self, before: i64, limit: i64) -> Result<Vec<Value>> {
        let sql = format!(
            "select {PROPOSAL_JSON} || jsonb_build_object('current', (
                 select r.attributes from registry r
                 where (r.kind, r.id) = (p.kind, p.entry_id) and valid_from <= now() and valid_until > now()
             )) from proposal p where not declined and id < $1 order by id desc limit $2"
        );
        self.json(&sql, &[&before, &limit]).await
    }

    /// Lays it over the registry, from when it was made unless `from` says otherwise. `None` if there is no such one.
    pub async fn accept_proposal(&mut self, id: i64, from: Option<i64>, actor: &str) -> Result<Option<Value>> {
        let Some(row) = self.alone("select * from proposal where id = $1", &[&id]).await?.pop() else {
            return Ok(None);
        };
        let kind = row.get::<_, &str>("kind").parse().map_err(|cause: &str| Error::Setup(cause.into()))?;
        let (from, Json(attributes)) = (from.unwrap_or(seconds_in(&row, "proposed_at")), row.try_get("attributes")?);
        let given = [(row.get("entry_id"), vec![Entry { from, until: TIME_RANGE.end, attributes }])].into();
        self.register(kind, Edit::Add, &given, actor, drop).await?;
        self.settle_proposal("delete from proposal", "accept", id, actor).await
    }

    pub async fn decline_proposal(&mut self, id: i64, actor: &str) -> Result<Option<Value>> {
        self.settle_proposal("update proposal set declined = true", "decline", id, actor).await
    }

    async fn settle_proposal(&mut self, change: &str, action: &str, id: i64, actor: &str) -> Result<Option<Value>> {
        self.transaction(Frame::WRITE, async |lane| {
            let row = lane.query(&format!("{change} where id = $1 returning {PROPOSAL_JSON}"), &[&id]).await?.pop();
            let proposal = row.map(|row| row.get::<_, Value>(0));
            let entries = proposal.iter().map(|proposal| (format!("proposals/{id}"), json!(proposal)));
            lane.audit(actor, action, &entries.collect::<Vec<_>>()).await?;
            Ok(proposal)
        })
        .await
    }
}
