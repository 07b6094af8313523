//! One connection to PostgreSQL, whose calls block their thread and have a deadline.
//!
//! Statements queue here until an answer is needed, and are then sent together.

use std::{cell::RefCell, collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures_util::{
    FutureExt, TryStreamExt,
    future::{BoxFuture, poll_immediate},
};
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Runtime},
    task::yield_now,
};
use tokio_postgres::{
    Client, Error, Row, SimpleQueryMessage, Statement,
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};

use super::Postgres;
use crate::{SqlError, SqlResult, Value};

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
/// Longer than the wait for a lock, so that the server's reason is heard.
const CALL_LIMIT: Duration = Duration::from_secs(7);
const MAX_STATEMENTS: usize = 128;

/// A replica that freezes with a lock loses it before the others give up. Every statement follows
/// an index, which a plan made while its table was small would not.
const SETTINGS: &str = "
    SET lock_timeout = '5s'; SET statement_timeout = '6s'; SET idle_in_transaction_session_timeout = '3s';
    SET default_transaction_isolation = 'read committed'; SET jit = off;
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Session {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    queued: RefCell<Vec<(Call, Reply)>>,
    limit: Duration,
    /// It drives the socket on the caller's thread, and only during a call.
    runtime: Option<Runtime>,
}

enum Call {
    Script(String),
    Execute(Statement, Vec<Value<'static>>),
}

#[derive(Default)]
pub struct Answer {
    pub rows: Vec<Row>,
    pub changed: usize,
}

/// Where the answer to a queued statement will be.
#[derive(Clone, Default)]
pub struct Reply(Arc<Mutex<Answer>>);

impl Postgres {
    /// Connects, with the schema of `app` as the one that statements name. It blocks.
    pub fn connect(&self, app: &str) -> SqlResult<Session> {
        self.refuse_shared_sessions()?;
        let session = self.connect_bare()?;
        session.script(&format!("SET search_path = farebox_{app}; {SETTINGS}"))?;
        Ok(session)
    }

