//! The networks that need no asset in the config, and USDC on each.

/// The kind of chain behind a network id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// Ethereum, and the chains that run its virtual machine.
    Evm,
    /// Solana.
    Solana,
}

impl Family {
    /// The family of a CAIP-2 id.
    pub fn of_network(id: &str) -> Option<Self> {
        match id.split_once(':')? {
            ("eip155", chain)
                if chain.parse::<u64>().is_ok_and(|number| number.to_string() == chain) =>
            {
                Some(Self::Evm)
            }
            ("solana", genesis)
                if genesis.len() == 32
                    && genesis.bytes().all(|byte| byte.is_ascii_alphanumeric()) =>
            {
                Some(Self::Solana)
            }
            _ => None,
        }
    }

    /// The family of an address that is known to be valid.
    pub fn of_address(address: &str) -> Self {
        if address.starts_with("0x") { Self::Evm } else { Self::Solana }
    }

    /// Whether `id` has the form of a transaction's hash or, on Solana, of its signature.
    pub fn is_transaction(self, id: &str) -> bool {
        match self {
            Self::Evm => crate::evm::strict_hex(id).is_some_and(|bytes| bytes.len() == 32),
            Self::Solana => {
                (64..=88).contains(&id.len())
                    && id.bytes().all(|byte| byte.is_ascii_alphanumeric() && byte != b'0')
            }
        }
    }

    /// Reads an address of this family as people type it, and gives its usual form.
    pub fn address(self, typed: &str) -> Result<String, String> {
        match self {
            Self::Evm => crate::evm::typed_address(typed)
                .map(|address| address.to_string())
                .map_err(|error| error.to_string()),
            Self::Solana => typed
                .trim()
                .parse::<crate::solana::Key>()
                .map(|key| key.to_string())
                .map_err(|error| error.to_string()),
        }
    }
}

/// A well-known network.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Known {
    /// The short name that people type, such as `base`.
    pub name: &'static str,
    /// The CAIP-2 id.
    pub id: &'static str,
    /// The address of USDC there.
    pub usdc: &'static str,
    /// The name in the token's EIP-712 domain, whose version is 2. Solana has none.
    pub domain: &'static str,
}

const fn known(
    name: &'static str,
    id: &'static str,
    usdc: &'static str,
    domain: &'static str,
) -> Known {
    Known { name, id, usdc, domain }
}

/// Every network that is known by name.
#[rustfmt::skip]
pub const KNOWN: &[Known] = &[
    known("base", "eip155:8453", "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USD Coin"),
    known("base-sepolia", "eip155:84532", "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC"),
    known("ethereum", "eip155:1", "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48", "USD Coin"),
    known("polygon", "eip155:137", "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359", "USD Coin"),
    known("arbitrum", "eip155:42161", "0xaf88d065e77c8cC2239327C5EDb3A432268e5831", "USD Coin"),
    known("avalanche", "eip155:43114", "0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E", "USD Coin"),
    known("arbitrum-sepolia", "eip155:421614", "0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d", "USD Coin"),
    known("monad", "eip155:143", "0x754704Bc059F8C67012fEd69BC8A327a5aafb603", "USDC"),
    known("monad-testnet", "eip155:10143", "0x534b2f3A21130d7a60830c2Df862319e593943A3", "USDC"),
    known("celo", "eip155:42220", "0xcebA9300f2b948710d2653dD7B07f33A8B32118C", "USDC"),
    known("celo-sepolia", "eip155:11142220", "0x01C5C0122039549AD1493B8220cABEdD739BC44E", "USDC"),
    known("sei", "eip155:1329", "0xe15fC38F6D8c56aF07bbCBe3BAf5708A2Bf42392", "USDC"),
    known("sei-testnet", "eip155:1328", "0x4fCF1784B31630811181f670Aea7A7bEF803eaED", "USDC"),
    known("xdc", "eip155:50", "0xfA2958CB79b0491CC627c1557F441eF849Ca8eb1", "USDC"),
    known("xdc-apothem", "eip155:51", "0xb5AB69F7bBada22B28e79C8FFAECe55eF1c771D4", "USDC"),
    known("arc", "eip155:5042", "0x3600000000000000000000000000000000000000", "USDC"),
    known("arc-testnet", "eip155:5042002", "0x3600000000000000000000000000000000000000", "USDC"),
    known("adi", "eip155:36900", "0x9cb8142aEBBcdc60AF7c97Af897A67A8f3CA71C2", "USDC.e"),
    known("hpp", "eip155:190415", "0x401eCb1D350407f13ba348573E5630B83638E30D", "Bridged USDC"),
    known("hpp-sepolia", "eip155:181228", "0x401eCb1D350407f13ba348573E5630B83638E30D", "Bridged USDC"),
    known("solana", "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp", "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v", ""),
    known("solana-devnet", "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1", "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU", ""),
];

/// What a wallet's address is on the ledger. Its org is credited whatever that is, so clients only
/// need one that they can sign.
pub fn on_ledger(address: &str) -> String {
    let key = Some(address).filter(|it| Family::of_address(it) == Family::Solana);
    match key.and_then(|key| key.parse::<crate::solana::Key>().ok()) {
        Some(key) => crate::Address::from_word(key.0.into()).to_string(),
        None => address.to_owned(),
    }
}

/// The well-known network with this CAIP-2 id.
pub fn find(id: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|network| network.id == id)
}

/// The same as [`typed_id`], and it also reads `stripe` and `crawler`.
pub fn typed_rail(typed: &str) -> Result<String, String> {
    let is_named = |name: &&str| name.eq_ignore_ascii_case(typed.trim());
    let named = [crate::STRIPE, crate::CRAWLER].into_iter().find(is_named);
    named.map_or_else(|| typed_id(typed), |name| Ok(name.to_owned()))
}

/// What a person calls a network: its well-known name, `ledger`, or else its id.
pub fn name_of(id: &str) -> &str {
    if id == crate::LEDGER_NETWORK { "ledger" } else { find(id).map_or(id, |known| known.name) }
}

/// The CAIP-2 id for what a person typed: an id, a well-known name, or `ledger`.
pub fn typed_id(typed: &str) -> Result<String, String> {
    let (typed, name) = (typed.trim(), typed.trim().to_lowercase().replace([' ', '_'], "-"));
    match KNOWN.iter().find(|network| network.name == name) {
        Some(network) => Ok(network.id.into()),
        None if name == "ledger" => Ok(crate::LEDGER_NETWORK.into()),
        None if Family::of_network(typed).is_some() => Ok(typed.into()),
        None if Family::of_network(&name) == Some(Family::Evm) => Ok(name),
        None => {
            let names: Vec<_> = KNOWN.iter().map(|network| network.name).collect();
            Err(format!("{typed:?} is not an id like eip155:8453, or one of {}", names.join(", ")))
        }
    }
}
