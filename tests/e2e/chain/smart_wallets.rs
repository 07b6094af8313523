//! Payers that are contracts: ERC-1271, and ERC-6492 for one that is not yet deployed.

use alloy_primitives::{Address, Bytes, address, hex};
use alloy_sol_types::SolValue;
use farebox_wire::evm::Signer;

use super::*;

/// The CREATE2 deployer that anvil starts with.
const FACTORY: Address = address!("0x4e59b44847b379578588920ca78fbf26c0b4956c");

/// The address of `owner`'s wallet, and the call to the factory that makes it.
fn wallet_of(owner: &Signer) -> (Address, Vec<u8>) {
    let code = [
        hex::decode(bytecode("test/MockERC1271Wallet", "MockERC1271Wallet")).unwrap(),
        owner.address().abi_encode(),
    ]
    .concat();
    (FACTORY.create2_from_code([0; 32], &code), [vec![0; 32], code].concat())
}

#[tokio::test]
async fn when_the_payer_has_code_only_erc_1271_decides() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let (owner, terms) = (new_signer(), m.buyer.sign(&m.url).await);
    let (wallet, deploy) = wallet_of(&owner);
    anvil.call(FACTORY, deploy).await;
    anvil.mint(wallet, CENT).await;
    let from_wallet = |signer| terms.resigned(signer, |signed| signed.from = wallet);
    m.buyer
        .pay(&m.url, &from_wallet(&m.buyer.signer))
        .await
        .rechallenges("invalid_exact_evm_payload_signature");
    m.buyer.pay(&m.url, &from_wallet(&owner)).await.paid();

    // The address's own key counts for nothing once it has code.
    let code = anvil.api.node("eth_getCode", json!([wallet, "latest"])).await;
    anvil.api.node("anvil_setCode", json!([m.buyer.signer.address(), code])).await;
    m.buyer.buy(&m.url).await.rechallenges("invalid_exact_evm_payload_signature");
    assert_eq!((m.upstream.count(), anvil.relayed().await), (1, 1));
}

#[tokio::test]
async fn an_erc_6492_wallet_is_deployed_only_by_an_allowed_factory() {
    let anvil = Anvil::start().await;
    let mut m = anvil.market(&(anvil.own(&anvil.api.base) + "allowed_factories = []")).await;
    let (owner, terms) = (new_signer(), m.buyer.sign(&m.url).await);
    let (wallet, deploy) = wallet_of(&owner);
    anvil.mint(wallet, 2 * CENT).await;
    let wrapped = |signer| {
        let payment = terms.another(signer).resigned(signer, |signed| signed.from = wallet);
        let parts =
            (FACTORY, Bytes::from(deploy.clone()), Bytes::from(payment.transfer().signature));
        let signature = hex::encode_prefixed(parts.abi_encode_params()) + &"6492".repeat(16);
        payment.edited(|payment| payment["payload"]["signature"] = signature.into())
    };
    m.buyer.pay(&m.url, &wrapped(&owner)).await.rechallenges("eip6492_factory_not_allowed");
    let direct = m.buyer.api.post("/facilitator/settle", wrapped(&owner).order()).await.ok();
    assert_eq!(direct["errorReason"], "eip6492_factory_not_allowed");

    m.farebox
        .restart_with(|config| {
            config.replace("factories = []", &format!("factories = ['{FACTORY}']"))
        })
        .await;
    assert_eq!(m.buyer.pay(&m.url, &wrapped(&m.buyer.signer)).await.status, 402);
    assert_eq!(anvil.relayed().await, 0);
    // The second finds the wallet there already.
    for _ in 0..2 {
        m.buyer.pay(&m.url, &wrapped(&owner)).await.paid();
    }
    assert_eq!(anvil.balance(wallet).await, 0);
}
