//! Publishers' MCP servers, and their tools.

use farebox_kit::{
    db::{Conn, Row, SqlResult},
    params,
};

use super::listing;
use crate::{
    listing::Listing,
    store::{MAX_PER_ORG, Refused, Server},
};

pub const BY_NAME: &str = "SELECT * FROM servers WHERE name = $1";

/// The listings of the server named `$1`.
const TOOLS: &str = "FROM servers JOIN listings ON listings.org = servers.org AND listings.server = servers.upstream
    WHERE servers.name = $1";

pub fn server(row: Row<'_>) -> SqlResult<Server> {
    Ok(Server {
        name: row.get("name")?,
        org: row.get("org")?,
        upstream: row.get("upstream")?,
        title: row.get("title")?,
        instructions: row.get("instructions")?,
        private: row.get("private")?,
    })
}

/// The caller holds the lock on names.
pub fn put(db: Conn<'_>, new: Server, is_named: bool) -> SqlResult<Result<String, Refused>> {
    let Server { name, org, upstream, title, instructions, private } = new;
    let last =
        "SELECT name FROM servers WHERE org = $1 AND upstream = $2 ORDER BY seq DESC LIMIT 1";
    let last: Option<String> = db.one(last, params![&org, &upstream], |row| row.get(0))?;
    let name = last.filter(|_| !is_named).unwrap_or(name);
    match db.one(BY_NAME, params![&name], server)? {
        Some(known) if known.org != org => return Ok(Err(Refused::SlugTaken)),
        Some(_) => {}
        None => {
            let add = "INSERT INTO servers (name, org, upstream, title, private) SELECT $1, $2, '', '', FALSE
                WHERE (SELECT count(*) FROM servers WHERE org = $2) < $3";
            if db.run(add, params![&name, &org, MAX_PER_ORG])? == 0 {
                return Ok(Err(Refused::TooMany));
            }
        }
    }
    // Its other names stay, and say the same of it.
    let update = "UPDATE servers SET upstream = $3, title = $4, instructions = $5, private = $6
        WHERE org = $2 AND (name = $1 OR upstream = $3)";
    db.run(update, params![&name, org, upstream, title, instructions, private])?;
    Ok(Ok(name))
}

pub fn tool(db: Conn<'_>, server: &str, name: &str) -> SqlResult<Option<Listing>> {
    let sql = format!(
        "SELECT listings.* {TOOLS} AND own_name = $2 ORDER BY deleted, listings.seq DESC LIMIT 1"
    );
    db.one(&sql, params![server, name], listing)
}

pub fn tools(
    db: Conn<'_>,
    server: &str,
    limit: u32,
    offset: u32,
) -> SqlResult<(Vec<Listing>, u32)> {
    // Of two listings of one tool, the newer is the one that is called.
    let newest = format!(
        "SELECT max(listings.seq) AS seq, servers.private {TOOLS} AND NOT deleted GROUP BY own_name, servers.private"
    );
    let shown = format!(
        "FROM ({newest}) AS newest JOIN listings USING (seq) WHERE newest.private OR words IS NOT NULL"
    );
    let total = db.one(&format!("SELECT count(*) {shown}"), params![server], |row| row.get(0))?;
    let page = format!("SELECT listings.* {shown} ORDER BY seq LIMIT $2 OFFSET $3");
    Ok((db.all(&page, params![server, limit, offset], listing)?, total.unwrap_or_default()))
}
