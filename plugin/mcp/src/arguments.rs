//! Checks a call's arguments against its tool's schema, which is compiled once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use farebox_kit::{
    ApiError,
    limits::{Caller, Limit},
};
use jsonschema::Validator;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::{
    pattern::Cost,
    schema::{CHEAP_PATTERN_BYTES, MAX_PATTERN_BYTES, Survey, compile},
    work::Work,
};

/// The memory of the schemas that are kept compiled.
const MAX_KEPT_BYTES: usize = 64 * 1024 * 1024;
/// About what a schema takes, parsed and compiled, for each byte of its text.
const BYTES_PER_TEXT_BYTE: usize = 32;
/// A check that could take more than this runs in the browsing lane.
const CHEAP: Budget = Budget { visits: 20_000, pattern_steps: 2_000_000 };
const MOST: Budget = Budget { visits: 5_000_000, pattern_steps: 1_000_000_000 };
/// A schema that refers to itself can double its visits with each level of the arguments.
const MAX_RECURSIVE_VISITS: usize = 1_000_000;
const STEPS: Limit = Limit { name: "steps to check a tool's arguments", max: MOST.pattern_steps };
/// How many cheap checks run at once.
const TURNS: usize = 2;

#[derive(Clone, Copy)]
struct Budget {
    /// How many times a part of the schema may be held against a part of the arguments.
    visits: usize,
    pattern_steps: usize,
}

/// The schemas of the tools that were called lately, by their text.
pub struct Schemas {
    kept: Mutex<Kept>,
    turns: Arc<Semaphore>,
}

#[derive(Default)]
struct Kept {
    by_text: HashMap<String, Arc<Schema>>,
    bytes: usize,
}

struct Schema {
    json: Value,
    recurses: bool,
    patterns: BTreeMap<String, Cost>,
    pattern_bytes: usize,
    bytes: usize,
    /// None if it cannot be compiled within the limits. Its upstream then checks the arguments alone.
    validator: OnceLock<Option<Validator>>,
}

impl Default for Schemas {
    fn default() -> Self {
        Self { kept: Mutex::default(), turns: Semaphore::new(TURNS).into() }
    }
}

fn unavailable(cause: impl ToString) -> ApiError {
    ApiError::unavailable(cause.to_string())
}

impl Schemas {
    /// Checks `arguments` against the `schema` of a listed tool, off the async threads.
    pub async fn check(
        &self,
        caller: &Caller,
        schema: String,
        arguments: Value,
    ) -> Result<(), ApiError> {
        let schema = self.find(schema).await?;
        let (cheap, arguments) = (schema.clone(), Arc::new(arguments));
        let is_ready =
            schema.validator.get().is_some() || schema.pattern_bytes <= CHEAP_PATTERN_BYTES;
        let shared = arguments.clone();
        let try_cheaply =
            move || (is_ready && cheap.fits(CHEAP, &shared)).then(|| cheap.validate(&shared));
        if let Some(checked) = self.in_turn(try_cheaply).await? {
            return checked;
        }
        let check = move || {
            if schema.fits(MOST, &arguments) {
                return schema.validate(&arguments);
            }
            STEPS.report();
            Err(ApiError::invalid(
                "arguments: they are too large, or nested too deeply, to check against this tool's schema",
            ))
        };
        caller.browse(async { spawn_blocking(check).await.map_err(unavailable) }).await??
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = self.turns.clone().acquire_owned().await;
        spawn_blocking(move || (work(), turn).0).await.map_err(unavailable)
    }

    async fn find(&self, text: String) -> Result<Arc<Schema>, ApiError> {
        if let Some(known) = self.kept.lock().by_text.get(&text) {
            return Ok(known.clone());
        }
        let (schema, text) = self.in_turn(move || (Schema::read(&text), text)).await?;
        Ok(self.kept.lock().keep(text, schema?))
    }
}

impl Kept {
    /// The largest make room, so that one publisher's cannot push out everyone else's.
    fn keep(&mut self, text: String, schema: Schema) -> Arc<Schema> {
        if let Some(known) = self.by_text.get(&text) {
            return known.clone();
        }
        self.bytes += schema.bytes;
        while self.bytes > MAX_KEPT_BYTES
            && let Some((largest, _)) = self.by_text.iter().max_by_key(|(_, it)| it.bytes)
        {
            self.bytes -= self.by_text.remove(&largest.clone()).map_or(0, |gone| gone.bytes);
        }
        self.by_text.entry(text).or_insert(schema.into()).clone()
    }
}

impl Schema {
    fn read(text: &str) -> Result<Self, ApiError> {
        let json: Value = serde_json::from_str(text).map_err(unavailable)?;
        let survey = Survey::of(&json).map_err(unavailable)?;
        let (recurses, mut pattern_bytes) = (!survey.recursive.is_empty(), survey.pattern_bytes());
        let (mut patterns, validator) = (survey.patterns, OnceLock::new());
        // An earlier release listed it.
        if pattern_bytes > MAX_PATTERN_BYTES.max {
            MAX_PATTERN_BYTES.report();
            (patterns, pattern_bytes, _) = (BTreeMap::new(), 0, validator.set(None));
        }
        let bytes = text.len() * BYTES_PER_TEXT_BYTE + pattern_bytes;
        Ok(Self { json, recurses, patterns, pattern_bytes, bytes, validator })
    }

