//! The money store: the ledger's tables and the rail's, in one database.

use farebox_kit::{
    db::{Absorbed, Schema},
    migration,
};

/// The store that the rail had to itself in earlier releases.
const RAIL: Absorbed = Absorbed {
    schema: Schema::new(
        "x402",
        &[
            migration!("rail/0001_settlements.sql"),
            migration!("rail/0002_quotes.sql"),
            migration!("rail/0003_bills.sql"),
            migration!("rail/0004_refunds.sql"),
            migration!("rail/0005_course.sql"),
        ],
    ),
    into_format: 4,
    copy: migration!("rail/copy.sql"),
    is_needed: "SELECT 1 FROM transfers LIMIT 1",
};

/// The money store's database.
pub const SCHEMA: Schema = Schema {
    absorbs: Some(&RAIL),
    ..Schema::new(
        "ledger",
        &[
            migration!("0001_books.sql"),
            migration!("0002_tokens.sql"),
            migration!("0003_shares.sql"),
            migration!("0004_rail.sql"),
            migration!("0005_indexes.sql"),
            migration!("0006_restores.sql"),
            migration!("0007_keys_and_proofs.sql"),
            migration!("0008_maximums_and_passes.sql"),
            migration!("0009_acts.sql"),
            migration!("0010_statements.sql"),
        ],
    )
};
