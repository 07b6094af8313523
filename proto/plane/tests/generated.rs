//! Compiles the .proto files into message types and, for each peer service, a trait with its gRPC
//! client and routes. The result is kept in `src/generated`, so that a user builds no compiler.
//!
//! After changing a .proto file, run this test with `FAREBOX_GENERATE=1`.

use std::{env, error::Error, fs, path::Path};

use prost::Message;
use prost_build::{Config, Service, ServiceGenerator};

/// The methods that a released trait lacked. They have a default, so its implementations still build.
const ADDED: [&str; 6] =
    ["find_server", "readiness", "find_org_names", "find_suspended", "begin_form", "end_form"];

struct Traits;

impl ServiceGenerator for Traits {
    fn generate(&mut self, service: Service, out: &mut String) {
        // The rail's calls also carry the caller's identity, so its trait is written by hand.
        if service.package.is_empty() {
            return;
        }
        let (name, app) = (&service.name, service.name.to_lowercase());
        let [mut declared, mut absent, mut remote, mut routes]: [String; 4] = Default::default();
        for method in &service.methods {
            let (call, input, output) = (&method.name, &method.input_type, &method.output_type);
            let returns = format!("Result<{output}, crate::Unavailable>");
            method.comments.append_with_indent(1, &mut declared);
            declared += &match ADDED.contains(&call.as_str()) {
                true => format!(
                    "async fn {call}(&self, _: {input}) -> {returns} {{ Ok(Default::default()) }}\n"
                ),
                false => format!("async fn {call}(&self, request: {input}) -> {returns};\n"),
            };
            absent += &format!(
                "async fn {call}(&self, _: {input}) -> {returns} {{ Err(Self::error({app:?})) }}\n"
            );
            let path = format!("/{}.{}/{}", service.package, service.proto_name, method.proto_name);
            remote += &format!(
                "async fn {call}(&self, request: {input}) -> {returns} {{
                    self.call({path:?}, tonic::Request::new(request)).await
                }}\n"
            );
            routes += &format!(
                ".route({path:?}, crate::serve::unary(&service, |service, request| async move {{
                    service.{call}(request.into_inner()).await
                }}))"
            );
        }
        service.comments.append_with_indent(0, out);
        *out += &format!(
            "#[async_trait::async_trait] pub trait {name}: Send + Sync {{ {declared} }}
             #[async_trait::async_trait] impl {name} for crate::Absent {{ {absent} }}
             #[async_trait::async_trait] impl {name} for crate::Remote {{ {remote} }}
             /// Serves [`{name}`] over gRPC.
             pub fn {app}_routes(service: std::sync::Arc<dyn {name}>) -> axum::Router {{
                 axum::Router::new(){routes}
             }}"
        );
    }
}

fn generate(folder: &Path) -> Result<(), Box<dyn Error>> {
    let files = protox::compile(["peers.proto", "x402.proto"], ["proto"])?;
    fs::write(folder.join("descriptors.bin"), files.encode_to_vec())?;
    Config::new()
        .out_dir(folder)
        .service_generator(Box::new(Traits))
        .default_package_filename("x402")
        .boxed(".farebox.Offer.advert")
        .skip_debug([
            ".SettleRequest",
            ".Unheard",
            ".Rendering",
            ".Http",
            ".farebox.ResolveRequest",
            ".farebox.OpenSessionRequest",
            ".farebox.SecretHeader",
            ".farebox.FacilitatorCall",
        ])
        .compile_fds(files)?;
    Ok(())
}

#[test]
fn the_generated_code_is_that_of_the_proto_files() {
    let (kept, fresh) = (Path::new("src/generated"), Path::new(env!("CARGO_TARGET_TMPDIR")));
    if env::var_os("FAREBOX_GENERATE").is_some() {
        generate(kept).unwrap();
    }
    generate(fresh).unwrap();
    for name in ["descriptors.bin", "farebox.rs", "x402.rs"] {
        let [kept, fresh] = [kept, fresh].map(|folder| fs::read(folder.join(name)).unwrap());
        assert!(kept == fresh, "{name} is out of date; run this test with FAREBOX_GENERATE=1");
    }
}
