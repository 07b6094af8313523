//! What a metered listing is charged by.

use std::collections::BTreeMap;

use farebox_wire::Usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The terms that only bundles, nodes, models and top-ups have. This is a stored format: a new field needs a default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metered {
    /// What buyers call it in a path. It never changes.
    pub name: String,
    pub meter: Meter,
}

/// What a listing is charged by. Each field is for one kind.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meter {
    pub credits: Option<u32>,
    pub weights: Option<BTreeMap<String, u32>>,
    pub input_per_million: Option<Usd>,
    pub output_per_million: Option<Usd>,
    pub cached_input_per_million: Option<Usd>,
    pub cache_write_per_million: Option<Usd>,
    pub upstream_model: Option<String>,
    pub max_output_tokens: Option<u32>,
    pub limit_field: Option<LimitField>,
    pub allow_fields: Option<Vec<String>>,
}

/// The field of a request that limits a model's output.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}