    pub(super) fn connect_bare(&self) -> SqlResult<Session> {
        let runtime =
            Builder::new_current_thread().enable_all().build().map_err(SqlError::failed)?;
        let (client, socket) =
            within(&runtime, CONNECT_LIMIT, self.config.connect(self.tls.clone())).map_err(
                |error| SqlError::Failed(format!("cannot connect to PostgreSQL: {error}")),
            )?;
        runtime.spawn(socket);
        let (statements, queued) = Default::default();
        Ok(Session { client, statements, queued, limit: CALL_LIMIT, runtime: Some(runtime) })
    }
}

fn within<T>(
    runtime: &Runtime,
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> SqlResult<T> {
    let answer = runtime.block_on(async { tokio::time::timeout(limit, call).await });
    let late = |_| SqlError::Failed(format!("PostgreSQL gave no answer within {limit:?}"));
    Ok(answer.map_err(late)??)
}

impl Session {
    /// Lifts the deadlines, for migrations and copies.
    pub fn patient(mut self) -> SqlResult<Self> {
        self.script("RESET lock_timeout; SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '10min';
            RESET enable_seqscan; RESET enable_hashjoin; RESET enable_mergejoin")?;
        self.limit = Duration::from_secs(24 * 60 * 60);
        Ok(self)
    }

    /// Adds rows to a table in bulk.
    pub fn copy_into(&self, table: &str, rows: &[Vec<Value<'static>>]) -> SqlResult<u64> {
        let types: Vec<_> = rows.first().into_iter().flatten().map(type_of).collect();
        self.call(async {
            let sink = self.client.copy_in(&format!("COPY {table} FROM STDIN BINARY")).await?;
            let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
            for row in rows {
                writer.as_mut().write_raw(row.iter().map(bound)).await?;
            }
            writer.finish().await
        })
    }

    /// False if the server has closed the connection while it was idle.
    pub(super) fn is_alive(&self) -> bool {
        // One turn to poll the socket, and one for its task to see the result.
        let look = yield_now().then(|()| yield_now()).map(Ok);
        self.call(look).is_ok() && !self.client.is_closed()
    }

    /// The first value that a script gives. It leaves nothing behind in the session.
    pub(super) fn first_value(&self, sql: &str) -> SqlResult<Option<String>> {
        Ok(self.call(self.client.simple_query(sql))?.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        }))
    }

    pub(crate) fn script(&self, sql: &str) -> SqlResult<()> {
        self.queue_script(sql);
        self.flush()
    }

    pub(super) fn queue_script(&self, sql: &str) {
        self.queued.borrow_mut().push((Call::Script(sql.to_owned()), Reply::default()));
    }

    /// Queues a statement once for each set of parameters.
    pub(crate) fn queue<'v>(
        &self,
        sql: &str,
        sets: &[impl AsRef<[Value<'v>]>],
    ) -> SqlResult<Reply> {
        let types: Vec<_> = sets.first().iter().flat_map(|set| set.as_ref()).map(type_of).collect();
        let (statement, reply) = (self.prepare(sql, &types)?, Reply::default());
        self.queued.borrow_mut().extend(sets.iter().map(|set| {
            let values = set.as_ref().iter().map(Value::to_static).collect();
            (Call::Execute(statement.clone(), values), reply.clone())
        }));
        Ok(reply)
    }

    pub(crate) fn wait(&self, reply: Reply) -> SqlResult<Answer> {
        self.flush()?;
        Ok(std::mem::take(&mut *reply.0.lock()))
    }

    /// Sends all that is queued, in order, and then reads the answers.
    fn flush(&self) -> SqlResult<()> {
        let queued = self.queued.take();
        self.call(async {
            let mut sent: Vec<BoxFuture<'_, _>> = Vec::new();
            for (call, reply) in &queued {
                let mut answer = exchange(&self.client, call, reply).boxed();
                // The first poll sends it. If that fails, a commit further on must not be sent.
                if poll_immediate(&mut answer).await.transpose()?.is_none() {
                    sent.push(answer);
                }
            }
            for answer in sent {
                answer.await?;
            }
            Ok(())
        })
    }

    fn call<T>(&self, call: impl Future<Output = Result<T, Error>>) -> SqlResult<T> {
        within(self.runtime.as_ref().ok_or_else(|| SqlError::failed("closed"))?, self.limit, call)
    }

    fn prepare(&self, sql: &str, types: &[Type]) -> SqlResult<Statement> {
        let mut statements = self.statements.borrow_mut();
        if let Some(statement) = statements.get(sql).filter(|known| known.params() == types) {
            return Ok(statement.clone());
        }
        if statements.len() >= MAX_STATEMENTS {
            statements.clear();
        }
        let statement = self.call(self.client.prepare_typed(sql, types))?;
        statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

async fn exchange(client: &Client, call: &Call, reply: &Reply) -> Result<(), Error> {
    let (statement, values) = match call {
        Call::Script(sql) => return client.batch_execute(sql).await,
        Call::Execute(statement, values) => (statement, values),
    };
    let values: Vec<_> = values.iter().map(bound).collect();
    let mut rows = pin!(client.query_raw(statement, values).await?);
    while let Some(row) = rows.try_next().await? {
        reply.0.lock().rows.push(row);
    }
    reply.0.lock().changed += rows.rows_affected().unwrap_or(0) as usize;
    Ok(())
}

fn type_of(value: &Value<'_>) -> Type {
    match value {
        Value::Flag(_) => Type::BOOL,
        Value::Number(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
    }
}

fn bound<'a>(value: &'a Value<'static>) -> Box<dyn ToSql + Send + Sync + 'a> {
    match value {
        Value::Flag(flag) => Box::new(flag),
        Value::Number(number) => Box::new(number),
        // PostgreSQL's text cannot hold NUL, and one would fail every write that shares its commit.
        Value::Text(Some(text)) if text.contains('\0') => Box::new(text.replace('\0', "\u{fffd}")),
        Value::Text(text) => Box::new(text),
        Value::Bytes(bytes) => Box::new(bytes),
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A plain drop would panic on an async thread.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
