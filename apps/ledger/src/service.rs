//! The ledger on the plane.

use async_trait::async_trait;
use farebox_kit::db::StoreError;
use farebox_plane::{
    AssetReply, Empty, FindTokenReply, FundsReply, FundsRequest, HoldRequest, Ledger, NoteRequest,
    RefundReply, RefundRequest, TopUpRequest, TransferReply, TransferRequest, TransferState,
    Unavailable,
};
use farebox_wire::{SettlementId, Usd, shares::Share};

use crate::{
    Books,
    refunds::Refund,
    rules::{AuditRecord, Deposit, Funding, State, Transfer, TransferStep},
};

impl Books {
    /// Credits `org` with money from outside, once for each `reference`. False if the reference
    /// is that of a different deposit.
    pub async fn deposit(
        &self,
        actor: &str,
        org: &str,
        amount: Usd,
        reference: &str,
    ) -> Result<bool, StoreError> {
        let (reference, created_ms) = (reference.to_owned(), self.context.clock.wall_ms());
        let deposit =
            Deposit { reference, org: org.to_owned(), amount, actor: actor.to_owned(), created_ms };
        Ok(self.store.deposit(deposit).await? == (org.to_owned(), amount))
    }

    async fn apply_refund(&self, request: RefundRequest, undo: bool) -> Result<bool, Unavailable> {
        let (settlement, amount) =
            (id(&request.settlement_id)?, Usd::from_micros(request.amount_micros));
        Ok(self
            .store
            .refund(
                Refund {
                    id: request.id,
                    settlement,
                    amount,
                    created_ms: self.context.clock.wall_ms(),
                },
                undo,
            )
            .await?)
    }

    async fn execute(&self, order: TransferStep) -> Result<TransferReply, Unavailable> {
        let state = match self.store.execute(order).await? {
            None => TransferState::Unknown,
            Some(State::Pending) => TransferState::Pending,
            Some(State::Posted) => TransferState::Posted,
            Some(State::Voided) => TransferState::Voided,
            Some(State::Refused) => TransferState::Refused,
        };
        Ok(TransferReply { state: state.into() })
    }
}

fn id(text: &str) -> Result<SettlementId, Unavailable> {
    text.parse().map_err(|error| Unavailable::new("ledger", error))
}

#[async_trait]
impl Ledger for Books {
    async fn asset(&self, _: Empty) -> Result<AssetReply, Unavailable> {
        Ok(AssetReply { address: self.asset.clone() })
    }

    async fn funds(&self, request: FundsRequest) -> Result<FundsReply, Unavailable> {
        let funds = self.store.funds(&request.org, Usd::from_micros(request.wanted_micros)).await?;
        Ok(FundsReply { available_micros: funds.micros() })
    }

    async fn hold(&self, request: HoldRequest) -> Result<TransferReply, Unavailable> {
        let funding = match request.funding() {
            farebox_plane::Funding::Balance => Funding::Balance,
            farebox_plane::Funding::Token => Funding::Token,
            farebox_plane::Funding::Outside => Funding::Outside,
        };
        let HoldRequest { settlement_id, payer, payee, amount_micros, listing, shares, .. } =
            request;
        let shares: Vec<_> = shares
            .into_iter()
            .map(|share| Share { org: share.org, micros: share.amount_micros, fee: share.fee })
            .collect();
        if shares.iter().map(|share| u128::from(share.micros)).sum::<u128>() > amount_micros.into()
        {
            return Err(Unavailable::new("ledger", "a transfer's shares are more than its amount"));
        }
        let (amount, created_ms) = (Usd::from_micros(amount_micros), self.context.clock.wall_ms());
        let state = State::Pending;
        self.execute(TransferStep::Hold(Transfer {
            id: id(&settlement_id)?,
            state,
            payer,
            payee,
            amount,
            listing,
            created_ms,
            funding,
            shares,
        }))
        .await
    }

    async fn find_token(&self, request: TransferRequest) -> Result<FindTokenReply, Unavailable> {
        let token = self.store.token(id(&request.settlement_id)?).await?;
        Ok(token
            .map(|token| FindTokenReply {
                org: Some(token.org),
                value_micros: token.value.micros(),
            })
            .unwrap_or_default())
    }

