//! Legal holds, which keep a vehicle's history from expiring.

use serde_json::Value;
use wayfold_journey::VehicleId;

use crate::pool::{Frame, Parameters};
use crate::values::vehicle;
use crate::{Lane, Result, Subject};

/// Who changes a hold and why, and whether it is only tried.
pub struct HoldOrder<'a> {
    pub reason: &'a str,
    pub actor: &'a str,
    pub dry_run: bool,
}

impl Lane {
    pub async fn place_holds(&mut self, ids: &[VehicleId], order: &HoldOrder<'_>) -> Result<Vec<Value>> {
        let sql = "insert into legal_hold as h (vehicle_id, reason, placed_by)
                   select distinct unnest($1::text[]), $2::text, $3::text";
        let ids: Vec<_> = ids.iter().map(VehicleId::as_str).collect();
        self.change_holds("hold", sql, &[&ids, &order.reason, &order.actor], order).await
    }

    /// `None` if no such hold stands.
    pub async fn release_hold(&mut self, id: i64, order: &HoldOrder<'_>) -> Result<Option<Value>> {
        let sql = "update legal_hold h set (release_reason, released_by, released_at) = ($2, $3, now())
                   where id = $1 and released_at is null";
        Ok(self.change_holds("release", sql, &[&id, &order.reason, &order.actor], order).await?.pop())
    }

    async fn change_holds(
        &mut self,
        action: &str,
        sql: &str,
        parameters: Parameters<'_>,
        order: &HoldOrder<'_>,
    ) -> Result<Vec<Value>> {
        let frame = Frame { end: if order.dry_run { "rollback" } else { "commit" }, ..Frame::WRITE };
        self.transaction(frame, async |lane| {
            let mut entries = Vec::new();
            for row in lane.query(&format!("{sql} returning vehicle_id, hold_json(h)"), parameters).await? {
                entries.push((Subject::Vehicle(&vehicle(row.get(0))?).to_string(), row.get(1)));
            }
            lane.audit(order.actor, action, &entries).await?;
            Ok(entries.into_iter().map(|(_, hold)| hold).collect())
        })
        .await
    }

    /// Oldest first.
    pub async fn holds(&mut self, with_released: bool) -> Result<Vec<Value>> {
        self.json(
            "select hold_json(h) from legal_hold h where $1 or released_at is null order by id",
            &[&with_released],
        )
        .await
    }

    /// Those of these vehicles of which no event has ever been stored.
    pub async fn unheard_of(&mut self, ids: &[VehicleId]) -> Result<Vec<String>> {
        let sql = r#"select id from unnest($1::text[]) id
                     where not exists (select from vehicle_state where vehicle_id = id collate "C")"#;
        let rows = self.alone(sql, crate::columns!(ids, |id| [id.as_str()])).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}
