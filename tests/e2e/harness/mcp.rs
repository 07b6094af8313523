use super::*;

impl Api {
    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.post("/v1/mcp", request).await.json()
    }

    pub async fn tool(&self, name: &str, arguments: Value) -> ToolResult {
        ToolResult::of(self.rpc("tools/call", json!({"name": name, "arguments": arguments})).await)
    }

    pub async fn tool_paying(&self, name: &str, arguments: Value, payment: &Payment) -> ToolResult {
        let params =
            json!({"name": name, "arguments": arguments, "_meta": {"x402/payment": payment.0}});
        ToolResult::of(self.rpc("tools/call", params).await)
    }
}

impl Org {
    pub async fn sign_for_tool(&self, name: &str, arguments: Value) -> Payment {
        let challenge = self.api.tool(name, arguments).await.0;
        assert_eq!(challenge["isError"], true, "{challenge}");
        assert_eq!(
            text(&challenge["content"][0]["text"]).parse::<Value>().unwrap(),
            challenge["structuredContent"]
        );
        Payment::new(&challenge["structuredContent"], &self.signer)
    }

    pub async fn buy_tool(&self, name: &str, arguments: Value) -> ToolResult {
        self.api
            .tool_paying(name, arguments.clone(), &self.sign_for_tool(name, arguments).await)
            .await
    }
}

impl Market {
    /// Lists the HTTP upstream as a tool.
    pub async fn list_tool(&self, name: &str, mut fields: Value) -> Value {
        (fields["name"], fields["kind"], fields["protocol"]) =
            (name.into(), "tool".into(), "http".into());
        self.try_list(fields).await.ok()
    }
}

#[derive(Debug)]
pub struct ToolResult(pub Value);

impl ToolResult {
    fn of(mut answer: Value) -> Self {
        assert!(answer["result"].is_object(), "{answer}");
        Self(answer["result"].take())
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_ne!(self.0["isError"], true, "{self:?}");
        self.0["structuredContent"].clone()
    }

    /// Checks that this was paid for and served, and returns the transaction.
    #[track_caller]
    pub fn paid(&self) -> String {
        self.ok();
        text(&self.0["_meta"]["x402/payment-response"]["transaction"])
    }

    /// Checks the code of an error, and returns the rest of it.
    #[track_caller]
    pub fn fails(&self, code: &str) -> Value {
        let error = &self.0["structuredContent"];
        assert_eq!(json!([self.0["isError"], error["error"]]), json!([true, code]), "{self:?}");
        error.clone()
    }
}
