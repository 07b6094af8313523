//! One connection to PostgreSQL, whose calls block their thread and have a deadline.

use std::{borrow::Cow, cell::RefCell, collections::HashMap, pin::pin, time::Duration};

use futures_util::TryStreamExt;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{
    Client, Row, Statement,
    types::{ToSql, Type},
};

use super::Postgres;
use crate::{SqlError, SqlResult, Value, dialect};

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
/// Longer than the wait for a lock, so that the server's reason is heard.
const CALL_LIMIT: Duration = Duration::from_secs(7);
const MAX_STATEMENTS: usize = 128;

/// A replica that freezes with a store's lock loses it before the others give up. Every statement
/// follows an index, which a plan made while its table was small would not.
const SETTINGS: &str = "
    SET lock_timeout = '5s'; SET statement_timeout = '6s'; SET idle_in_transaction_session_timeout = '3s';
    SET default_transaction_isolation = 'read committed'; SET jit = off;
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Session {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    limit: Duration,
    /// It drives the socket on the caller's thread, and only during a call.
    runtime: Option<Runtime>,
}

type Bound<'a> = (Box<dyn ToSql + Sync + 'a>, Type);

impl Postgres {
    /// Connects, with the schema of `app` as the one that statements name. It blocks.
    pub fn connect(&self, app: &str) -> SqlResult<Session> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| SqlError(error.to_string()))?;
        let (client, socket) =
            within(&runtime, CONNECT_LIMIT, self.config.connect(self.tls.clone()))
                .map_err(|error| SqlError(format!("cannot connect to PostgreSQL: {error}")))?;
        runtime.spawn(socket);
        let session = Session {
            client,
            statements: RefCell::default(),
            limit: CALL_LIMIT,
            runtime: Some(runtime),
        };
        session.script(&format!("SET search_path = farebox_{app}; {SETTINGS}"))?;
        Ok(session)
    }
}

fn within<T>(
    runtime: &Runtime,
    limit: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> SqlResult<T> {
    let answer = runtime.block_on(async { tokio::time::timeout(limit, call).await });
    Ok(answer.map_err(|_| SqlError(format!("PostgreSQL gave no answer within {limit:?}")))??)
}

impl Session {
    /// Lifts the deadlines, for migrations and copies.
    pub fn patient(mut self) -> SqlResult<Self> {
        self.script("RESET lock_timeout; SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '10min';
            RESET enable_seqscan; RESET enable_hashjoin; RESET enable_mergejoin")?;
        self.limit = Duration::from_secs(24 * 60 * 60);
        Ok(self)
    }

    fn call<T>(
        &self,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> SqlResult<T> {
        within(self.runtime.as_ref().ok_or_else(|| SqlError("closed".into()))?, self.limit, call)
    }

    pub(crate) fn script(&self, sql: &str) -> SqlResult<()> {
        self.call(self.client.batch_execute(sql))
    }

    /// The rows, and how many were changed. Unless it is `bulk`, there is one set of parameters.
    pub(crate) fn query<'v>(
        &self,
        sql: &str,
        sets: &[impl AsRef<[Value<'v>]>],
        bulk: bool,
    ) -> SqlResult<(Vec<Row>, usize)> {
        let first = sets.first().map_or(&[][..], AsRef::as_ref);
        let bind = |(at, like)| column(like, sets.iter().map(|set| &set.as_ref()[at]), bulk);
        let (params, types): (Vec<_>, Vec<_>) = first.iter().enumerate().map(bind).unzip();
        let statement = self.prepare(sql, &types, bulk)?;
        self.call(async {
            let stream =
                self.client.query_raw(&statement, params.iter().map(|param| &**param)).await?;
            let (mut stream, mut rows) = (pin!(stream), Vec::new());
            while let Some(row) = stream.try_next().await? {
                rows.push(row);
            }
            Ok((rows, stream.rows_affected().unwrap_or(0) as usize))
        })
    }

    fn prepare(&self, sql: &str, types: &[Type], bulk: bool) -> SqlResult<Statement> {
        let mut statements = self.statements.borrow_mut();
        if let Some(statement) = statements.get(sql).filter(|known| known.params() == types) {
            return Ok(statement.clone());
        }
        if statements.len() >= MAX_STATEMENTS {
            statements.clear();
        }
        let theirs =
            if bulk { dialect::postgres_bulk(sql, types.len()) } else { dialect::postgres(sql) };
        let statement = self.call(self.client.prepare_typed(&theirs, types))?;
        statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

/// One parameter: an array of `values` if it is `bulk`, and else the only one.
fn column<'a, 'v: 'a>(
    like: &Value<'_>,
    values: impl Iterator<Item = &'a Value<'v>>,
    bulk: bool,
) -> Bound<'a> {
    macro_rules! bind {
        ($variant:ident, $one:ident, $many:ident, $read:expr) => {{
            let mut values = values.map(|value| {
                if let Value::$variant(value) = value { value.as_ref().map($read) } else { None }
            });
            match bulk {
                true => (Box::new(values.collect::<Vec<_>>()), Type::$many),
                false => (Box::new(values.next().flatten()), Type::$one),
            }
        }};
    }
    match like {
        Value::Flag(_) => bind!(Flag, BOOL, BOOL_ARRAY, bool::clone),
        Value::Number(_) => bind!(Number, INT8, INT8_ARRAY, i64::clone),
        Value::Bytes(_) => bind!(Bytes, BYTEA, BYTEA_ARRAY, |bytes| &bytes[..]),
        Value::Text(_) => bind!(Text, TEXT, TEXT_ARRAY, |text| storable(text)),
    }
}

/// PostgreSQL's text cannot hold NUL, and one would fail every write that shares its commit.
fn storable(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A plain drop would panic on an async thread.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
