use farebox_wire::solana::Keypair;

use super::*;

pub const DEVNET: &str = "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1";

/// The real Solana runtime, behind a stand-in for its RPC server.
pub struct SolanaNode {
    pub process: Process,
    pub api: Api,
    /// The seed of the funded fee payer.
    pub seed: [u8; 32],
    pub keys: tempfile::TempDir,
}

impl SolanaNode {
    pub async fn start() -> Self {
        let (process, seed) =
            (Process::start(&mut script("solana_node.py")).await.unwrap(), rand::random());
        let node =
            Self { api: Api::new(&process.url), process, seed, keys: tempfile::tempdir().unwrap() };
        let key = Keypair::from_seed(seed).key();
        node.api.node("testAirdrop", json!([key.to_string()])).await;
        std::fs::write(node.keys.path().join("key"), json!([seed, key.0].concat()).to_string())
            .unwrap();
        node
    }

    pub fn own(&self, rpc: &str) -> String {
        format!(
            "[[networks]]\nid = 'solana-devnet'\nrpc = {rpc:?}\nkey_file = {:?}\n",
            self.keys.path().join("key")
        )
    }

    /// Starts the official TypeScript facilitator, with the same fee payer.
    pub async fn official_facilitator(&self) -> Process {
        let mut official = script("official_facilitator.js");
        official.env("NETWORK", DEVNET).env("RPC", &self.process.url);
        Process::start(official.env("PRIVATE_KEY", B256::new(self.seed).to_string())).await.unwrap()
    }

    /// A market whose listing pays a Solana wallet with no token account, and whose buyer has 1 USDC.
    pub async fn market(&self, config: &str) -> Market {
        let m = Market::with(config).await;
        let wallet = m
            .seller
            .api
            .post("/v1/wallets", json!({"address": solana_address(&m.seller)}))
            .await
            .ok();
        m.edit(json!({"wallet": wallet["id"]})).await.ok();
        self.api.node("testFund", json!([solana_address(&m.buyer), 100 * CENT])).await;
        m
    }

    pub async fn buy(&self, m: &Market, url: &str) -> Value {
        let mut client = script("x402_svm.js");
        client
            .env("URL", url)
            .env("RPC", &self.process.url)
            .env("PRIVATE_KEY", m.buyer.secret.to_string());
        succeeds(&mut client).await.parse().unwrap()
    }

    pub async fn has_sold(&self, m: &Market, sales: u64) {
        for (org, cents) in [(&m.buyer, 100 - sales), (&m.seller, sales)] {
            assert_eq!(
                self.api.node("testTokens", json!([solana_address(org)])).await,
                cents * CENT
            );
        }
    }

    pub async fn transactions(&self) -> Value {
        self.api.node("getSlot", json!([])).await
    }
}

pub fn solana_address(org: &Org) -> String {
    Keypair::from_seed(org.secret.0).key().to_string()
}
