//! The `bazaar` extension, which tells indexes how a listing is called.

use farebox_plane::Advert;
use farebox_wire::x402::bazaar;

use super::{Draft, Supplement, keys::Live};
use crate::claim::quote::bazaar_of;

pub struct Bazaar;

impl Supplement for Bazaar {
    /// A client that names its ways to pay is a buyer, and needs the room for those.
    fn add_to_challenge(&self, draft: &mut Draft<'_>, _: &Live) {
        let Some(advert) = draft.quote.advert.as_deref().filter(|_| !draft.is_listed) else {
            return;
        };
        let bare = Advert { tool: advert.tool.clone(), ..Advert::default() };
        for advert in [advert, &bare] {
            if draft.extend(bazaar::NAME, &bazaar_of(advert, &draft.request.method)) {
                return;
            }
        }
    }
}
