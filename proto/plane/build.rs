//! Compiles the .proto files into message types and one trait for each peer service.

use std::error::Error;

use prost_build::{Config, Service, ServiceGenerator};

struct Traits;

impl ServiceGenerator for Traits {
    fn generate(&mut self, service: Service, out: &mut String) {
        // The rail's calls also carry the caller's identity, so its trait is written by hand.
        if service.package.is_empty() {
            return;
        }
        let (name, app) = (&service.name, service.name.to_lowercase());
        let (mut declared, mut absent) = (String::new(), String::new());
        for method in &service.methods {
            let (call, input, output) = (&method.name, &method.input_type, &method.output_type);
            let returns = format!("Result<{output}, crate::Unavailable>");
            method.comments.append_with_indent(1, &mut declared);
            declared += &format!("async fn {call}(&self, request: {input}) -> {returns};\n");
            absent += &format!(
                "async fn {call}(&self, _: {input}) -> {returns} {{ Err(Self::error({app:?})) }}\n"
            );
        }
        service.comments.append_with_indent(0, out);
        *out += &format!(
            "#[async_trait::async_trait] pub trait {name}: Send + Sync {{ {declared} }}
             #[async_trait::async_trait] impl {name} for crate::Absent {{ {absent} }}"
        );
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = protox::compile(["peers.proto", "x402.proto"], ["proto"])?;
    Config::new()
        .service_generator(Box::new(Traits))
        .default_package_filename("x402")
        .skip_debug([".SettleRequest", ".farebox.ResolveRequest", ".farebox.SecretHeader"])
        .compile_fds(files)?;
    Ok(())
}
