//! The store in SQL, for either engine.

mod save;
mod servers;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, Db, Memo, Param, Row, Schema, SqlResult, StoreError},
    migration,
    page::Page,
    params,
};
use farebox_plane::SearchRequest;

use crate::{
    facets,
    listing::{Listing, Terms},
    sites::Site,
    store::{Draft, Refused, Saved, Server, Store},
};

pub const SCHEMA: Schema = Schema::new(
    "marketplace",
    &[
        migration!("0001_listings.sql"),
        migration!("0002_sites.sql"),
        migration!("0003_metered.sql"),
        migration!("0004_search.sql"),
        migration!("0005_slugs.sql"),
        migration!("0006_servers.sql"),
        migration!("0007_models.sql"),
        migration!("0008_takedowns.sql"),
    ],
)
.with_memos();

pub struct Sql {
    db: Db,
    for_sale: Memo<Option<Arc<Listing>>>,
    sites: Memo<Option<String>>,
    slugs: Memo<Option<String>>,
}

impl Sql {
    pub fn new(db: Db) -> Self {
        Self { db, for_sale: Memo::default(), sites: Memo::default(), slugs: Memo::default() }
    }
}

/// Erases the upstream's secret from listings that were deleted long ago. The rest of the row stays,
/// since receipts name it.
pub const RETIRE: &str = "UPDATE listings SET secret = NULL WHERE seq IN (SELECT seq FROM listings
    WHERE deleted AND secret IS NOT NULL AND updated_ms < $1 LIMIT $2)";

fn listing(row: Row<'_>) -> SqlResult<Listing> {
    Ok(Listing {
        id: row.get("id")?,
        org: row.get("org")?,
        version: row.get("version")?,
        deleted: row.get("deleted")?,
        takedown: row.get("takedown")?,
        created_ms: row.get("created_ms")?,
        updated_ms: row.get("updated_ms")?,
        terms: Terms { secret_header: row.json("secret")?, ..row.json("terms")? },
    })
}

fn site(row: Row<'_>) -> SqlResult<Site> {
    Ok(Site { host: row.get("host")?, listing: row.get("listing")? })
}

/// The catalogue's listings that a search matches. The parameters are its kind, its words, its
/// facets, its listing and, if it `hides` any, a JSON list of orgs, in that order.
fn matching(db: &Db, search: &SearchRequest, hides: bool) -> String {
    let mut parameters = 2..;
    let mut has = |column: &str| {
        let at = parameters.next().unwrap_or_default();
        // PostgreSQL's text index serves `LIKE`, to which these three characters are special.
        let plain = format!(r"replace(replace(replace(${at}, '\', '\\'), '%', '\%'), '_', '\_')");
        db.either(
            format!("instr({column}, ${at}) > 0"),
            format!("{column} LIKE '%' || {plain} || '%'"),
        )
    };
    let mut tests: String = search.words.iter().map(|_| format!(" AND {}", has("words"))).collect();
    tests.extend(
        facets::wanted(search)
            .iter()
            .map(|_| format!(" AND ({} OR {})", has("facets"), has("facets"))),
    );
    let listings = match search.listing.as_ref().and_then(|_| parameters.next()) {
        Some(at) => format!("listings WHERE id = ${at} AND"),
        None => format!("{} WHERE", db.table_by("listings", "catalogue")),
    };
    if let Some(at) = parameters.next().filter(|_| hides) {
        let orgs = db.either(
            format!("json_each(${at})"),
            format!("json_array_elements_text(${at}::text::json)"),
        );
        tests += &format!(
            " AND seq NOT IN (SELECT seq FROM listings WHERE NOT deleted AND org IN (SELECT value FROM {orgs}))"
        );
    }
    format!(
        "FROM {listings} words IS NOT NULL AND (kind = coalesce($1, kind) OR kind = 'model' AND $1 = 'route'){tests}"
    )
}

