//! Signing in with an API key, the cookie that then stands for it, and the checks against forgery.

use alloy_primitives::hex;
use axum::{
    http::{HeaderName, HeaderValue, header},
    response::{IntoResponse, Redirect, Response},
};
use farebox_kit::{
    ApiError, Principal,
    identity::{self, SESSION_COOKIE},
    ids,
};
use farebox_plane::{OpenSessionRequest, ResolveRequest};
use sha2::{Digest, Sha256};

use crate::visit::Visit;

pub const SIGN_IN: &str = "/console/sign-in";
/// It names the form that has just been carried out, for the next page alone to announce.
pub const NOTICE_COOKIE: &str = "farebox_console_done";

type SetCookie = (HeaderName, HeaderValue);

impl Visit {
    /// What a form must carry. Only a page of this session can know it.
    pub fn csrf(&self) -> String {
        hex::encode(Sha256::digest(format!("csrf {}", self.token)))
    }

    pub fn check_origin(&self) -> Result<(), ApiError> {
        let own = self.context.public_url.split('/').take(3).collect::<Vec<_>>().join("/");
        let is_own = match (self.headers.get("sec-fetch-site"), self.headers.get(header::ORIGIN)) {
            (Some(site), _) => site == "same-origin",
            (None, origin) => origin.is_none_or(|origin| origin == own.as_str()),
        };
        is_own.then_some(()).ok_or_else(|| {
            ApiError::forbidden(format!(
                "this form came from another site; open the console at {own}/console"
            ))
        })
    }

    pub fn check_form(&self) -> Result<(), ApiError> {
        self.check_origin()?;
        // Hashes are compared, so that the time taken tells nothing of the token.
        match self.caller.is_some()
            && Sha256::digest(self.posted("csrf")) == Sha256::digest(self.csrf())
        {
            true => Ok(()),
            false => {
                Err(ApiError::forbidden("this form is from an earlier sign-in; send it again"))
            }
        }
    }

    /// An empty `value` ends the cookie.
    pub fn cookie(&self, name: &str, value: &str) -> SetCookie {
        let is_secure = self.headers.contains_key(identity::SECURE)
            || self.context.public_url.starts_with("https:");
        let (secure, ends) = (
            if is_secure { "; Secure" } else { "" },
            if value.is_empty() { "; Max-Age=0" } else { "" },
        );
        let cookie = format!("{name}={value}; Path=/console; HttpOnly; SameSite=Lax{secure}{ends}");
        (header::SET_COOKIE, cookie.try_into().unwrap_or(HeaderValue::from_static("")))
    }

    pub fn leave_with_notice(&self, to: &str, operation: &str) -> Response {
        ([self.cookie(NOTICE_COOKIE, operation)], Redirect::to(to)).into_response()
    }

    pub async fn open_session(&self, api_key: &str) -> Result<(Principal, SetCookie), ApiError> {
        let request =
            OpenSessionRequest { api_key: api_key.trim().to_owned(), token: ids::new_secret("") };
        let caller = self.context.peers.iam.open_session(request.clone()).await?.principal;
        let caller =
            caller.ok_or_else(|| ApiError::forbidden("this API key is unknown or revoked"))?;
        Ok((caller, self.cookie(SESSION_COOKIE, &request.token)))
    }

    /// It leads back to the page in `next`, if that is one of the console's.
    pub async fn sign_in(&self) -> Result<Response, ApiError> {
        self.check_origin()?;
        let (caller, cookie) = self.open_session(self.posted("key")).await?;
        let is_ours = |next: &&str| {
            next.starts_with("/console") && next.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let home = if caller.super_admin { identity::HEALTH_PAGE } else { "/console/selling" };
        Ok(([cookie], Redirect::to(self.asked("next").filter(is_ours).unwrap_or(home)))
            .into_response())
    }

    /// The page that signs the visitor in, and then brings them back here.
    pub fn sign_in_link(&self) -> String {
        format!(
            "{SIGN_IN}?next={}",
            url::form_urlencoded::byte_serialize(self.here().as_bytes()).collect::<String>()
        )
    }
}

pub async fn sign_out(visit: Visit) -> Result<Response, ApiError> {
    if visit.caller.is_some() {
        visit.check_form()?;
        visit
            .context
            .peers
            .iam
            .close_session(ResolveRequest { api_key: visit.token.clone() })
            .await?;
    }
    visit.check_origin()?;
    Ok(([visit.cookie(SESSION_COOKIE, "")], Redirect::to(SIGN_IN)).into_response())
}
