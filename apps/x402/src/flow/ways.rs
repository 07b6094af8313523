//! The ways to pay that the rail has been given.

use std::sync::Arc;

use farebox_plane::Unavailable;

use crate::{
    backend::Backend,
    claim::{
        credential::{Carrier, Credential, Reading},
        error::FlowError,
        quote::Quote,
        request::PaymentRequest,
        seal::Seal,
    },
    dialect::Dialects,
    scheme::Scheme,
};

/// Every dialect, scheme and backend. The flow knows them only from here.
pub struct WaysToPay {
    pub dialects: Dialects,
    pub schemes: Vec<Arc<dyn Scheme>>,
    /// One for each network.
    pub backends: Vec<Arc<dyn Backend>>,
    /// The key of the vouchers that the console asks for.
    pub seal: Seal,
}

impl WaysToPay {
    pub fn scheme(&self, credential: &Credential) -> Result<&dyn Scheme, FlowError> {
        let scheme = self.schemes.iter().find(|scheme| scheme.takes(credential));
        scheme.map(Arc::as_ref).ok_or_else(FlowError::unknown_scheme)
    }

    pub fn backend(&self, network: &str) -> Result<&dyn Backend, Unavailable> {
        let backend = self.backends.iter().find(|backend| backend.network() == network);
        backend
            .map(Arc::as_ref)
            .ok_or_else(|| Unavailable::new("x402", format!("{network} has no backend")))
    }

    /// Whether some scheme lets this caller pay by who it is.
    pub async fn needs_no_credential(
        &self,
        request: &PaymentRequest,
        quote: &Quote,
    ) -> Result<bool, FlowError> {
        for scheme in &self.schemes {
            if scheme.needs_no_credential(request, quote).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads a credential as far as its id. An error here is answered whatever the listing costs.
    pub fn read(&self, carrier: &Carrier, text: &str) -> Result<Reading, FlowError> {
        let credential = match self.dialects.of(carrier).read(carrier, text) {
            Ok(credential) => credential,
            Err(error @ FlowError::Invalid(_)) => {
                return Ok(Reading { identity: Err(error.clone()), credential: Err(error) });
            }
            Err(error) => return Err(error),
        };
        match self.scheme(&credential).and_then(|scheme| scheme.identify(&credential)) {
            Err(error @ FlowError::Malformed(_)) => Err(error),
            identity => Ok(Reading { credential: Ok(credential), identity }),
        }
    }
}
