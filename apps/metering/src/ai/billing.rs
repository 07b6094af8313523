//! The two ways in which a call is paid for, and what each records as the call goes on.

use farebox_kit::{Paid, db::StoreError};
use farebox_plane::rail::{Answer, Header, MAX_ANSWER_BYTES};
use farebox_wire::Usd;

use super::answer::Running;
use crate::{
    bills::Payment,
    call::{Call, Prices},
};

pub enum Billing {
    /// The call is on record as running, and becomes a debt. Its request may have paid the last one.
    Credit(Box<Call>, Option<Payment>),
    /// The rail holds a maximum, and takes the charge that is stated. A free model has none.
    Maximum(Option<Paid>),
}

impl Running<'_> {
    pub fn charge(&self, amount: Usd) {
        if let Billing::Maximum(Some(paid)) = &self.billing {
            paid.charge(amount);
        }
    }

    /// The call as it stands, if it is on credit.
    fn call(&self) -> Option<(Call, Option<&Payment>)> {
        let Billing::Credit(call, payment) = &self.billing else { return None };
        Some((Call { usage: self.usage, ..Call::clone(call) }, payment.as_ref()))
    }

    /// Stores what a crash would bill. Of a maximum, a crash takes nothing.
    pub async fn checkpoint(&self) -> Result<(), StoreError> {
        self.charge(Prices::of(self.model).cost(self.usage));
        let Some((call, _)) = self.call() else { return Ok(()) };
        self.meter.store.update(call).await
    }

    /// Ends a call that served nothing, at no cost.
    pub async fn cancel(&self) -> Result<(), StoreError> {
        self.charge(Usd::ZERO);
        let Some((call, _)) = self.call() else { return Ok(()) };
        self.meter.store.cancel(call.id).await
    }

    /// Bills what was used. It keeps the answer first, so that a retry finds a running call or its answer.
    pub async fn finish(&self, kind: &str, whole: &[u8]) -> Result<(), StoreError> {
        self.charge(Prices::of(self.model).cost(self.usage));
        let Some((call, payment)) = self.call() else { return Ok(()) };
        let store = &self.meter.store;
        if let Some(payment) =
            payment.filter(|it| it.keep && (1..=MAX_ANSWER_BYTES).contains(&whole.len()))
        {
            // From here a retry can be given the answer, so whatever fails, recovery bills it.
            store.update(call.clone()).await?;
            let headers =
                self.headers(kind).map(|(name, value)| Header::new(name, value)).collect();
            self.meter.keep(payment, Answer { status: 200, headers, body: whole.to_vec() }).await;
            return store.update(call.ended()).await.or(Ok(()));
        }
        store.update(call.ended()).await
    }
}
