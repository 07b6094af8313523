//! Listing MCP tools: their names, and what is read from the publisher's server.

use std::sync::Arc;

use axum::http::HeaderMap;
use farebox_kit::{ApiError, Principal, ids, outbound, text};
use farebox_plane::{MCP_PATH, McpServer};
use farebox_wire::Usd;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    Catalogue,
    edit::{self, ListingEdit},
    listing::{About, Flow, Kind, Listing, Terms, Tool},
    store::Server,
    view::View,
};

/// With a suffix it stays within the 64 characters that model APIs allow.
const MAX_NAME_CHARS: usize = 55;
const MAX_TITLE_BYTES: usize = 256;
const MAX_INSTRUCTIONS_BYTES: usize = 32 * 1024;
const MAX_ANNOTATIONS_BYTES: usize = 2048;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({
    "upstream": "http://127.0.0.1:3000/mcp", "price": "0.01", "wallet": "wal_5d1c0b7e2f9a48c3b6e1",
}))]
pub struct ImportInput {
    /// The URL of your MCP server. Importing it again updates its tools, and adds new ones.
    upstream: String,
    /// US dollars for each call; 0 is free.
    price: Usd,
    /// The id of one of your wallets.
    wallet: String,
    /// `Name: value`, added to each request to the server.
    secret_header: Option<String>,
    /// The networks that the tools can be paid on; all by default.
    rails: Option<Vec<String>>,
    /// When money moves; `upfront` by default.
    flow: Option<Flow>,
    /// Keeps the tools out of discovery, and out of `tools/list` on `/v1/mcp`.
    private: Option<bool>,
    /// The name of the server's own endpoint, `/v1/mcp/{slug}`. By default it keeps the one that it has, or gets an id.
    slug: Option<String>,
    /// Whether the tools' terms and receipts are signed.
    signed_receipts: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Import {
    listings: Vec<View>,
    /// The MCP endpoint that has this server's tools, under their own names, and no others.
    #[schema(example = "https://pay.example.com/v1/mcp/forecasts")]
    url: String,
    /// The server's tools that could not be listed.
    skipped: Vec<Skipped>,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"tool": "tree", "reason": "inputSchema: is over the limit of 32768 bytes"}))]
struct Skipped {
    tool: String,
    reason: String,
}

/// A tool of a publisher's server, as an edit to a listing.
#[derive(Clone)]
struct Offered {
    name: String,
    edit: ListingEdit,
    about: About,
}

impl Offered {
    fn apply(self, terms: &mut Terms) -> Result<(), ApiError> {
        if let Some(tool) = &mut terms.tool {
            tool.about = self.about;
        }
        self.edit.apply(terms)
    }
}

impl Catalogue {
    /// The names to try for a new listing's tool.
    pub fn tool_names(&self, listing: &Listing) -> Vec<String> {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let own: String = listing.terms.name.chars().map(plain).take(MAX_NAME_CHARS).collect();
        let suffixed = format!("{own}_{}", &listing.id[listing.id.len() - 8..]);
        let reserved = own == farebox_mcp::DESCRIBE || self.context.operations.find(&own).is_some();
        if reserved { vec![suffixed] } else { vec![own, suffixed] }
    }

    /// Fills in a tool's schema, and its description if it has none, from its MCP server.
    pub async fn read_missing_schema(&self, terms: &mut Terms) -> Result<(), ApiError> {
        let tool = terms.tool.as_ref().filter(|tool| tool.input_schema.is_null());
        let Some(wanted) = tool.and_then(|tool| tool.upstream_name.clone()) else { return Ok(()) };
        let (offered, _) = self.offered(terms).await?;
        let Some(tool) = offered.iter().find(|tool| tool.name == wanted) else {
            let names: Vec<_> = offered.iter().take(20).map(|tool| tool.name.as_str()).collect();
            return Err(ApiError::invalid(format!(
                "upstreamTool: the server has no tool named {wanted:?}; it has: {}",
                names.join(", ")
            )));
        };
        let mut tool = tool.clone();
        tool.edit.description = terms.description.clone().or(tool.edit.description);
        tool.apply(terms)
    }

