//! The wire form of a legacy or version 0 transaction that uses no lookup table.

use std::fmt;

use super::key::{ACCOUNT_PROGRAM, Key, Keypair};

/// What fits in one packet.
const MAX_BYTES: usize = 1232;
const VERSION_0: u8 = 0x80;
const SYSTEM_PROGRAM: Key = Key([0; 32]);
const CREATE_IDEMPOTENT: u8 = 1;

/// One call to a program, with its accounts looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// The program.
    pub program: Key,
    /// The accounts that it is given, in order.
    pub accounts: Vec<Key>,
    /// Its arguments, in the program's own encoding.
    pub data: Vec<u8>,
}

/// `Debug` leaves out the signatures.
#[derive(Clone, PartialEq, Eq)]
pub struct Transaction {
    pub(super) signatures: Vec<[u8; 64]>,
    message: Vec<u8>,
    /// The first pays the fee.
    signers: Vec<Key>,
    blockhash: Key,
    instructions: Vec<Instruction>,
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A length in its shortest form, and that many items. Two bytes cover any that fits a packet.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let length = match self.byte()? {
            low @ ..0x80 => usize::from(low),
            low => {
                usize::from(low & 0x7f)
                    | usize::from(self.byte().filter(|high| (1..0x80).contains(high))?) << 7
            }
        };
        (0..length).map(|_| item(self)).collect()
    }
}

fn push_list(out: &mut Vec<u8>, length: usize, items: &[u8]) {
    match length {
        ..0x80 => out.push(length as u8),
        _ => out.extend([length as u8 | 0x80, (length >> 7) as u8]),
    }
    out.extend(items);
}

impl Transaction {
    /// Reads a transaction, unless it is malformed or too large. It checks no signature.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(Some(bytes).filter(|bytes| bytes.len() <= MAX_BYTES)?);
        let signatures = reader.list(Reader::take::<64>)?;
        let message = reader.0.to_vec();
        let versioned = message.first() == Some(&VERSION_0) && reader.byte().is_some();
        let [signer_count, _, _] = reader.take()?;
        let keys = reader.list(|reader| reader.take().map(Key))?;
        let blockhash = Key(reader.take()?);
        let key = |reader: &mut Reader<'_>| keys.get(usize::from(reader.byte()?)).copied();
        let instructions = reader.list(|reader| {
            Some(Instruction {
                program: key(reader)?,
                accounts: reader.list(key)?,
                data: reader.list(Reader::byte)?,
            })
        })?;
        let no_tables = !versioned || reader.byte()? == 0;
        let whole = reader.0.is_empty()
            && signer_count > 0
            && signatures.len() == usize::from(signer_count);
        let signers = keys.get(..signatures.len())?.to_vec();
        (no_tables && whole).then_some(Self {
            signatures,
            message,
            signers,
            blockhash,
            instructions,
        })
    }

    /// The bytes to send to a node.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        push_list(&mut bytes, self.signatures.len(), self.signatures.as_flattened());
        [bytes, self.message.clone()].concat()
    }

    /// An unsigned transaction. Only `signers` and `writable` can be changed by it.
    pub fn new(
        signers: &[Key],
        writable: &[Key],
        blockhash: Key,
        instructions: Vec<Instruction>,
    ) -> Self {
        let mut keys = [signers, writable].concat();
        let changeable = keys.len();
        for key in instructions.iter().flat_map(|one| one.accounts.iter().chain([&one.program])) {
            if !keys.contains(key) {
                keys.push(*key);
            }
        }
        let index = |key: &Key| keys.iter().position(|known| known == key).unwrap_or(0) as u8;
        let mut message = vec![signers.len() as u8, 0, (keys.len() - changeable) as u8];
        push_list(&mut message, keys.len(), &keys.iter().flat_map(|key| key.0).collect::<Vec<_>>());
        message.extend(blockhash.0);
        push_list(&mut message, instructions.len(), &[]);
        for Instruction { program, accounts, data } in &instructions {
            message.push(index(program));
            push_list(
                &mut message,
                accounts.len(),
                &accounts.iter().map(index).collect::<Vec<_>>(),
            );
            push_list(&mut message, data.len(), data);
        }
        Self {
            signatures: vec![[0; 64]; signers.len()],
            message,
            signers: signers.into(),
            blockhash,
            instructions,
        }
    }

    /// Creates `owner`'s associated account for `mint`, at `payer`'s cost, if it is missing.
    pub fn creating_account(
        payer: &Keypair,
        owner: Key,
        mint: Key,
        program: Key,
        blockhash: Key,
    ) -> Self {
        let account = owner.token_account(mint, program);
        let accounts = vec![payer.key(), account, owner, mint, SYSTEM_PROGRAM, program];
        let create =
            Instruction { program: ACCOUNT_PROGRAM, accounts, data: vec![CREATE_IDEMPOTENT] };
        Self::new(&[payer.key()], &[account], blockhash, vec![create]).signed_by(payer)
    }

    /// Fills in the signature that `signer` owes, if any.
    pub fn signed_by(mut self, signer: &Keypair) -> Self {
        if let Some(slot) = self.signers.iter().position(|key| *key == signer.key()) {
            self.signatures[slot] = signer.sign(&self.message);
        }
        self
    }

    /// The fee payer's signature in base58, by which the chain knows the transaction.
    pub fn name(&self) -> String {
        self.signatures
            .first()
            .map(|signature| bs58::encode(signature).into_string())
            .unwrap_or_default()
    }

    /// The bytes that each signer signs.
    pub fn message(&self) -> &[u8] {
        &self.message
    }

    /// Who must sign. The first pays the fee.
    pub fn signers(&self) -> &[Key] {
        &self.signers
    }

    /// The recent block hash, which limits how long it is valid.
    pub fn blockhash(&self) -> Key {
        self.blockhash
    }

    /// What it does, in order.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.instructions.fmt(out)
    }
}
