//! Lists a party's settlements.
//!
//! An index on the party would dirty a page for each payment. So a payment only joins `unswept`, and
//! the rail's sweep moves it to `parties` in bulk. One statement reads both, and so misses none.

use farebox_kit::stored_enum;

stored_enum! {
    /// How a party takes part in a settlement.
    pub enum Side {
        Payer = "payer",
        Payee = "payee",
        /// It signed, and sent no API key.
        Wallet = "wallet",
        /// It has the fee or a split. Only a payment that has been swept is found by this side.
        Partner = "partner",
    }
}

impl Side {
    /// The party on this side of a row of `settlements`, or null.
    pub const fn column(self) -> &'static str {
        match self {
            Self::Payer => "settlements.payer",
            Self::Payee => "payee_org",
            Self::Wallet => "(CASE WHEN api_key_id IS NULL THEN signer END)",
            Self::Partner => "CAST(NULL AS TEXT)",
        }
    }
}

/// The parts of a statement for [`farebox_kit::db::Db::page`], with the party as its owner.
pub struct PartyQuery<'a> {
    pub side: Side,
    /// The first is `settlements.seq`.
    pub columns: &'a str,
    /// `settlements`, and any table that is joined to it with `CROSS JOIN`, which fixes their order.
    pub tables: &'a str,
    pub condition: &'a str,
    /// The bounds on `parties.seq`, if more is known than the page's.
    pub bounds: Option<&'a str>,
}

impl PartyQuery<'_> {
    pub fn sql(&self) -> String {
        let Self { side, columns, tables, condition, bounds } = self;
        let (role, party, bounds) =
            (side.as_str(), side.column(), bounds.unwrap_or("parties.seq < $1"));
        format!(
            "SELECT * FROM (SELECT {columns} FROM parties CROSS JOIN {tables}
                WHERE party = $3 AND role = '{role}' AND {bounds} AND settlements.seq = parties.seq AND {condition}
                ORDER BY parties.seq DESC LIMIT $2) AS swept
            UNION ALL SELECT * FROM (SELECT {columns} FROM unswept CROSS JOIN {tables}
                WHERE unswept.seq < $1 AND settlements.seq = unswept.seq AND {party} = $3 AND {condition}
                ORDER BY unswept.seq DESC LIMIT $2) AS recent
            ORDER BY 1 DESC LIMIT $2"
        )
    }
}
