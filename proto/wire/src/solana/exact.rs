//! The rules that a transaction must keep before anyone pays its fee.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Instruction, Key, Keypair, TOKEN_PROGRAMS, Transaction};
use crate::x402::{Broken, Malformed, Requirements};

const COMPUTE_BUDGET: Key = Key::literal("ComputeBudget111111111111111111111111111111");
const MEMO: Key = Key::literal("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr");
const LIGHTHOUSE: Key = Key::literal("L2TExMFKdjpN9kozasaurPirfHy9P8sbXoAN1qA3S95");
const SET_LIMIT: u8 = 2;
const SET_PRICE: u8 = 3;
const TRANSFER_CHECKED: u8 = 12;
const MAX_MICROLAMPORTS_PER_UNIT: u64 = 5_000_000;
/// Enough for a transfer and a memo.
const COMPUTE_UNITS: u32 = 20_000;
const USDC_DECIMALS: u8 = 6;

/// The specification names no reasons for Solana, so these are those of its reference SDK.
macro_rules! reason {
    ($rest:literal) => {
        concat!("invalid_exact_svm_", $rest)
    };
}

/// A transaction that lacks only its fee payer's signature.
#[derive(Clone, Debug)]
pub struct Payment(pub Transaction);

/// A `TransferChecked` instruction.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TokenTransfer {
    /// The token program that runs it.
    pub program: Key,
    /// The token account that pays.
    pub source: Key,
    /// The token.
    pub mint: Key,
    /// The token account that is paid.
    pub destination: Key,
    /// Who signs for `source`.
    pub authority: Key,
    /// How much, in the token's smallest unit.
    pub amount: u64,
}

impl Payment {
    /// Pays `terms` in USDC. `nonce` is the memo unless the terms name one, so that two payments
    /// under one blockhash differ. None if the terms are incomplete.
    pub fn sign(
        payer: &Keypair,
        terms: &Requirements,
        blockhash: Key,
        nonce: &str,
    ) -> Option<Self> {
        let extra = |name| terms.extra.get(name).and_then(Value::as_str);
        let (fee_payer, mint) = (extra("feePayer")?.parse().ok()?, terms.asset.parse().ok()?);
        let (amount, token) = (terms.amount.parse::<u64>().ok()?, TOKEN_PROGRAMS[0]);
        let [source, destination] =
            [payer.key(), terms.pay_to.parse().ok()?].map(|owner| owner.token_account(mint, token));
        let call = |program, accounts, data: &[&[u8]]| Instruction {
            program,
            accounts,
            data: data.concat(),
        };
        let instructions = vec![
            call(COMPUTE_BUDGET, vec![], &[&[SET_LIMIT], &COMPUTE_UNITS.to_le_bytes()]),
            call(COMPUTE_BUDGET, vec![], &[&[SET_PRICE], &1_u64.to_le_bytes()]),
            call(
                token,
                vec![source, mint, destination, payer.key()],
                &[&[TRANSFER_CHECKED], &amount.to_le_bytes(), &[USDC_DECIMALS]],
            ),
            call(MEMO, vec![], &[extra("memo").unwrap_or(nonce).as_bytes()]),
        ];
        // An account is listed once, and a payer may be its own payee.
        let mut writable = vec![source, destination];
        writable.dedup();
        let unsigned =
            Transaction::new(&[fee_payer, payer.key()], &writable, blockhash, instructions);
        let payment = Self(unsigned.signed_by(payer));
        payment.check(terms).is_ok().then_some(payment)
    }

    /// The `payload` of an x402 payment.
    pub fn to_payload(&self) -> Value {
        serde_json::json!({"transaction": STANDARD.encode(self.0.encode())})
    }

    /// Reads the `payload` of an x402 payment.
    pub fn from_payload(payload: &Value) -> Result<Self, Malformed> {
        let bytes = payload["transaction"].as_str().and_then(|text| STANDARD.decode(text).ok());
        bytes.and_then(|bytes| Transaction::decode(&bytes)).map(Self).ok_or_else(|| {
            Malformed::payload(
                "payload.transaction must be a transaction in base64, with no lookup table",
            )
        })
    }

    /// The SHA-256 of the message, which no signature changes.
    pub fn message_hash(&self) -> [u8; 32] {
        Sha256::digest(self.0.message()).into()
    }

    pub(crate) fn digest(&self) -> [u8; 32] {
        let payers = self.0.signatures.iter().skip(1);
        payers
            .fold(Sha256::new_with_prefix(self.0.message()), Sha256::chain_update)
            .finalize()
            .into()
    }

    /// The third instruction, if it is a transfer.
    pub fn transfer(&self) -> Option<TokenTransfer> {
        let Instruction { program, accounts, data } = self.0.instructions().get(2)?;
        let [TRANSFER_CHECKED, amount @ .., _decimals] = &data[..] else { return None };
        let [source, mint, destination, authority] = *accounts.first_chunk()?;
        let (program, amount) = (*program, u64::from_le_bytes(amount.try_into().ok()?));
        TOKEN_PROGRAMS.contains(&program).then_some(TokenTransfer {
            program,
            source,
            mint,
            destination,
            authority,
            amount,
        })
    }