    fn fits(&self, budget: Budget, arguments: &Value) -> bool {
        let visits =
            if self.recurses { budget.visits.min(MAX_RECURSIVE_VISITS) } else { budget.visits };
        let mut work = Work::new(&self.json, &self.patterns, visits);
        work.fits(&self.json, arguments) && work.pattern_steps <= budget.pattern_steps
    }

    fn validate(&self, arguments: &Value) -> Result<(), ApiError> {
        let Some(validator) = self.validator.get_or_init(|| compile(&self.json).ok()) else {
            return Ok(());
        };
        validator.validate(arguments).map_err(|error| {
            ApiError::invalid(format!("arguments{}: {}", error.instance_path(), error.masked()))
        })
    }
}

#[cfg(test)]
mod tests {
    use farebox_kit::{Config, limits::Limits};
    use serde_json::json;

    use super::*;
    use crate::schema::check;

    async fn check_with(
        schemas: &Schemas,
        schema: &Value,
        arguments: Value,
    ) -> Result<(), ApiError> {
        let caller = Arc::new(Limits::new(&Config::default())).caller(&Default::default());
        schemas.check(&caller, schema.to_string(), arguments).await
    }

    async fn check_arguments(schema: &Value, arguments: Value) -> Result<(), ApiError> {
        check_with(&Schemas::default(), schema, arguments).await
    }

    fn names(fields: std::ops::Range<u32>) -> Value {
        let field = |n| (format!("f{n}"), json!({"pattern": format!(r"^[\p{{L}} ]{{1,20}}-{n}$")}));
        json!({"type": "object", "properties": fields.map(field).collect::<Value>()})
    }

    #[tokio::test]
    async fn a_costly_schema_is_compiled_once_and_one_past_the_limit_is_refused_or_never_compiled()
    {
        let (schemas, costly, past) = (Schemas::default(), names(0..2), names(0..400));
        check(&costly).unwrap();
        check_with(&schemas, &costly, json!({"f1": "Zoë-1"})).await.unwrap();
        let first = schemas.find(costly.to_string()).await.unwrap();
        assert!(check_with(&schemas, &costly, json!({"f1": "7-1"})).await.is_err());
        assert!(Arc::ptr_eq(&first, &schemas.find(costly.to_string()).await.unwrap()));

        assert!(check(&past).unwrap_err().contains("patterns"));
        check_with(&schemas, &past, json!({})).await.unwrap();
        assert!(schemas.find(past.to_string()).await.unwrap().validator.get().unwrap().is_none());
    }

    #[test]
    fn a_pattern_costs_only_as_much_as_the_text_that_it_is_held_against() {
        let properties =
            json!({"title": {"pattern": "^.{0,2000}$"}, "all": {"items": {"pattern": "(?=.*x)y"}}});
        let schema = Schema::read(&json!({"properties": properties}).to_string()).unwrap();
        assert!(schema.fits(CHEAP, &json!({"title": "a", "text": "a".repeat(600_000)})));
        assert!(!schema.fits(CHEAP, &json!({"all": ["a".repeat(9_000)]})));
        assert!(!schema.fits(MOST, &json!({"title": "a".repeat(600_000)})));
    }

    #[tokio::test]
    async fn large_schemas_make_room_and_small_ones_stay() {
        let (schemas, small) = (Schemas::default(), json!({"type": "object"}).to_string());
        schemas.find(small.clone()).await.unwrap();
        for first in 0..20 {
            schemas.find(names(first..first + 10).to_string()).await.unwrap();
        }
        let kept = schemas.kept.lock();
        assert!(kept.bytes <= MAX_KEPT_BYTES && kept.by_text.contains_key(&small));
        assert_eq!(kept.bytes, kept.by_text.values().map(|schema| schema.bytes).sum::<usize>());
    }

    #[tokio::test]
    async fn a_schema_may_recurse_through_the_arguments_at_a_bounded_cost() {
        let kinds = || {
            (0..12).map(|kind| json!({"$ref": format!("#/$defs/kind{kind}")})).collect::<Value>()
        };
        let filter = |kind| {
            let properties =
                json!({"kind": {"const": kind}, "any_of": {"items": {"anyOf": kinds()}}});
            (format!("kind{kind}"), json!({"properties": properties}))
        };
        let defs: Value = (0..12).map(filter).collect();
        let schema = json!({"type": "object", "anyOf": kinds(), "$defs": defs});
        check(&schema).unwrap();
        let nested = |depth, kind| {
            let arguments =
                (0..depth).fold(json!({"kind": kind}), |inner, _| json!({"any_of": [inner]}));
            check_arguments(&schema, arguments)
        };
        nested(3, 11).await.unwrap();
        assert!(nested(2, 12).await.is_err());
        assert!(nested(20, 12).await.unwrap_err().to_string().contains("too deeply"));
    }

    #[tokio::test]
    async fn a_wrong_argument_is_named() {
        let schema = json!({
            "type": "object",
            "properties": {"to": {"$ref": "#/$defs/Place"}, "id": {"type": "string"}},
            "$defs": {"Place": {"properties": {"zip": {"pattern": "^(?=\\d)\\d{5}$"}}}},
        });
        check(&schema).unwrap();
        let with = |zip| check_arguments(&schema, json!({"to": {"zip": zip}}));
        with("12345").await.unwrap();
        assert!(with("1234").await.unwrap_err().to_string().starts_with("arguments/to/zip: "));
    }
}
