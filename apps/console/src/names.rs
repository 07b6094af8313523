//! What listings and orgs are called, so that a page need not show their ids.

use farebox_kit::ApiError;
use farebox_plane::{FindNamesReply, FindNamesRequest, OrgIds};
use serde_json::Value;

use crate::visit::{Visit, items, text};

pub struct Names(FindNamesReply);

fn ids(values: Vec<&Value>) -> Vec<String> {
    values.into_iter().filter_map(Value::as_str).map(String::from).collect()
}

impl Visit {
    pub async fn listing_names(&self, listings: Vec<&Value>) -> Result<Names, ApiError> {
        let listings = ids(listings);
        Ok(Names(self.context.peers.marketplace.find_names(FindNamesRequest { listings }).await?))
    }

    pub async fn org_names(&self, orgs: Vec<&Value>) -> Result<Names, ApiError> {
        Ok(Names(self.context.peers.iam.find_org_names(OrgIds { orgs: ids(orgs) }).await?))
    }
}

/// One field of each row.
pub fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
    items(rows).iter().map(|row| &row[field]).collect()
}

impl Names {
    /// An id that has no name stands for itself.
    pub fn of(&self, id: &Value) -> String {
        let name = self.0.names.get(text(id)).map_or(text(id), String::as_str);
        let is_deleted = self.0.deleted.iter().any(|deleted| deleted == text(id));
        if is_deleted { format!("{name} (deleted)") } else { name.to_owned() }
    }
}
