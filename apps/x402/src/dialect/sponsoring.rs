//! The `eip2612GasSponsoring` extension, for a listing that takes `upto` on a chain.

use farebox_wire::{
    LEDGER_NETWORK,
    x402::{UPTO, sponsoring},
};

use super::{Draft, Supplement, keys::Live};

pub struct GasSponsoring;

impl Supplement for GasSponsoring {
    fn add_to_challenge(&self, draft: &mut Draft<'_>, _: &Live) {
        let mut terms = draft.quote.accepts.terms.iter();
        if terms.any(|terms| terms.scheme == UPTO && terms.network != LEDGER_NETWORK) {
            draft.extend(sponsoring::NAME, &sponsoring::declaration());
        }
    }
}
