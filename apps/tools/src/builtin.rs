//! The free tools: `describe`, and the operations that are offered to agents.

use axum::http::StatusCode;
use farebox_kit::{
    ApiError, Principal,
    operation::{Access, Spec},
};
use farebox_mcp::DESCRIBE;
use farebox_plane::FindToolRequest;
use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Map, Value, json};

use crate::{Tools, server::listed};

impl Tools {
    pub fn builtin_tools(&self) -> Vec<Tool> {
        let operations = self.context.operations.all();
        let tool = |name: String, about: String, schema: Value| {
            Tool::new(name, about, schema.as_object().cloned().unwrap_or_default())
                .with_annotations(ToolAnnotations::new().read_only(true))
        };
        let op = json!({"type": "string", "description": "The name of an operation or a tool."});
        let schema = json!({"type": "object", "properties": {"op": op}});
        let about = "Free. Show the schema, errors and example of an API operation or a tool. \
                     Without `op`, list the operations.";
        let offered = operations.iter().filter(|spec| spec.for_agents).map(|spec| {
            let key = if spec.access == Access::Public { "" } else { " Needs an API key." };
            tool(spec.id(), format!("Free. {}.{key}", spec.summary), spec.input.inlined())
        });
        [tool(DESCRIBE.into(), about.into(), schema)].into_iter().chain(offered).collect()
    }

    /// None if no built-in tool has this name.
    pub async fn call_builtin(
        &self,
        name: &str,
        caller: Option<Principal>,
        arguments: &Map<String, Value>,
    ) -> Option<Result<Value, ApiError>> {
        if name == DESCRIBE {
            return Some(self.describe(arguments.get("op").unwrap_or(&Value::Null)).await);
        }
        let operations = &self.context.operations;
        let spec = operations.find(name).filter(|spec| spec.for_agents)?;
        Some(operations.call(spec, caller, arguments.clone()).await)
    }

    async fn describe(&self, op: &Value) -> Result<Value, ApiError> {
        let operations = &self.context.operations;
        if op.is_null() {
            let all = operations
                .all()
                .iter()
                .map(|spec| json!({"op": spec.id(), "summary": spec.summary}));
            return Ok(json!({"operations": all.collect::<Value>()}));
        }
        let name = op.as_str().ok_or_else(|| ApiError::invalid("op: must be a name"))?.trim();
        if let Some(spec) = operations.find(name) {
            return Ok(described(spec));
        }
        let found = self
            .context
            .peers
            .marketplace
            .find_tool(FindToolRequest { name: name.into(), server: None })
            .await?;
        let entry = found.entry.filter(|_| !found.deleted).ok_or_else(|| {
            let message = "no such operation or tool; `describe` without `op` lists the operations";
            ApiError::new(StatusCode::NOT_FOUND, "not_found", message)
        })?;
        Ok(json!(listed(entry)))
    }
}

fn described(spec: &Spec) -> Value {
    let (input, output) = spec.example();
    json!({
        "op": spec.id(),
        "summary": spec.summary,
        "method": spec.method.as_str(),
        "path": spec.path,
        "command": format!("farebox {}", spec.command),
        "isTool": spec.for_agents,
        "inputSchema": spec.input.inlined(),
        "outputSchema": spec.output.inlined(),
        "errors": spec.errors(),
        "example": {"input": input, "output": output},
    })
}