    async fn refund(&self, request: RefundRequest) -> Result<RefundReply, Unavailable> {
        Ok(RefundReply { done: self.apply_refund(request, false).await? })
    }

    async fn undo_refund(&self, request: RefundRequest) -> Result<Empty, Unavailable> {
        self.apply_refund(request, true).await.map(|_| Empty {})
    }

    async fn top_up(&self, request: TopUpRequest) -> Result<Empty, Unavailable> {
        let (amount, reference) =
            (Usd::from_micros(request.amount_micros), format!("top-up:{}", request.settlement_id));
        let credited = self.deposit(&request.org, &request.org, amount, &reference).await?;
        credited.then_some(Empty {}).ok_or_else(|| {
            Unavailable::new("ledger", format!("another deposit has the ref {reference}"))
        })
    }

    async fn note(&self, request: NoteRequest) -> Result<Empty, Unavailable> {
        let (NoteRequest { kind, reference, actor }, created_ms) =
            (request, self.context.clock.wall_ms());
        self.store
            .note(AuditRecord {
                kind,
                reference,
                actor,
                beneficiary: String::new(),
                amount: Usd::ZERO,
                created_ms,
            })
            .await?;
        Ok(Empty {})
    }

    async fn post(&self, request: TransferRequest) -> Result<TransferReply, Unavailable> {
        self.execute(TransferStep::Post(id(&request.settlement_id)?)).await
    }

    async fn void(&self, request: TransferRequest) -> Result<TransferReply, Unavailable> {
        self.execute(TransferStep::Void(id(&request.settlement_id)?, self.context.clock.wall_ms()))
            .await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use farebox_kit::{Config, Context, db::Db};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const ORGS: [&str; 3] = ["a", "b", "c"];

    #[tokio::test]
    async fn orders_in_any_sequence_keep_the_money_whole_and_revive_nothing() {
        for seed in 0..30 {
            let mut rng = StdRng::seed_from_u64(seed);
            let context = Context::new("".into(), Config::default(), String::new(), String::new());
            let books = Books::open(Db::in_memory(crate::SCHEMA).unwrap(), &context).await.unwrap();
            for org in ORGS.repeat(2) {
                assert!(books.deposit("admin", org, Usd::from_micros(20), org).await.unwrap());
            }
            let mut states = HashMap::new();
            for _ in 0..150 {
                let n = rng.random_range(0..30_u8);
                let (settlement_id, amount_micros) =
                    (SettlementId([n; 32]).to_string(), u64::from(n));
                let [payer, payee] = [n % 3, n / 10].map(|org| ORGS[usize::from(org)].to_owned());
                let hold = HoldRequest {
                    settlement_id: settlement_id.clone(),
                    payer,
                    payee,
                    amount_micros,
                    listing: "l".into(),
                    ..HoldRequest::default()
                };
                let reply = match rng.random_range(0..4) {
                    0 => books.post(TransferRequest { settlement_id }).await,
                    1 => books.void(TransferRequest { settlement_id }).await,
                    _ => books.hold(hold).await,
                };
                let state = reply.unwrap().state();
                match states.insert(n, state) {
                    None | Some(TransferState::Unknown) => {
                        assert_ne!(state, TransferState::Posted, "seed {seed}")
                    }
                    Some(TransferState::Pending) => {
                        assert_ne!(state, TransferState::Refused, "seed {seed}")
                    }
                    Some(ended) => assert_eq!(state, ended, "seed {seed}"),
                }
            }
            for (index, org) in (0..).zip(ORGS) {
                let sum = |state, side: fn(u8) -> u8| -> u64 {
                    states
                        .iter()
                        .filter(|(n, s)| **s == state && side(**n) == index)
                        .map(|(n, _)| u64::from(*n))
                        .sum()
                };
                let spent =
                    sum(TransferState::Pending, |n| n % 3) + sum(TransferState::Posted, |n| n % 3);
                let balance = books.store.balance(org).await.unwrap();
                assert_eq!(
                    balance.available.micros(),
                    20 + sum(TransferState::Posted, |n| n / 10) - spent,
                    "seed {seed}"
                );
                assert_eq!(
                    balance.pending.micros(),
                    sum(TransferState::Pending, |n| n / 10),
                    "seed {seed}"
                );
            }
        }
    }
}
