//! What a listing must be like in order to charge by `upto`, or to sell passes.

use farebox_kit::ApiError;
use farebox_wire::{CRAWLER, STRIPE, Usd, networks::Family};

use crate::listing::{Flow, Kind, Scheme, Terms};

const MAX_ACCESS_SECONDS: u32 = 366 * 24 * 60 * 60;

pub fn check(terms: &Terms) -> Result<(), ApiError> {
    let (is_upto, has_passes) = (terms.scheme == Scheme::Upto, terms.access_seconds > 0);
    let names = |is_rail: fn(&str) -> bool| terms.rails.iter().any(|rail| is_rail(rail));
    let (least, most) = terms.price_range();
    let problem = match () {
        () if !(is_upto || has_passes) => return Ok(()),
        () if has_passes && terms.kind != Kind::Route => {
            "accessSeconds: only for a listing whose kind is `route`"
        }
        () if !matches!(terms.kind, Kind::Route | Kind::Model) => {
            "scheme: `upto` is for a route or a model"
        }
        () if is_upto && has_passes => {
            "accessSeconds: a pass has a fixed price, so its scheme is `exact`"
        }
        () if is_upto && names(|rail| Family::of_network(rail) != Some(Family::Evm)) => {
            "rails: `upto` is paid on the ledger or an EVM chain, and not on Solana, by card or by a crawler"
        }
        () if is_upto => return Ok(()),
        () if terms.access_seconds > MAX_ACCESS_SECONDS => {
            "accessSeconds: the limit is 31622400, which is 366 days"
        }
        () if terms.flow != Flow::Upfront => "flow: a pass is paid for before it is used",
        () if names(|rail| rail == STRIPE || rail == CRAWLER) => {
            "rails: a pass belongs to a wallet or an API key, so a card or a crawler cannot buy one"
        }
        () if least != most || most == Usd::ZERO => {
            "accessSeconds: a pass opens every path, so the listing needs one price, apart from what is free"
        }
        () => return Ok(()),
    };
    Err(ApiError::invalid(problem))
}
