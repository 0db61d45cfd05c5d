//! What gateways report: refused devices, providers' figures and clocks that are off.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::TryStreamExt;
use serde_json::Value;
use tokio_postgres::types::Json;
use wayfold_service::report::{Figures, Stranger};

use crate::pool::Frame;
use crate::values::{maybe_seconds_in, place_in, time};
use crate::{Lane, Result, Row, Warning, columns};

const MAX_UNREGISTERED: i64 = 10_000;

/// A provider's traffic in an hour, or in several.
#[derive(Default)]
pub struct Hour {
    pub figures: Figures,
    pub last_heard_at: Option<i64>,
}

impl Hour {
    pub fn add(&mut self, more: &Self) {
        self.figures.add(&more.figures);
        self.last_heard_at = self.last_heard_at.max(more.last_heard_at);
    }

    fn of(row: &Row) -> Result<Self> {
        Ok(Self {
            figures: row.try_get::<_, Json<_>>("figures")?.0,
            last_heard_at: maybe_seconds_in(row, "last_heard_at"),
        })
    }
}

/// What a run of reports adds up to.
#[derive(Default)]
pub struct Round {
    /// Each with when it was first and last seen.
    pub strangers: BTreeMap<String, (Stranger, i64, i64)>,
    /// By the hour's start and the provider.
    pub hours: BTreeMap<(i64, String), Hour>,
    pub warnings: Vec<Warning>,
}

impl Lane {
    pub async fn report_cursor(&mut self) -> Result<i64> {
        Ok(self.alone("select next_offset from report_cursor", &[]).await?[0].get(0))
    }

    /// A topic that has been made again is read from its beginning.
    pub async fn bind_report_topic(&mut self, topic_id: &str) -> Result<()> {
        let sql = "update report_cursor set topic_id = $1, next_offset = 0 where topic_id is distinct from $1";
        self.alone(sql, &[&topic_id]).await.map(drop)
    }

    /// Does nothing if another worker has taken these offsets.
    pub async fn apply_reports(&mut self, offsets: Range<i64>, mut round: Round) -> Result<()> {
        self.transaction(Frame::WRITE, async |lane| {
            let advance = "update report_cursor set next_offset = $2 where next_offset = $1";
            if lane.execute(advance, &[&offsets.start, &offsets.end]).await? == 1 {
                lane.note_strangers(round.strangers.values().collect()).await?;
                lane.add_hours(round.hours.iter_mut().collect()).await?;
                lane.write_warnings(&round.warnings).await?;
            }
            Ok(())
        })
        .await
    }

    async fn note_strangers(&self, strangers: Vec<&(Stranger, i64, i64)>) -> Result<()> {
        if !strangers.is_empty() {
            let sql = "insert into unregistered_device as u
                       select * from unnest($1::text[], $2::text[], $3::text[], $4::int8[], $5::timestamptz[], $6::timestamptz[])
                       on conflict (device_id) do update set protocol = excluded.protocol, address = excluded.address,
                           attempts = u.attempts + excluded.attempts, last_seen_at = excluded.last_seen_at";
            self.execute(
                sql,
                columns!(strangers, |(s, first, last)| [
                    &s.device,
                    &s.protocol,
                    &s.address,
                    s.attempts,
                    time(*first),
                    time(*last)
                ]),
            )
            .await?;
            let trim = "delete from unregistered_device where device_id = any(array(
                            select device_id from unregistered_device order by last_seen_at desc, attempts desc offset $1
                        ))";
            self.execute(trim, &[&MAX_UNREGISTERED]).await?;
        }
        Ok(())
    }

    async fn add_hours(&self, mut hours: Vec<(&(i64, String), &mut Hour)>) -> Result<()> {
        if !hours.is_empty() {
            let read = r#"select n, h.* from unnest($1::timestamptz[], $2::text[]) with ordinality k (hour, id, n)
                          join provider_hour h on h.hour = k.hour and h.provider_id = k.id collate "C""#;
            let stored = self.query(read, columns!(hours, |((hour, id), _)| [time(*hour), id])).await?;
            for row in stored {
                hours[place_in(&row)].1.add(&Hour::of(&row)?);
            }
            let write = "insert into provider_hour select * from unnest($1::timestamptz[], $2::text[], $3::timestamptz[], $4::jsonb[])
                         on conflict (hour, provider_id) do update set last_heard_at = excluded.last_heard_at, figures = excluded.figures";
            self.execute(
                write,
                columns!(hours, |((hour, id), h)| [time(*hour), id, h.last_heard_at.map(time), Json(&h.figures)]),
            )
            .await?;
        }
        Ok(())
    }

    /// Of the hours that overlap the range, for every provider that is registered or has sent in them.
    pub async fn provider_figures(&self, range: &Range<i64>) -> Result<BTreeMap<String, Hour>> {
        let registered = self.query("select id from registry where kind = 'providers'", &[]).await?;
        let mut providers: BTreeMap<_, _> = registered.iter().map(|row| (row.get(0), Hour::default())).collect();
        let sql = "select * from provider_hour where hour > $1::timestamptz - interval '1 hour' and hour < $2";
        let mut rows = std::pin::pin!(self.client().query_raw(sql, [time(range.start), time(range.end)]).await?);
        while let Some(row) = rows.try_next().await? {
            providers.entry(row.get("provider_id")).or_default().add(&Hour::of(&row)?);
        }
        Ok(providers)
    }

    /// Those after this id, but for any that has been registered since.
    pub async fn unregistered_devices(&mut self, after: &str, limit: i64) -> Result<Vec<Value>> {
        let sql = "select jsonb_build_object('device_id', device_id, 'protocol', protocol, 'address', address,
                       'attempts', attempts, 'first_seen_at', utc(first_seen_at), 'last_seen_at', utc(last_seen_at))
                   from unregistered_device where device_id > $1 and not exists (
                       select from registry where kind = 'devices' and id = device_id and valid_until > last_seen_at
                   ) order by device_id limit $2";
        self.json(sql, &[&after, &limit]).await
    }
}