fn search(
    db: Conn<'_>,
    matching: &str,
    search: &SearchRequest,
    hidden: Option<String>,
) -> SqlResult<(Vec<Listing>, u32)> {
    let (SearchRequest { words, kind, limit, offset, .. }, facets) =
        (search, facets::wanted(search));
    let texts = words.iter().chain(facets.iter().flatten()).chain(&search.listing).chain(&hidden);
    let mut values: Vec<_> =
        [kind.as_ref().value()].into_iter().chain(texts.map(Param::value)).collect();
    let total = db.one(&format!("SELECT count(*) {matching}"), &values, |row| row.get(0))?;
    values.extend(params![*limit, *offset]);
    let last = values.len();
    // With `+ 0`, a search for words sorts what its index finds, and does not walk every listing.
    let order = if words.is_empty() || matches!(db, Conn::Sqlite(_)) { "seq" } else { "seq + 0" };
    let page = format!("SELECT seq {matching} ORDER BY {order} LIMIT ${} OFFSET ${last}", last - 1);
    let sql = format!("SELECT * FROM listings WHERE seq IN ({page}) ORDER BY seq");
    Ok((db.all(&sql, values, listing)?, total.unwrap_or_default()))
}

#[async_trait]
impl Store for Sql {
    async fn save(&self, drafts: Vec<Draft>, is_trial: bool) -> Result<Saved, StoreError> {
        self.db.write(["names".into()], move |db| save::all(db, drafts, is_trial)).await
    }

    async fn by_slug(&self, slug: &str) -> Result<Option<String>, StoreError> {
        const SQL: &str = "SELECT listing FROM slugs WHERE slug = $1";
        self.slugs
            .read(&self.db, slug, |db, slug| db.one(SQL, params![slug], |row| row.get(0)))
            .await
    }

    async fn with_slugs(&self, org: String) -> Result<Vec<Listing>, StoreError> {
        let sql = "SELECT * FROM listings WHERE org = $1 AND NOT deleted AND slug IS NOT NULL";
        self.db.scan(move |db| db.all(sql, params![&org], listing)).await
    }

    async fn tool(&self, name: &str) -> Result<Option<Listing>, StoreError> {
        let sql = "SELECT * FROM listings WHERE tool = $1 ORDER BY seq DESC LIMIT 1";
        self.db.one(sql, params![name.to_owned()], listing).await
    }

    async fn tools(&self, org: String) -> Result<Vec<Listing>, StoreError> {
        let sql =
            "SELECT * FROM listings WHERE org = $1 AND NOT deleted AND kind = 'tool' ORDER BY seq";
        self.db.scan(move |db| db.all(sql, params![&org], listing)).await
    }

    async fn names(&self, mut ids: Vec<String>) -> Result<Vec<(String, String, bool)>, StoreError> {
        ids.sort_unstable();
        ids.dedup();
        let sets: Vec<_> = ids.into_iter().map(|id| params![id]).collect();
        let name = |row: Row<'_>| Ok((row.get(0)?, row.json::<Terms>(1)?.name, row.get(2)?));
        self.db
            .scan(move |db| {
                db.each("SELECT id, terms, deleted FROM listings WHERE id = $1", &sets, name)
            })
            .await
    }

    async fn metered(&self, limit: u32) -> Result<Vec<Listing>, StoreError> {
        let listings = self.db.table_by("listings", "metered");
        let sql = format!(
            "SELECT * FROM {listings} WHERE kind != 'route' AND kind != 'tool' AND NOT deleted
            ORDER BY kind = 'model', seq LIMIT $1"
        );
        self.db.scan(move |db| db.all(&sql, params![limit], listing)).await
    }

    async fn search(
        &self,
        request: SearchRequest,
        hidden: Vec<String>,
    ) -> Result<(Vec<Listing>, u32), StoreError> {
        let hidden = (!hidden.is_empty()).then(|| serde_json::json!(hidden).to_string());
        let matching = matching(&self.db, &request, hidden.is_some());
        self.db.scan(move |db| search(db, &matching, &request, hidden)).await
    }

