//! What a payment costs. `tests/bench/run` builds the peers and runs this; `docs/performance.md`
//! has the method.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod compare;
#[path = "../figures.rs"]
mod figures;
mod floods;
#[allow(dead_code, unused_imports)]
#[path = "../../e2e/harness/mod.rs"]
mod harness;
mod load;
mod million;
mod overload;
mod pages;
mod replicas;
mod scale;
mod subject;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for part in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        match part.as_str() {
            "compare" => compare::run(true).await,
            "quick" => compare::run(false).await,
            "floods" => floods::run().await,
            "migrate" => million::migrate().await,
            "overload" => overload::run().await,
            "pages" => pages::run().await,
            "replicas" => replicas::run().await,
            "scale" => scale::run().await,
            _ => panic!(
                "no part is named {part}; choose from compare, quick, floods, migrate, overload, pages, replicas and scale"
            ),
        }
        println!();
    }
}
