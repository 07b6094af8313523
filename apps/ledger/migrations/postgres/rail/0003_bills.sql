ALTER TABLE settlements ADD bill TEXT COLLATE "C";
CREATE UNIQUE INDEX live_bills ON settlements (bill) WHERE bill IS NOT NULL AND payment != 'refused' AND payment != 'covered';

CREATE INDEX settlements_by_wallet ON settlements ((CASE WHEN api_key_id IS NULL THEN signer END), seq);