    async fn get(&self, id: &str) -> Result<Option<Listing>, StoreError> {
        self.db.one("SELECT * FROM listings WHERE id = $1", params![id.to_owned()], listing).await
    }

    async fn for_sale(&self, id: &str) -> Result<Option<Arc<Listing>>, StoreError> {
        fn lean(row: Row<'_>) -> SqlResult<Arc<Listing>> {
            let mut listing = listing(row)?;
            listing.terms.shed();
            Ok(Arc::new(listing))
        }
        self.for_sale
            .read(&self.db, id, |db, id| {
                db.one("SELECT * FROM listings WHERE id = $1", params![id], lean)
            })
            .await
    }

    async fn without_facets(&self, limit: u32) -> Result<Vec<Listing>, StoreError> {
        let sql = "SELECT * FROM listings WHERE facets IS NULL AND words IS NOT NULL ORDER BY seq LIMIT $1";
        self.db.scan(move |db| db.all(sql, params![limit], listing)).await
    }

    async fn add_facets(&self, facets: Vec<(String, Listing)>) -> Result<(), StoreError> {
        let sql = "UPDATE listings SET facets = $1, words = $3 WHERE id = $2 AND facets IS NULL";
        let add = move |db: Conn<'_>| {
            facets.iter().try_for_each(|(facets, it)| {
                db.run(sql, params![facets, &it.id, it.words()]).map(drop)
            })
        };
        self.db.write(["names".into()], add).await
    }

    async fn put_server(
        &self,
        server: Server,
        is_named: bool,
    ) -> Result<Result<String, Refused>, StoreError> {
        self.db.write(["names".into()], move |db| servers::put(db, server, is_named)).await
    }

    async fn server(&self, name: &str) -> Result<Option<Server>, StoreError> {
        self.db.one(servers::BY_NAME, params![name.to_owned()], servers::server).await
    }

    async fn server_tool(&self, server: &str, name: &str) -> Result<Option<Listing>, StoreError> {
        let (server, name) = (server.to_owned(), name.to_owned());
        self.db.read(move |db| servers::tool(db, &server, &name)).await
    }

    async fn server_tools(
        &self,
        server: String,
        limit: u32,
        offset: u32,
    ) -> Result<(Vec<Listing>, u32), StoreError> {
        self.db.scan(move |db| servers::tools(db, &server, limit, offset)).await
    }

    async fn site(&self, host: &str) -> Result<Option<String>, StoreError> {
        self.sites
            .read(&self.db, host, |db, host| {
                db.one("SELECT listing FROM sites WHERE host = $1", params![host], |row| row.get(0))
            })
            .await
    }

    async fn put_site(&self, site: Site) -> Result<(), StoreError> {
        let sql = "INSERT INTO sites (host, listing) VALUES ($1, $2) ON CONFLICT (host) DO UPDATE SET listing = excluded.listing";
        self.db.write([], move |db| db.run(sql, params![site.host, site.listing]).map(drop)).await
    }

    async fn remove_site(&self, host: String) -> Result<Option<Site>, StoreError> {
        self.db
            .write([], move |db| {
                db.one("DELETE FROM sites WHERE host = $1 RETURNING *", params![host], site)
            })
            .await
    }

    async fn sites(&self, page: Page) -> Result<Vec<(i64, Site)>, StoreError> {
        self.db
            .page("SELECT * FROM sites WHERE seq < $1 ORDER BY seq DESC LIMIT $2", page, None, site)
            .await
    }

    async fn list(&self, org: String, page: Page) -> Result<Vec<(i64, Listing)>, StoreError> {
        let sql = "SELECT * FROM listings WHERE org = $3 AND NOT deleted AND seq < $1 ORDER BY seq DESC LIMIT $2";
        self.db.page(sql, page, Some(org), listing).await
    }
}
