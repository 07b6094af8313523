//! Signing in with an API key, the cookie that then stands for it, and the checks against forgery.

use alloy_primitives::hex;
use axum::{
    http::header,
    response::{IntoResponse, Redirect, Response},
};
use farebox_kit::{
    ApiError,
    identity::{self, SESSION_COOKIE},
    ids,
};
use farebox_plane::{OpenSessionRequest, ResolveRequest};
use sha2::{Digest, Sha256};

use crate::visit::Visit;

pub const SIGN_IN: &str = "/console/sign-in";

impl Visit {
    /// What a form must carry. Only a page of this session can know it.
    pub fn csrf(&self) -> String {
        hex::encode(Sha256::digest(format!("csrf {}", self.token)))
    }

    fn check_origin(&self) -> Result<(), ApiError> {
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

    fn leave_with_cookie(&self, to: &str, token: &str) -> Response {
        let secure = self.headers.contains_key(identity::SECURE)
            || self.context.public_url.starts_with("https:");
        let (secure, ends) = (
            if secure { "; Secure" } else { "" },
            if token.is_empty() { "; Max-Age=0" } else { "" },
        );
        let cookie = format!(
            "{SESSION_COOKIE}={token}; Path=/console; HttpOnly; SameSite=Lax{secure}{ends}"
        );
        ([(header::SET_COOKIE, cookie)], Redirect::to(to)).into_response()
    }

    pub async fn sign_in(&self) -> Result<Response, ApiError> {
        self.check_origin()?;
        let request = OpenSessionRequest {
            api_key: self.posted("key").trim().to_owned(),
            token: ids::new_secret(""),
        };
        let caller = self.context.peers.iam.open_session(request.clone()).await?.principal;
        let caller =
            caller.ok_or_else(|| ApiError::forbidden("this API key is unknown or revoked"))?;
        Ok(self.leave_with_cookie(
            if caller.super_admin { identity::HEALTH_PAGE } else { "/console/selling" },
            &request.token,
        ))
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
    visit.check_origin().map(|()| visit.leave_with_cookie(SIGN_IN, ""))
}