    fn budget<const N: usize>(&self, index: usize, kind: u8) -> Option<[u8; N]> {
        let instruction =
            self.0.instructions().get(index).filter(|one| one.program == COMPUTE_BUDGET)?;
        instruction.data.strip_prefix(&[kind])?.try_into().ok()
    }

    /// What the fee payer would spend on priority.
    pub fn priority_lamports(&self) -> u128 {
        let units = self.budget(0, SET_LIMIT).map_or(0, u32::from_le_bytes);
        let price = self.budget(1, SET_PRICE).map_or(0, u64::from_le_bytes);
        (u128::from(units) * u128::from(price)).div_ceil(1_000_000)
    }

    pub(crate) fn check(&self, terms: &Requirements) -> Result<(), Broken> {
        self.check_layout(terms.extra.get("memo").and_then(Value::as_str))?;
        let transfer = self.transfer().ok_or(Broken {
            reason: reason!("payload_no_transfer_instruction"),
            message: "the third instruction must be TransferChecked",
        })?;
        let destination = terms
            .pay_to
            .parse()
            .map(|owner: Key| owner.token_account(transfer.mint, transfer.program));
        Broken::unless(
            terms.asset.parse() == Ok(transfer.mint),
            reason!("payload_mint_mismatch"),
            "the mint is not the asset",
        )?;
        Broken::unless(
            destination == Ok(transfer.destination),
            reason!("payload_recipient_mismatch"),
            "the destination is not the payee's token account",
        )?;
        Broken::unless(
            terms.amount == transfer.amount.to_string(),
            reason!("payload_amount_mismatch"),
            "the amount is not the price",
        )?;
        let fee_payer = terms.extra.get("feePayer").and_then(|key| key.as_str()?.parse().ok());
        self.check_signers(fee_payer, transfer.authority)
    }

    fn check_layout(&self, memo: Option<&str>) -> Result<(), Broken> {
        let instructions = self.0.instructions();
        Broken::unless(
            (3..=7).contains(&instructions.len()),
            reason!("payload_transaction_instructions_length"),
            "there must be 3 to 7 instructions",
        )?;
        Broken::unless(
            self.budget::<4>(0, SET_LIMIT).is_some(),
            reason!("payload_transaction_instructions_compute_limit_instruction"),
            "the first instruction must set the compute limit",
        )?;
        let price = self.budget(1, SET_PRICE).map(u64::from_le_bytes);
        Broken::unless(
            price.is_some(),
            reason!("payload_transaction_instructions_compute_price_instruction"),
            "the second instruction must set the compute price",
        )?;
        Broken::unless(
            price <= Some(MAX_MICROLAMPORTS_PER_UNIT),
            reason!("payload_transaction_instructions_compute_price_instruction_too_high"),
            "the compute price is over 5 lamports a unit",
        )?;
        Broken::unless(
            instructions[3..].iter().all(|one| [MEMO, LIGHTHOUSE].contains(&one.program)),
            reason!("payload_unknown_optional_instruction"),
            "only Memo and Lighthouse may follow the transfer",
        )?;
        let memos = instructions.iter().filter(|one| one.program == MEMO).map(|one| &one.data[..]);
        Broken::unless(
            memo.is_none_or(|memo| memos.eq([memo.as_bytes()])),
            reason!("payload_memo_mismatch"),
            "there must be one memo, and it must be `extra.memo`",
        )
    }

