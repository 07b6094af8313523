//! The ledger on the plane.

use async_trait::async_trait;
use farebox_kit::db::StoreError;
use farebox_plane::{
    AssetReply, Empty, FindTokenReply, Ledger, NoteRequest, ReadinessReply, TopUpRequest,
    TransferRequest, Unavailable,
};
use farebox_wire::Usd;

use crate::{
    Books,
    rules::{AuditRecord, Deposit},
    statement::TOP_UP_REF,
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
}

#[async_trait]
impl Ledger for Books {
    async fn asset(&self, _: Empty) -> Result<AssetReply, Unavailable> {
        Ok(AssetReply { address: self.asset.clone(), restored_ms: self.restored_ms })
    }

    async fn readiness(&self, _: Empty) -> Result<ReadinessReply, Unavailable> {
        Ok(ReadinessReply { is_disk_full: self.store.is_disk_full() })
    }

    async fn find_token(&self, request: TransferRequest) -> Result<FindTokenReply, Unavailable> {
        let id =
            request.settlement_id.parse().map_err(|error| Unavailable::new("ledger", error))?;
        let token = self.store.token(id).await?;
        Ok(token
            .map(|token| FindTokenReply {
                org: Some(token.org),
                value_micros: token.value.micros(),
            })
            .unwrap_or_default())
    }

    async fn top_up(&self, request: TopUpRequest) -> Result<Empty, Unavailable> {
        let (amount, reference) = (
            Usd::from_micros(request.amount_micros),
            [TOP_UP_REF, &request.settlement_id].concat(),
        );
        let credited = self.deposit(&request.org, &request.org, amount, &reference).await?;
        credited.then_some(Empty {}).ok_or_else(|| {
            Unavailable::new("ledger", format!("another deposit has the ref {reference}"))
        })
    }

    async fn note(&self, request: NoteRequest) -> Result<Empty, Unavailable> {
        let NoteRequest { kind, reference, actor, beneficiary, detail } = request;
        let record = AuditRecord {
            kind,
            reference,
            actor,
            beneficiary,
            amount: Usd::ZERO,
            detail: Some(detail).filter(|detail| !detail.is_empty()),
            created_ms: self.context.clock.wall_ms(),
        };
        self.store.note(record).await?;
        Ok(Empty {})
    }
}
