//! Stores new and changed listings, all or none.

use farebox_kit::{
    db::{Conn, SqlResult},
    params,
};
use serde_json::json;

use crate::{
    listing::{Listing, Terms},
    store::{Draft, MAX_PER_ORG, Refused, Saved},
};

/// The caller holds the lock on names.
pub fn all(db: Conn<'_>, drafts: Vec<Draft>, is_trial: bool) -> SqlResult<Saved> {
    db.script("SAVEPOINT listings")?;
    let mut saved = Vec::new();
    for (at, draft) in drafts.into_iter().enumerate() {
        match one(db, draft)? {
            Ok(listing) => saved.push(listing),
            Err(why) => return db.script("ROLLBACK TO listings").map(|()| Err((at, why))),
        }
    }
    db.script(if is_trial { "ROLLBACK TO listings" } else { "RELEASE listings" })?;
    Ok(Ok(saved))
}

fn one(
    db: Conn<'_>,
    Draft { mut listing, tool_names, facets }: Draft,
) -> SqlResult<Result<Listing, Refused>> {
    if let Some(why) = claim_slug(db, &listing)? {
        return Ok(Err(why));
    }
    if listing.version > 1 {
        return Ok(replace(db, &listing, &facets)?.then_some(listing).ok_or(Refused::Raced));
    }
    let mut names = tool_names.into_iter();
    loop {
        let name = names.next();
        listing.terms.tool.iter_mut().zip(name).for_each(|(tool, name)| tool.name = name);
        let taken = "SELECT 1 FROM listings WHERE tool = $1 AND (org != $2 OR NOT deleted) LIMIT 1";
        if db.one(taken, params![listing.terms.unique_name(), &listing.org], |_| Ok(()))?.is_none()
        {
            return Ok(add(db, &listing, &facets)?.then_some(listing).ok_or(Refused::TooMany));
        }
        if names.len() == 0 {
            return Ok(Err(Refused::NameTaken));
        }
    }
}

fn claim_slug(db: Conn<'_>, listing: &Listing) -> SqlResult<Option<Refused>> {
    let Some(slug) = listing.terms.slug.as_ref().filter(|_| !listing.deleted) else {
        return Ok(None);
    };
    let claim =
        "INSERT INTO slugs SELECT $1, $2, $4 WHERE (SELECT count(*) FROM slugs WHERE org = $2) < $3
        ON CONFLICT DO NOTHING";
    db.run(claim, params![slug, &listing.org, MAX_PER_ORG, &listing.id])?;
    let owner: Option<String> =
        db.one("SELECT org FROM slugs WHERE slug = $1", params![slug], |row| row.get(0))?;
    let in_use = "SELECT 1 FROM listings WHERE slug = $1 AND NOT deleted AND id != $2 LIMIT 1";
    let refused = match owner {
        None => Some(Refused::TooMany),
        Some(org) if org != listing.org => Some(Refused::SlugTaken),
        Some(_) => db.one(in_use, params![slug, &listing.id], |_| Ok(Refused::SlugTaken))?,
    };
    if refused.is_none() {
        db.run("UPDATE slugs SET listing = $2 WHERE slug = $1", params![slug, &listing.id])?;
    }
    Ok(refused)
}

/// The terms as JSON, and their secret header apart.
fn stored(terms: &Terms) -> (String, Option<String>) {
    let secret = terms.secret_header.as_ref().map(|secret| json!(secret).to_string());
    (json!(Terms { secret_header: None, ..terms.clone() }).to_string(), secret)
}

/// For a tool of an MCP server: its upstream, and its name there.
fn on_server(terms: &Terms) -> Option<(&String, &String)> {
    terms
        .upstream
        .as_ref()
        .zip(terms.tool.as_ref().filter(|tool| tool.is_imported)?.upstream_name.as_ref())
}

fn add(db: Conn<'_>, new: &Listing, facets: &str) -> SqlResult<bool> {
    let sql = "INSERT INTO listings (id, org, version, deleted, created_ms, updated_ms, terms, secret, kind, tool, words, slug,
            facets, server, own_name)
        SELECT $1, $2, 1, FALSE, $3, $3, $4, $5, $6, $7, $8, $9, $11, $12, $13
        WHERE (SELECT count(*) FROM listings WHERE org = $2 AND NOT deleted) < $10";
    let ((terms, secret), kind, name) =
        (stored(&new.terms), new.terms.kind.as_str(), new.terms.unique_name());
    let (words, slug) = (new.words(), new.terms.slug.as_ref());
    let (server, own_name) = on_server(&new.terms).unzip();
    let values = params![
        &new.id,
        &new.org,
        new.created_ms,
        terms,
        secret,
        kind,
        name,
        words,
        slug,
        MAX_PER_ORG,
        facets,
        server,
        own_name
    ];
    Ok(db.run(sql, values)? == 1)
}

fn replace(db: Conn<'_>, new: &Listing, facets: &str) -> SqlResult<bool> {
    let sql = "UPDATE listings SET version = $2, deleted = $3, updated_ms = $4, terms = $5, secret = $6, words = $7, slug = $8,
            facets = $9, server = $10, own_name = $11, takedown = $12
        WHERE id = $1 AND version = $2 - 1";
    let ((terms, secret), words, slug) = (stored(&new.terms), new.words(), new.terms.slug.as_ref());
    let (server, own_name) = on_server(&new.terms).unzip();
    let values = params![
        &new.id,
        new.version,
        new.deleted,
        new.updated_ms,
        terms,
        secret,
        words,
        slug,
        facets,
        server,
        own_name,
        new.takedown.as_ref()
    ];
    Ok(db.run(sql, values)? == 1)
}