    async fn offered(&self, terms: &Terms) -> Result<(Vec<Offered>, McpServer), ApiError> {
        let (upstream, mut headers) = (terms.upstream().unwrap_or_default(), HeaderMap::new());
        outbound::vouch(&mut headers, &upstream, None)?;
        let (tools, server) = self.mcp.tools(&upstream.url, headers).await.map_err(|error| {
            ApiError::invalid(format!(
                "upstream: cannot read its tools over MCP (for a plain HTTP endpoint, list it with protocol `http`): {error}"
            ))
        })?;
        let offered = tools.into_iter().map(|tool| Offered {
            name: tool.name.into(),
            // A tool sells without these, so one that is unusable is only left out.
            about: About {
                title: tool
                    .title
                    .and_then(|title| text::line("title", &title, MAX_TITLE_BYTES).ok()),
                annotations: tool
                    .annotations
                    .map(|hints| json!(hints))
                    .filter(|hints| hints.to_string().len() <= MAX_ANNOTATIONS_BYTES),
                output_schema: tool
                    .output_schema
                    .map(|schema| json!(*schema))
                    .filter(|schema| farebox_mcp::schema::check(schema).is_ok()),
            },
            edit: ListingEdit {
                description: tool.description.map(String::from),
                input_schema: Some(Value::Object(Arc::unwrap_or_clone(tool.input_schema))),
                ..ListingEdit::default()
            },
        });
        Ok((offered.collect(), server))
    }
}

pub async fn import(
    app: Arc<Catalogue>,
    caller: Principal,
    input: ImportInput,
) -> Result<Import, ApiError> {
    let ImportInput {
        upstream,
        price,
        wallet,
        secret_header,
        rails,
        flow,
        private,
        slug,
        signed_receipts,
    } = input;
    let slug = slug
        .as_deref()
        .map(str::trim)
        .filter(|slug| !slug.is_empty())
        .map(edit::slug)
        .transpose()?;
    let (upstream, price, wallet) = (Some(upstream), Some(price), Some(wallet));
    let shared = ListingEdit {
        upstream,
        price,
        wallet,
        secret_header,
        rails,
        flow,
        private,
        signed_receipts,
        ..ListingEdit::default()
    };
    let mut common = Terms { kind: Kind::Tool, tool: Some(Tool::default()), ..Terms::default() };
    shared.clone().apply(&mut common)?;
    app.check_payees(caller.scope(), &common).await?;
    let (offered, about) = app.offered(&common).await?;

    let _alone = app.importing.lock().await;
    let mut listed = app.store.tools(caller.scope().to_owned()).await?;
    listed.retain(|listing| listing.terms.upstream == common.upstream);
    listed.sort_by_key(|listing| !listing.terms.tool.as_ref().is_some_and(|tool| tool.is_imported));
    // A new tool is sold as the server's others are, except where this import says otherwise.
    if let Some(Listing { terms, .. }) = listed.first() {
        (common.private, common.signed_receipts) = (terms.private, terms.signed_receipts);
        (common.rails, common.flow) = (terms.rails.clone(), terms.flow);
        shared.clone().apply(&mut common)?;
    }
    let server = Server {
        name: slug.clone().unwrap_or_else(|| ids::new_id("srv")),
        org: caller.scope().to_owned(),
        upstream: common.upstream.clone().unwrap_or_default(),
        title: text::line("title", &about.title, MAX_TITLE_BYTES)
            .unwrap_or_else(|_| "farebox".into()),
        instructions: about
            .instructions
            .and_then(|it| text::paragraph("instructions", &it, MAX_INSTRUCTIONS_BYTES).ok()),
        private: common.private,
    };
    let name = app.store.put_server(server, slug.is_some()).await??;
    let url = format!("{}{MCP_PATH}/{name}", app.context.public_url);
    let mut import = Import { url, listings: Vec::new(), skipped: Vec::new() };
    for tool in offered {
        let name = tool.name.clone();
        let upstream_name = Some(name.clone());
        let known = listed.iter().find(|listing| {
            listing.terms.tool.as_ref().is_some_and(|tool| tool.upstream_name == upstream_name)
        });
        let mut terms = Terms {
            tool: Some(Tool { upstream_name, is_imported: true, ..Tool::default() }),
            ..common.clone()
        };
        let edit = ListingEdit { name: Some(name.clone()), ..tool.edit.clone() };
        if let Err(error) = (Offered { edit, ..tool.clone() }).apply(&mut terms) {
            import.skipped.push(Skipped { tool: name, reason: error.to_string() });
            continue;
        }
        let update = |listing: &mut Listing| {
            listing.terms.tool.iter_mut().for_each(|tool| tool.is_imported = true);
            shared.clone().apply(&mut listing.terms)?;
            tool.clone().apply(&mut listing.terms)
        };
        import.listings.push(match known {
            Some(known) => app.revise(&caller, &known.id, update).await?,
            None => app.publish(caller.scope(), terms).await?,
        });
    }
    Ok(import)
}