    fn check_signers(&self, fee_payer: Option<Key>, authority: Key) -> Result<(), Broken> {
        let signers = self.0.signers();
        Broken::unless(
            signers.first() == fee_payer.as_ref(),
            reason!("fee_payer_mismatch"),
            "the fee payer is not `extra.feePayer`",
        )?;
        let mut accounts = self.0.instructions().iter().flat_map(|one| &one.accounts);
        Broken::unless(
            !accounts.any(|account| Some(*account) == fee_payer),
            reason!("payload_transaction_fee_payer_transferring_funds"),
            "the fee payer must be in no instruction",
        )?;
        // Each signature costs the fee payer a fee.
        Broken::unless(
            signers.len() <= 2,
            reason!("payload_excessive_signers"),
            "only the payer and the fee payer may sign",
        )?;
        let signed = signers.get(1) == Some(&authority)
            && authority.signed(self.0.message(), &self.0.signatures[1]);
        Broken::unless(
            signed,
            reason!("payload_signature_invalid"),
            "the owner of the tokens did not sign",
        )
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::json;

    use super::*;

    const FEE_PAYER: Key = Key([1; 32]);
    const MINT: Key = Key([2; 32]);
    const PAYEE: Key = Key([3; 32]);

    fn terms() -> Requirements {
        let terms = json!({
            "scheme": "exact", "network": "", "amount": "7", "asset": MINT.to_string(), "payTo": PAYEE.to_string(),
            "maxTimeoutSeconds": 60, "extra": {"feePayer": FEE_PAYER.to_string()},
        });
        serde_json::from_value(terms).unwrap()
    }

    fn call(program: Key, data: &[u8]) -> Instruction {
        Instruction { program, accounts: Vec::new(), data: data.into() }
    }

    fn payment(edit: impl FnOnce(&mut Vec<Instruction>, &mut Vec<Key>)) -> Payment {
        let (payer, token) = (Keypair::from_seed([9; 32]), TOKEN_PROGRAMS[1]);
        let [source, destination] =
            [payer.key(), PAYEE].map(|owner| owner.token_account(MINT, token));
        let accounts = vec![source, MINT, destination, payer.key()];
        let mut instructions = vec![
            call(COMPUTE_BUDGET, &[SET_LIMIT, 0, 1, 0, 0]),
            call(COMPUTE_BUDGET, &[SET_PRICE, 1, 0, 0, 0, 0, 0, 0, 0]),
            Instruction { accounts, ..call(token, &[TRANSFER_CHECKED, 7, 0, 0, 0, 0, 0, 0, 0, 6]) },
            call(MEMO, &[b'm'; 200]),
        ];
        let mut signers = vec![FEE_PAYER, payer.key()];
        edit(&mut instructions, &mut signers);
        let signed = Transaction::new(&signers, &[source, destination], Key([4; 32]), instructions)
            .signed_by(&payer);
        Payment(Transaction::decode(&signed.encode()).unwrap())
    }

    #[test]
    fn a_payer_never_signs_as_the_fee_payer_too() {
        let (payer, mut terms) = (Keypair::from_seed([9; 32]), terms());
        assert!(Payment::sign(&payer, &terms, Key([4; 32]), "nonce").is_some());
        terms.extra.insert("feePayer".into(), payer.key().to_string().into());
        assert!(Payment::sign(&payer, &terms, Key([4; 32]), "nonce").is_none());
    }

    #[test]
    fn each_rule_of_the_scheme_is_enforced() {
        type Edit = fn(&mut Vec<Instruction>, &mut Vec<Key>);
        let guards: Edit = |all, _| drop(all.splice(3..3, vec![call(LIGHTHOUSE, &[]); 3]));
        for edit in
            [guards, |all, _| all.resize(7, call(LIGHTHOUSE, &[])), |all, _| all.truncate(3)]
        {
            assert_eq!(payment(edit).check(&terms()), Ok(()));
        }
        let broken: [(Edit, &str); 16] = [
            (|all, _| all.truncate(2), "instructions_length"),
            (|all, _| all.resize(8, call(MEMO, &[])), "instructions_length"),
            (|all, _| all.swap(0, 1), "compute_limit_instruction"),
            (|all, _| all[1].program = MEMO, "compute_price_instruction"),
            (|all, _| all[1].data[4] = 1, "too_high"),
            (|all, _| all[3] = all[2].clone(), "unknown_optional_instruction"),
            (|all, _| all.insert(2, call(LIGHTHOUSE, &[])), "unknown_optional_instruction"),
            (|all, _| all[2].data[0] = 3, "no_transfer_instruction"),
            (|all, _| all[2].program = MEMO, "no_transfer_instruction"),
            (|all, _| all[2].accounts[1] = PAYEE, "mint_mismatch"),
            (|all, _| all[2].program = TOKEN_PROGRAMS[0], "recipient_mismatch"),
            (|all, _| all[2].data[1] = 8, "amount_mismatch"),
            (|_, signers| signers.reverse(), "fee_payer_mismatch"),
            (|all, _| all[3].accounts.push(FEE_PAYER), "transferring_funds"),
            (|_, signers| signers.push(PAYEE), "excessive_signers"),
            (|all, _| all[2].accounts[3] = PAYEE, "signature_invalid"),
        ];
        for (edit, reason) in broken {
            let found = payment(edit).check(&terms()).unwrap_err().reason;
            assert!(found.ends_with(reason), "{found} is not {reason}");
        }
        let mut with_memo = terms();
        with_memo.extra.insert("memo".into(), "m".repeat(200).into());
        assert_eq!(payment(|_, _| {}).check(&with_memo), Ok(()));
        for edit in [(|all, _| all.push(all[3].clone())) as Edit, |all, _| all[3].data[0] = 0] {
            assert!(payment(edit).check(&with_memo).unwrap_err().reason.ends_with("memo_mismatch"));
        }
    }

    #[test]
    fn a_mutated_transaction_is_refused_or_is_the_same_payment() {
        let (original, mut rng, mut decoded) = (payment(|_, _| {}), StdRng::seed_from_u64(6), 0);
        for _ in 0..600 {
            let mut bytes = original.0.encode();
            let at = rng.random_range(0..bytes.len());
            match rng.random_range(0..4) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, rng.random()),
                _ => bytes[at] = rng.random(),
            }
            let Some(mutated) = Transaction::decode(&bytes).map(Payment) else { continue };
            assert_eq!(mutated.0.encode(), bytes);
            assert_eq!(mutated.check(&terms()).is_ok(), mutated.digest() == original.digest());
            decoded += 1;
        }
        assert!(decoded > 200, "{decoded}");
    }
}
