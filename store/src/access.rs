//! Tokens, what gateways are told of them, and the audit log.

use serde_json::{Value, json};

use crate::pool::Frame;
use crate::values::time;
use crate::{Lane, Result, columns};

const TOKEN_JSON: &str = "jsonb_build_object('id', id, 'name', name, 'role', role, 'owner_id', owner_id,
    'created_at', utc(created_at), 'expires_at', utc(expires_at), 'revoked_at', utc(revoked_at))";

pub struct NewToken<'a> {
    pub name: &'a str,
    pub hash: &'a str,
    pub role: &'a str,
    pub owner_id: Option<&'a str>,
    pub expires_at: Option<i64>,
}

/// A token that is good now.
pub struct Bearer {
    /// As the audit log names it.
    pub actor: String,
    pub role: String,
    pub owner_id: Option<String>,
}

impl Lane {
    pub async fn bearer(&mut self, hash: &str) -> Result<Option<Bearer>> {
        let sql = "select format('%s (token %s)', name, id), role, owner_id from token
                   where hash = $1 and revoked_at is null and (expires_at is null or expires_at > now())";
        let row = self.alone(sql, &[&hash]).await?.pop();
        Ok(row.map(|row| Bearer { actor: row.get(0), role: row.get(1), owner_id: row.get(2) }))
    }

    pub async fn create_token(&mut self, token: &NewToken<'_>, actor: &str) -> Result<Value> {
        let NewToken { name, hash, role, owner_id, expires_at } = token;
        let sql = "insert into token (name, hash, role, owner_id, expires_at) values ($1, $2, $3, $4, $5)";
        let created =
            self.change_token("create", sql, &[name, hash, role, owner_id, &expires_at.map(time)], actor).await?;
        Ok(created.expect("an insert gives its row"))
    }

    /// `None` if there is no such token. Revoking one again keeps the first time.
    pub async fn revoke_token(&mut self, id: i64, actor: &str) -> Result<Option<Value>> {
        let sql = "update token set revoked_at = coalesce(revoked_at, now()) where id = $1";
        self.change_token("revoke", sql, &[&id], actor).await
    }

    async fn change_token(
        &mut self,
        action: &str,
        sql: &str,
        parameters: crate::pool::Parameters<'_>,
        actor: &str,
    ) -> Result<Option<Value>> {
        self.transaction(Frame::WRITE, async |lane| {
            let row = lane.query(&format!("{sql} returning hash, {TOKEN_JSON}"), parameters).await?.pop();
            let Some(row) = row else { return Ok(None) };
            let token: Value = row.get(1);
            lane.tell_gateways("tokens", &[row.get(0)]).await?;
            lane.audit(actor, action, &[(format!("tokens/{}", token["id"]), token.clone())]).await?;
            Ok(Some(token))
        })
        .await
    }

    /// Newest first.
    pub async fn tokens(&mut self, before: i64, limit: i64) -> Result<Vec<Value>> {
        self.json(
            &format!("select {TOKEN_JSON} from token where id < $1 order by id desc limit $2"),
            &[&before, &limit],
        )
        .await
    }

    pub(crate) async fn tell_gateways(&self, kind: &str, ids: &[&str]) -> Result<()> {
        let sql = "insert into outbox (receiver, subject, payload)
                   select 'access', $1 || '/' || id, access_record($1, id) from unnest($2::text[]) id";
        self.execute(sql, &[&kind, &ids]).await.map(drop)
    }

    /// Queues all that gateways must know, unless this very topic has been filled before.
    pub async fn fill_access_topic(&mut self, topic_id: &str) -> Result<()> {
        let sql = "with renewed as (
                       update receiver set topic_id = $1 where kind = 'access' and topic_id is distinct from $1 returning name
                   ), known as (
                       select 'tokens' as kind, hash as id from token
                       union select kind, id collate \"default\" from registry
                       where kind in ('devices', 'providers') or attributes ? 'provider_id'
                   )
                   insert into outbox (receiver, subject, payload)
                   select name, kind || '/' || id, access_record(kind, id) from renewed, known";
        self.transaction(Frame::LAW, async |lane| {
            // No revocation may slip between our reading a token and queueing it.
            lane.execute("lock table token in share mode", &[]).await?;
            lane.execute(sql, &[&topic_id]).await.map(drop)
        })
        .await
    }

    pub(crate) async fn audit(&self, actor: &str, action: &str, entries: &[(String, Value)]) -> Result<()> {
        let sql = "insert into audit (subject, detail, actor, action)
                   select unnest($1::text[]), unnest($2::jsonb[]), $3::text, $4::text";
        self.execute(sql, columns!(entries, |(subject, detail)| [subject, detail], actor, action)).await.map(drop)
    }

    /// Call it before answering, so that nothing is shown that is not on record.
    pub async fn audit_reading(&mut self, actor: &str, subjects: &[String], path: &str) -> Result<()> {
        let entries: Vec<_> = subjects.iter().map(|subject| (subject.clone(), json!({"path": path}))).collect();
        self.transaction(Frame::ALONE, async |lane| lane.audit(actor, "read", &entries).await).await
    }

    /// Newest first.
    pub async fn audit_log(&mut self, subject: Option<&str>, before: i64, limit: i64) -> Result<Vec<Value>> {
        let sql = format!(
            "select jsonb_build_object('id', id, 'at', utc(at), 'actor', actor, 'action', action, 'subject', subject,
                 'detail', detail)
             from audit where {} and id < $2 order by id desc limit $3",
            if subject.is_some() { "subject = $1" } else { "$1::text is null" }
        );
        self.json(&sql, &[&subject, &before, &limit]).await
    }
}
