//! Who besides the publisher is paid: the operator's fee, and a listing's splits.

use std::collections::BTreeMap;

use farebox_kit::{ApiError, text};
use farebox_plane::{Cut, Empty, FindOrgRequest, Offer, Unavailable};
use farebox_wire::shares::Percent;

use crate::{Catalogue, listing::Terms};

const MAX_SPLITS: usize = 8;
const MAX_ID_BYTES: usize = 64;

pub fn read(typed: BTreeMap<String, Percent>) -> Result<BTreeMap<String, Percent>, ApiError> {
    let count = typed.len();
    let tidy =
        |(org, part): (String, Percent)| Ok((text::line("splits", &org, MAX_ID_BYTES)?, part));
    let splits: BTreeMap<_, _> = typed.into_iter().map(tidy).collect::<Result<_, ApiError>>()?;
    if count > MAX_SPLITS || splits.len() < count || !Percent::fit(splits.values().copied()) {
        return Err(ApiError::invalid(format!(
            "splits: name up to {MAX_SPLITS} orgs, each once, for at most 100 percent in all"
        )));
    }
    Ok(splits)
}

impl Catalogue {
    pub async fn check_splits(&self, publisher: &str, terms: &Terms) -> Result<(), ApiError> {
        for org in terms.splits.keys() {
            if org == publisher
                || !self
                    .context
                    .peers
                    .iam
                    .find_org(FindOrgRequest { org: org.clone() })
                    .await?
                    .exists
            {
                return Err(ApiError::invalid(format!(
                    "splits: {org} is not the id of another org"
                )));
            }
        }
        Ok(())
    }

    /// The SuperAdmin's org.
    pub async fn operator(&self) -> Result<&String, Unavailable> {
        let find = async || {
            let found = self.context.peers.iam.find_operator(Empty {}).await?;
            found.org.ok_or_else(|| Unavailable::new("iam", "the admin's org is missing"))
        };
        self.operator.get_or_try_init(find).await
    }

    /// The operator pays itself no fee.
    pub async fn add_fee(&self, offer: &mut Offer) -> Result<(), Unavailable> {
        let basis_points = self.context.config.marketplace.fee_percent.basis_points();
        if basis_points == 0 {
            return Ok(());
        }
        let operator = self.operator().await?;
        if *operator != offer.org {
            offer.cuts.insert(0, Cut { org: operator.clone(), basis_points, fee: true });
        }
        Ok(())
    }
}
