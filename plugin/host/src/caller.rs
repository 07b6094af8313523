//! Who is calling: the key in `Farebox-Key` or in `Authorization: Bearer`.

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use farebox_kit::{ApiError, identity};
use farebox_plane::{FindOrgRequest, Iam, ResolveReply, ResolveRequest};

/// `{"` in base64, which is how a JWT begins.
const JWT_START: &str = "eyJ";

/// A caller, whose keys have been taken out of the request.
#[derive(Default)]
pub struct Resolved {
    pub reply: ResolveReply,
    /// The only token is none of ours. Unless its listing passes `Authorization` on, it is a bad key.
    pub has_foreign_token: bool,
}

async fn look_up(iam: &dyn Iam, key: Option<&str>) -> Result<Option<ResolveReply>, ApiError> {
    let Some(api_key) = key.map(str::to_owned) else { return Ok(None) };
    let reply = iam.resolve(ResolveRequest { api_key }).await?;
    Ok(Some(reply).filter(|reply| reply.principal.is_some() || reply.wallet.is_some()))
}

pub async fn resolve(iam: &dyn Iam, headers: &mut HeaderMap) -> Result<Resolved, ApiError> {
    let (own, bearer) = (identity::own_key(headers)?, identity::bearer(headers)?);
    if own.is_none() && bearer.is_none() {
        return Ok(Resolved::default());
    }
    let (by_own, by_bearer) = (look_up(iam, own).await?, look_up(iam, bearer).await?);
    if own.is_some() && by_own.is_none()
        || by_bearer.is_none() && bearer.is_some_and(identity::is_like_key)
    {
        return Err(identity::bad_key());
    }
    if by_own.is_some() && by_bearer.is_some() && own != bearer {
        return Err(identity::several_keys());
    }
    headers.remove(identity::KEY);
    if by_bearer.is_some() {
        keep_only_payments(headers);
    }
    let Some(mut reply) = by_own.or(by_bearer) else {
        return Ok(Resolved { has_foreign_token: true, ..Resolved::default() });
    };
    if let Some((admin, org)) =
        reply.principal.as_mut().filter(|it| it.super_admin).zip(headers.get(identity::ORG_ID))
    {
        let org = String::from_utf8_lossy(org.as_bytes()).into_owned();
        if !iam.find_org(FindOrgRequest { org: org.clone() }).await?.exists {
            return Err(ApiError::invalid("X-Org-Id: no org has this id"));
        }
        admin.inspecting = Some(org);
    }
    Ok(Resolved { reply, has_foreign_token: false })
}

/// The same for a call to a model. Its clients must send some key, and Anthropic's sends it in
/// `X-Api-Key`, so a token that is plainly none of ours is no key. None means that the key is bad.
pub async fn resolve_for_model(
    iam: &dyn Iam,
    headers: &mut HeaderMap,
) -> Result<Option<Resolved>, ApiError> {
    let is_ours = |key: &HeaderValue| key.to_str().is_ok_and(identity::is_like_key);
    if let Some(key) = headers.remove("x-api-key").filter(is_ours) {
        headers.entry(identity::KEY).or_insert(key);
    }
    let is_access_token =
        identity::bearer(headers).is_ok_and(|it| it.is_some_and(|it| it.starts_with(JWT_START)));
    match resolve(iam, headers).await {
        Ok(found) if found.has_foreign_token => Ok((!is_access_token).then(Resolved::default)),
        Err(error) if error.status == StatusCode::UNAUTHORIZED => Ok(None),
        found => found.map(Some),
    }
}

fn keep_only_payments(headers: &mut HeaderMap) {
    let is_payment = |field: &&HeaderValue| {
        field.to_str().is_ok_and(|field| farebox_wire::payment_auth::token_in(field).is_some())
    };
    let kept: Vec<_> =
        headers.get_all(header::AUTHORIZATION).iter().filter(is_payment).cloned().collect();
    headers.remove(header::AUTHORIZATION);
    headers.extend(kept.into_iter().map(|field| (header::AUTHORIZATION, field)));
}
