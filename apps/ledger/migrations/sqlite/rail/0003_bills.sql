-- Frozen: what the metering app records for this payment. No two that can cost anything share one.
ALTER TABLE settlements ADD bill TEXT;
CREATE UNIQUE INDEX live_bills ON settlements (bill) WHERE bill IS NOT NULL AND payment != 'refused' AND payment != 'covered';
